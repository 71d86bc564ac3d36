"""torch.compile with the backend "openxla", and with none."""

import copy
from unittest import mock

import pytest
import torch
from helpers import counted, new_graphs
from plans import IS_IN_DEVICE_MEMORY
from torch import nn
from torch.autograd import forward_ad

import torch_xla
import torch_xla.debug.metrics as met
from torch_xla._lazuli import Replay


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    met.clear_all()


def replays():
    return met.counter_value("DynamoReplay") or 0


def make_model():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))


@pytest.mark.parametrize("backend", ["openxla", "openxla_eval"])
@torch.no_grad()
def test_inference_is_replayed_and_sees_new_weights(device, backend):
    reference = make_model().eval()
    model = copy.deepcopy(reference).to(device)
    compiled = torch.compile(model, backend=backend)
    for _ in range(3):
        x = torch.randn(5, 4)
        torch.testing.assert_close(compiled(x.to(device)).cpu(), reference(x))
        for each in (model, reference):
            each[0].weight.mul_(1.5)
    assert replays() == 2


def test_training_replays_forward_and_backward(device, plan):
    reference = make_model()
    model = copy.deepcopy(reference).to(device)
    compiled = torch.compile(model, backend="openxla")
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (reference, model)]
    graphs = []
    for _ in range(4):
        x = torch.randn(5, 4)
        for run, batch, optimizer in zip(
            (reference, compiled), (x, x.to(device)), optimizers, strict=True
        ):
            optimizer.zero_grad()
            run(batch).square().mean().backward()
            optimizer.step()
        torch_xla.sync()
        graphs.append(new_graphs())
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_device=False)
    assert replays() == 2 * 3
    assert graphs[1] == graphs[-1]


def test_changing_shapes_layouts_and_numbers(device):
    def function(x, scale):
        return (x * scale).flatten()[1:] + x.shape[0], None

    compiled = torch.compile(function, backend="openxla")
    for rows, scale in [(2, 0.5), (3, 0.5), (4, 0.5), (3, 0.5), (3, 1.5), (3, 2.5)]:
        x = torch.randn(rows, 3)
        for view in (lambda t: t, torch.t):
            got = compiled(view(x.to(device)), scale)
            torch.testing.assert_close(got, function(view(x), scale), check_device=False)


@pytest.mark.parametrize("backend", ["openxla", "openxla_eval"])
def test_inputs_are_mutated_and_aliased_as_in_eager(device, backend):
    def function(x):
        x.add_(1)
        return x[1:]

    compiled = torch.compile(function, backend=backend)
    x = torch.zeros(3, device=device)
    for _ in range(3):
        compiled(x).mul_(2)
    assert x.tolist() == [3, 14, 14]


def test_a_replay_draws_new_random_numbers(device):
    def function(x):
        return x + torch.rand_like(x)

    def draws(run):
        torch.manual_seed(1)
        return [run(torch.zeros(4, device=device)).tolist() for _ in range(3)]

    assert draws(torch.compile(function, backend="openxla")) == draws(function)


def test_cpu_operands_are_read_at_every_call(device):
    compiled = torch.compile(lambda x, scale: x * scale, backend="openxla")
    x = torch.ones(2, device=device)
    assert [compiled(x, torch.tensor(s)).tolist() for s in (2.0, 3.0)] == [[2, 2], [3, 3]]


def test_a_replay_checks_its_indices(device, plan):
    compiled = torch.compile(nn.functional.embedding, backend="openxla")
    table = torch.arange(3.0)[:, None].to(device)
    for index in (0, 2):
        assert compiled(torch.tensor([index]).to(device), table).item() == index
    with pytest.raises(IndexError):
        compiled(torch.tensor([3]).to(device), table).item()
    assert replays() == 2


