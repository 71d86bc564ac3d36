"""The layers for which the device has code of its own, under each of PyTorch's transforms.

Each gives the CPU's values and dtypes, or raises as the CPU does.
"""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, require_lstm_in_bfloat16
from torch import nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore")


class Attention(nn.Module):
    def __init__(self, mask=None, key_heads=6, **options):
        super().__init__()
        self.register_buffer("mask", mask)
        self.key_heads, self.options = key_heads, options

    def forward(self, x):
        keys = x[:, : self.key_heads].cos()
        return F.scaled_dot_product_attention(x, keys, keys.sin(), self.mask, **self.options)


class First(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0]


def hiding_last_queries(*shape):
    mask = torch.randn(shape)
    mask[..., -3:, :] = -1e9
    return mask


HEADS, IMAGE, SEQUENCE = (2, 6, 24, 16), (2, 16, 12, 12), (7, 3, 16)
LAYERS = {
    "attention": (Attention, HEADS),
    "causal, grouped": (lambda: Attention(key_heads=3, is_causal=True, enable_gqa=True), HEADS),
    "2-D mask": (lambda: Attention(torch.rand(24, 24) > 0.3), HEADS),
    "3-D mask": (lambda: Attention(hiding_last_queries(6, 24, 24)), HEADS),
    "4-D mask": (lambda: Attention(hiding_last_queries(2, 1, 24, 24)), HEADS),
    "transposed mask": (lambda: Attention(hiding_last_queries(24, 24).t()), HEADS),
    "mask and causal": (lambda: Attention(torch.randn(24, 24), is_causal=True), HEADS),
    "one key head": (lambda: Attention(key_heads=1), HEADS),
    "3-D attention": (lambda: Attention(key_heads=24), HEADS[1:]),
    "lstm": (lambda: First(nn.LSTM(16, 8, 2, bidirectional=True)), SEQUENCE),
    "projected lstm": (lambda: First(nn.LSTM(16, 8, proj_size=4, bias=False)), SEQUENCE),
    "gru": (lambda: First(nn.GRU(16, 8)), SEQUENCE),
    "conv1d": (lambda: nn.Conv1d(3, 4, 3, padding="same"), SEQUENCE),
    "conv2d": (lambda: nn.Conv2d(16, 16, 3, padding=1), IMAGE),
    "conv3d": (lambda: nn.Conv3d(2, 4, 2), IMAGE),
    "transposed conv": (lambda: nn.ConvTranspose2d(16, 4, 3, 2, groups=2), IMAGE),
    "linear": (lambda: nn.Linear(16, 5), HEADS),
    "group norm": (lambda: nn.GroupNorm(4, 16), IMAGE),
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True), SEQUENCE),
}


def loss_of(layer):
    return lambda x: layer(x).float().sin().sum()


def backward(layer, x):
    return torch.autograd.grad(loss_of(layer)(x.requires_grad_()), [x, *layer.parameters()])


def double_backward(layer, x):
    (slope,) = torch.autograd.grad(loss_of(layer)(x.requires_grad_()), x, create_graph=True)
    return torch.autograd.grad(slope.square().mean(), x)


def batched_backward(layer, x):
    y = layer(x.requires_grad_())
    return torch.autograd.grad(y, x, torch.stack([y.sin(), y.cos()]), is_grads_batched=True)


def dual(layer, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos())))


def jvp(layer, x):
    return torch.func.jvp(layer, (x,), (x.cos(),))


def vmap(layer, x):
    return torch.vmap(layer)(torch.stack([x, x.cos()]))


def per_sample_gradients(layer, x):
    return torch.vmap(torch.func.grad(loss_of(layer)))(torch.stack([x, x.cos()]))


def traced(layer, x):
    file = io.BytesIO()
    torch.jit.save(module := torch.jit.trace(layer, x, check_trace=False), file)
    file.seek(0)
    return module(x.cos()), torch.jit.load(file, map_location="cpu").to(x.device)(x.sin())


def inference(layer, x):
    with torch.inference_mode():
        return layer.eval()(x)


