"""Real models in pieces. `test_repeats.py` runs these, in a process that compiles quickly."""

import copy

import pytest
import torch
import transformers
from helpers import (
    assert_close,
    compiles,
    counted,
    fallbacks,
    regions_executed,
    using_plan,
)
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met


@pytest.fixture(autouse=True)
def _in_device_memory():
    with using_plan("device"):
        yield


def language_model(name, layers):
    sizes = {"hidden_size": 16, "num_hidden_layers": layers, "num_attention_heads": 2}
    # Wide enough for the backward pass to compute its activation again.
    sizes["n_inner" if name == "gpt2" else "intermediate_size"] = 256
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
    ("name", "layers", "options"),
    [("llama", 12, {}), ("gpt2", 24, {"fused": True}), ("bert", 12, {"foreach": True})],
)
def test_a_deep_model_trains_as_in_eager_and_in_place(name, layers, options, device):
    model = language_model(name, layers)
    batches = torch.randint(50, (3, 16, 16))
    eager, wanted = trainer(model, "cpu", **options)
    step, parameters = trainer(model, device, **options)
    losses = [step(tokens) for tokens in batches[:2]]
    assert counted("rule::repeats") > 0 and fallbacks() == []
    met.clear_all()
    losses.append(step(batches[2]))
    assert regions_executed() > layers / 2 and compiles() == 0
    assert met.metric_data("InputOutputAliasCount")[1] >= 3 * len(parameters)
    assert_close((losses, parameters), ([eager(tokens) for tokens in batches], wanted))


def test_more_layers_compile_no_layer_again_and_runs_repeat_exactly(device, request):
    torch.use_deterministic_algorithms(True)  # A GPU would scatter with atomics.
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))

    def first_step(layers):
        step, parameters = trainer(language_model("llama", layers), device)
        met.clear_all()
        step(torch.arange(256).view(16, 16) % 50)
        return [each.cpu() for each in parameters]

    first = first_step(12)
    first_step(18)
    # What is left has an argument for each tensor, as the norm of all gradients does.
    assert compiles() <= 3 and regions_executed() > 18
    assert all(map(torch.equal, first_step(12), first))