def test_a_compiled_function_fits_in_a_full_graph(device):
    compiled = torch.compile(torch.neg, backend="openxla")
    step = torch_xla.compile(lambda x: compiled(x + 1), full_graph=True)
    x = torch.ones(1, device=device)
    assert [run(x).item() for run in (compiled, step, compiled)] == [-1, -2, -1]
    assert replays() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, other: x * x[0].item(),
        lambda x, other: x[x > 0],
        lambda x, other: x + torch.ones(2).to(x.device),
        lambda x, other: x + other,
        lambda x, other: other,
        lambda x, other: other.copy_(x),
        lambda x, other: x.unsqueeze_(0),
        lambda x, other: (x + 1, torch_xla.sync())[0] * 2,
    ],
)
def test_there_is_no_replay_of_what_the_ops_do_not_tell(device, function):
    x, other = (torch.ones(2, device=device) for _ in range(2))
    (result,), replay = Replay.capture(lambda inputs: [function(*inputs, other)], [x])
    assert replay is None
    torch.testing.assert_close(result.cpu(), function(torch.ones(2), torch.ones(2)))


def test_a_replay_records_nothing_and_declines_other_inputs(device):
    a, b = torch.ones(2, 2, device=device), torch.full((2, 2), 2.0, device=device)
    _, replay = Replay.capture(lambda inputs: [inputs[0] - inputs[1]], [a, b])
    met.clear_all()
    assert replay([b, a])[0].tolist() == [[1, 1], [1, 1]]
    assert not [name for name in met.counter_names() if "::" in name]
    assert replay([a, a]) is replay([a, b.t()]) is replay([a, torch.empty_like(b)]) is None


def deep_model():
    return nn.Sequential(*(layer for _ in range(9) for layer in (nn.Linear(4, 4), nn.Tanh())))


@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune"])
def test_plain_compile_trains_and_replays_inference(device, mode):
    reference, x = deep_model(), torch.randn(5, 4)
    model = copy.deepcopy(reference).to(device)
    compiled = torch.compile(model, mode=mode)
    for _ in range(3):
        reference(x).sum().backward()
        compiled(x.to(device)).sum().backward()
    torch.testing.assert_close(model[0].weight.grad.cpu(), reference[0].weight.grad)
    assert replays() == 0
    with torch.no_grad():
        for _ in range(5):
            torch.testing.assert_close(compiled(x.to(device)).cpu(), reference(x))
            for each in (model, reference):
                each[-2].weight.mul_(1.5)
    assert replays() == 3


@torch.no_grad()
def test_plain_compile_does_not_capture_sizes_that_keep_changing(device):
    model = deep_model().to(device)
    compiled = torch.compile(model)
    for rows in [2, 3, 4] * 3:
        x = torch.randn(rows, 4, device=device)
        torch.testing.assert_close(compiled(x), model(x))
    assert replays() == 0


@torch.no_grad()
def test_a_replay_is_for_one_state_of_autocast(device):
    compiled, x = torch.compile(deep_model().to(device)), torch.ones(5, 4, device=device)
    for casts in [False] * 3 + [True] * 3 + [False]:
        with torch.autocast("xla", enabled=casts):
            assert compiled(x).dtype == (torch.bfloat16 if casts else torch.float32)
    assert replays() == 3


@pytest.mark.parametrize("backend", ["inductor", "openxla"])
def test_compiled_code_may_name_the_device_without_an_index(device, backend):
    function = torch.compile(lambda x: x + torch.arange(3, device="xla"), backend=backend)
    assert function(torch.ones(3, device=device)).tolist() == [1, 2, 3]


@torch.no_grad()
def test_a_replay_does_not_drop_tangents(device):
    model, x = deep_model().to(device), torch.ones(5, 4, device=device)
    compiled = torch.compile(model)
    for _ in range(3):
        compiled(x)
    assert replays() == 1
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.clone())
        got, want = (forward_ad.unpack_dual(f(dual)).tangent for f in (compiled, model))
        torch.testing.assert_close(got, want)