def autocast(layer, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        y = layer(x.requires_grad_())
    return y, torch.autograd.grad(y, x, torch.arange(y.numel()).view(y.shape).sin().to(y))


TRANSFORMS = [backward, double_backward, batched_backward, dual, jvp, vmap, per_sample_gradients]
TRANSFORMS += [traced, inference, autocast]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", LAYERS)
def test_under_a_transform(name, transform, device):
    if (name, transform) == ("mask and causal", vmap):
        pytest.skip("PyTorch forbids the pair, and only its fused kernel fails to notice")
    if (name, transform) == ("lstm", autocast):
        require_lstm_in_bfloat16()
    make, shape = LAYERS[name]
    layer, x = make(), torch.randn(shape)
    on_device = copy.deepcopy(layer).to(device), x.to(device)
    try:
        want = transform(layer, x)
    except (RuntimeError, NotImplementedError) as error:
        if "lstm" not in name:
            with pytest.raises(type(error)):
                transform(*on_device)
            return
        # What oneDNN's LSTM lacks is no reason to refuse: the CPU's other one has it.
        with torch.backends.mkldnn.flags(enabled=False):
            try:
                want = transform(layer, x.detach())
            except RuntimeError:
                with pytest.raises(RuntimeError):
                    transform(*on_device)
                return
    for got, wanted in zip(*map(tree_leaves, (transform(*on_device), want)), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert (got.cpu() - wanted).norm() <= (
            3e-2 if transform is autocast else 1e-5
        ) * wanted.norm()


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("transform", [dual, jvp, vmap, traced, double_backward, batched_backward])
def test_dropout_under_a_transform(transform, inplace, device):
    """The draws are the device's own, so it is their effect that is checked."""

    def layer(x):
        return F.dropout(x * 1, 0.25, inplace=inplace)

    x = torch.rand(64, 64).add(1).to(device)
    if transform is vmap:
        y = torch.vmap(layer, randomness="different")(x)
        kept = [y / x]
    elif transform is traced:
        kept = [torch.jit.trace(layer, x)(x + 1) / (x + 1)]
    elif transform in (dual, jvp):
        y, slope = transform(layer, x)
        kept = [y / x, slope / x.cos()]
    else:
        y = layer(x.requires_grad_())
        batched = transform is batched_backward
        seed = x.expand(2, 64, 64) if batched else x
        (slope,) = torch.autograd.grad(
            y, x, seed, create_graph=not batched, is_grads_batched=batched
        )
        kept = [y / x, slope[1] / x if batched else torch.autograd.grad(slope.sum(), x)[0]]
    for factors in kept:
        assert_close(factors, (kept[0] != 0).cpu() / 0.75)
    assert 0.72 < (kept[0] != 0).float().mean().item() < 0.78


@pytest.mark.parametrize("backend", ["openxla", "aot_eager"])
def test_a_compiled_checkpoint_repeats_its_draws(backend, device):
    def noisy(x):
        return F.dropout(x * x, 0.5) * torch.rand(x.shape, device=x.device)

    step = torch.compile(lambda x: checkpoint(noisy, x, use_reentrant=False), backend=backend)
    results = []
    for _ in range(3):
        x = torch.ones(32, 64, device=device, requires_grad=True)
        results.append(y := step(x))
        y.sum().backward()
        assert_close(x.grad, 2 * y.cpu())
    assert not torch.equal(results[1], results[2])


RIGHT = torch.arange(9) >= torch.tensor([[9], [4], [1]])


@pytest.mark.parametrize(
    "padding",
    [RIGHT, RIGHT.flip(1), RIGHT * -1e9, RIGHT | (torch.arange(9) > 6), RIGHT | RIGHT[:, 4:5]],
    ids=["right", "left", "floats", "all padded", "empty sentences"],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"norm": nn.LayerNorm(16)}, {"enable_nested_tensor": False}, {"mask_check": False}],
    ids=["plain", "norm", "dense", "unchecked"],
)
@pytest.mark.parametrize("tracks_gradients", [False, True])
def test_an_encoder_has_the_cpus_values_where_it_is_padded(
    padding, options, tracks_gradients, device
):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, **copy.deepcopy(options)).eval()
    if encoder.norm:
        nn.init.normal_(encoder.norm.bias)
    x = torch.randn(3, 9, 16)
    with torch.set_grad_enabled(tracks_gradients):
        want = encoder(x, src_key_padding_mask=padding)
        got = encoder.to(device)(x.to(device), src_key_padding_mask=padding.to(device))
    # Without nested tensors, the CPU's fused layer makes NaN of a sentence with no words.
    assert_close(got, torch.where(want.isnan(), got.cpu(), want))
    assert got.isfinite().all()


def test_an_encoder_can_still_be_scripted_and_compiled():
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1
    ).eval()
    x = torch.randn(3, 9, 16)
    want = encoder(x, src_key_padding_mask=RIGHT)
    for other in torch.jit.script(encoder), torch.compile(encoder, backend="eager", fullgraph=True):
        assert_close(other(x, src_key_padding_mask=RIGHT), want)


def test_an_lstm_under_autocast_gives_bfloat16_on_any_cpu(device):
    layer, x = torch.nn.LSTM(16, 32), torch.randn(9, 4, 16)
    want = layer(x)[0].bfloat16()
    with torch.autocast("xla"):
        got = layer.to(device)(x.to(device))[0]
    torch.testing.assert_close(got.cpu(), want, rtol=0.02, atol=0.01)
