"""In device memory, a step that repeats itself is cut into pieces that share executables."""

import copy

import pytest
import torch
import transformers
from helpers import assert_close, compiles, counted, fallbacks, regions_executed, using_plan
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met

LAYERS = 12


@pytest.fixture(autouse=True)
def _in_device_memory():
    with using_plan("device"):
        yield


def language_model(name, layers):
    sizes = {"hidden_size": 16, "num_hidden_layers": layers, "num_attention_heads": 2}
    if name != "gpt2":
        sizes["intermediate_size"] = 32
    config = transformers.AutoConfig.for_model(name, vocab_size=50, use_cache=False, **sizes)
    kind = "AutoModelForMaskedLM" if name == "bert" else "AutoModelForCausalLM"
    torch.manual_seed(0)
    return getattr(transformers, kind).from_config(config).eval()


def trainer(model, device, **options):
    model = copy.deepcopy(model).to(device)
    # With a tiny epsilon, the rounding of a gradient that should be 0 decides its update.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3, **options)

    def step(tokens):
        tokens = tokens.to(device)
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()
        return loss.detach()

    return step, list(model.parameters())


@pytest.mark.parametrize(
    ("name", "options"), [("llama", {}), ("gpt2", {"fused": True}), ("bert", {"foreach": True})]
)
def test_a_deep_model_trains_as_in_eager_and_in_place(name, options, device):
    model = language_model(name, LAYERS)
    batches = torch.randint(50, (3, 2, 8))
    eager, wanted = trainer(model, "cpu", **options)
    step, parameters = trainer(model, device, **options)
    losses = [step(tokens) for tokens in batches[:2]]
    assert counted("rule::repeats") >= 2 * LAYERS and fallbacks() == []
    met.clear_all()
    losses.append(step(batches[2]))
    assert regions_executed() > LAYERS and compiles() == 0
    assert met.metric_data("InputOutputAliasCount")[1] >= 3 * len(parameters)
    assert_close((losses, parameters), ([eager(tokens) for tokens in batches], wanted))


def test_more_layers_compile_no_layer_again_and_runs_repeat_exactly(device):
    def first_step(layers):
        step, parameters = trainer(language_model("llama", layers), device)
        met.clear_all()
        step(torch.arange(16).view(2, 8))
        return [each.cpu() for each in parameters]

    first = first_step(LAYERS)
    first_step(2 * LAYERS)
    # What is left has an argument for each tensor, as the norm of all gradients does.
    assert compiles() <= 3 and regions_executed() > 2 * LAYERS
    assert all(map(torch.equal, first_step(LAYERS), first))


@pytest.mark.parametrize("fails_early", [True, False])
def test_a_failed_check_in_one_piece_loses_nothing_in_any(fails_early, device):
    def step(weights, x, indices):
        x = x[indices[0] * 1]
        for weight in weights:
            x = (x @ weight).tanh() / 2
        change = x[indices[1] * 1].mean() + 1
        for weight in weights:
            weight.mul_(0.99).add_(change, alpha=0.01)
        torch_xla.sync()

    torch.manual_seed(0)
    wanted, x = [torch.randn(4, 4) for _ in range(400)], torch.randn(4, 4)
    good = [torch.arange(4), torch.arange(4)]
    bad = [good[0] + 9 * fails_early, good[1] + 9 * (not fails_early)]
    weights = [each.to(device) for each in wanted]
    on_device = [[index.to(device) for index in indices] for indices in (good, good, bad, good)]
    with pytest.raises(IndexError, match="out of bounds"):
        for indices in on_device:
            step(weights, x.to(device), indices)
        torch_xla.sync(wait=True)
    assert counted("rule::repeats") > 0
    step(weights, x.to(device), on_device[0])
    for _ in range(3):
        step(wanted, x, good)
    assert_close(weights, wanted)