@torch.no_grad()
def test_plain_compile_calls_a_custom_op_each_time(device):
    factors = iter(range(5))

    @torch.library.custom_op("lazuli_tests::scaled", mutates_args=())
    def scaled(x: torch.Tensor) -> torch.Tensor:
        return x * next(factors)

    scaled.register_fake(torch.empty_like)
    model, x = deep_model().to(device), torch.ones(5, 4, device=device)
    compiled = torch.compile(lambda x: scaled(model(x)))
    for factor in range(5):
        torch.testing.assert_close(compiled(x), model(x) * factor)


def test_other_devices_keep_inductor(device):
    with mock.patch("torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graph):
        function = torch.compile(lambda x: x + 1)
        assert function(torch.ones(1)).item() == 2
        assert met.counter_value("DynamoExtractCompiledGraph") is None
        assert function(torch.ones(1, device=device)).item() == 2
        assert met.counter_value("DynamoExtractCompiledGraph") == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_with_a_static_cache_is_replayed(device, dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 384, "intermediate_size": 512, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        vocab_size=500, num_attention_heads=6, num_key_value_heads=2, **sizes
    )
    model = transformers.LlamaForCausalLM(config).to(device, dtype).eval()
    prompt = torch.randint(3, 500, (1, 130)).to(device)
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    want = model.generate(prompt, **options)
    model.forward = torch.compile(model.forward, mode="reduce-overhead", fullgraph=True)
    got = model.generate(prompt, cache_implementation="static", **options)
    if dtype == torch.float32:
        torch.testing.assert_close(got.logits, want.logits, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(got.logits[0], want.logits[0], rtol=0, atol=0.05)
    assert replays() == 7 - 2
    if not IS_IN_DEVICE_MEMORY:
        assert counted("SlicesSaved") > 0
        assert counted("HeadsShared") > counted("HeadsRepeated") == 0


class Attention(nn.Module):
    def __init__(self, masked=False, width=16, **options):
        super().__init__()
        self.masked, self.width, self.options = masked, width, options

    def forward(self, x):
        query = x.unflatten(2, (4, 16)).transpose(1, 2)
        key = query[:, :2] if self.options.get("enable_gqa") else query
        mask = x[:, None, None, :, 0] > -1 if self.masked else None
        value = key[..., : self.width]
        return nn.functional.scaled_dot_product_attention(query, key, value, mask, **self.options)


class Transposed(nn.Sequential):
    def forward(self, x):
        return super().forward(x.mT)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Attention(is_causal=True, enable_gqa=True),
        lambda: Attention(masked=True),
        lambda: Attention(width=8),
        lambda: nn.TransformerEncoderLayer(64, 4, 96, 0, batch_first=True),
        lambda: nn.Sequential(nn.Linear(64, 32), nn.Dropout(1e-9), nn.Dropout(1e-9, inplace=True)),
        lambda: Transposed(nn.Conv1d(64, 32, 3), nn.GroupNorm(4, 32), nn.MaxPool1d(2)),
        lambda: nn.LSTM(64, 32),
        lambda: nn.GRU(64, 32),
    ],
    ids=["causal", "masked", "narrow values", "encoder", "linear", "signal", "lstm", "gru"],
)
@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("plan", ["wait", "device"], indirect=True)
@torch._dynamo.config.patch(allow_rnn=True)
def test_composites_of_our_own_take_symbolic_sizes(make, learns, plan, device):
    reference = make()
    compiled = torch.compile(copy.deepcopy(reference).to(device), fullgraph=True)
    for length in (20, 33, 41):
        x, results = torch.randn(3, length, 64), []
        for model, own in ((reference, x.clone()), (compiled, x.to(device))):
            with torch.set_grad_enabled(learns):
                y = model(own.requires_grad_(learns))
                y = y[0] if isinstance(y, tuple) else y
                results.append([y, *(torch.autograd.grad(y.sin().sum(), own) if learns else ())])
        torch.testing.assert_close(results[1], results[0], check_device=False, rtol=1e-4, atol=1e-4)
