"""Workloads outside the comfort zone of a compiler, in the form of workloads.py.

`varying_*` change shape at every step, `half_*` use 16-bit floats, and
`field_*` come from fields other than image and text classification.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Batch = tuple[Tensor, ...]
Between = Callable[[int, int], int]
Cache = list[tuple[Tensor, Tensor]]


class _Step:
    """Each call uploads the next batch, and gives it to `core`."""

    def __init__(
        self, core: Callable[..., Tensor], batches: Iterable[Batch], device: torch.device
    ) -> None:
        self.core = core  # what the Inductor contender compiles
        self.batches = iter(batches)
        self.device = device

    def __call__(self) -> Tensor:
        return self.core(*(t.to(self.device) for t in next(self.batches)))


def _trainer(
    model: nn.Module, loss_of: Callable[..., Tensor], batches: Iterable[Batch], device: torch.device
) -> _Step:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    def update(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return _Step(update, batches, device)


def _fresh(make: Callable[[Between], Batch]) -> Iterator[Batch]:
    """An endless, seeded stream of batches whose sizes `make` draws anew."""
    draw = random.Random(0)
    return (make(draw.randint) for _ in itertools.count())


def _cycled(make: Callable[[], Batch]) -> Iterator[Batch]:
    return itertools.cycle([make() for _ in range(4)])


def _magnitude(x: Tensor) -> Tensor:
    return x.abs().mean()


def _image_model(widths: Sequence[int], activation: type[nn.Module]) -> nn.Module:
    stages = (
        [nn.Conv2d(a, b, 3, 1 if a == b else 2, 1), nn.BatchNorm2d(b), activation()]
        for a, b in itertools.pairwise(widths)
    )
    return nn.Sequential(*itertools.chain(*stages))


class _Decoder(nn.Module):
    """A Llama-like decoder with grouped queries and a cache that grows by concatenation."""

    rates: Tensor

    def __init__(self, width: int = 384, depth: int = 6, words: int = 8000) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        sizes = [(width, width), (width, 128), (width, 128), (width, width)]
        sizes += [(width, 1024), (width, 1024), (1024, width)]
        self.layers: Any = nn.ModuleList(
            nn.ModuleList(nn.Linear(a, b, bias=False) for a, b in sizes) for _ in range(depth)
        )
        self.scales = nn.ParameterList(torch.ones(width) for _ in range(2 * depth))
        self.head = nn.Linear(width, words, bias=False)
        self.register_buffer("rates", 1e4 ** -torch.linspace(0, 1, 32))

    def forward(self, tokens: Tensor, cache: Cache) -> tuple[Tensor, Cache]:
        start = cache[0][0].shape[2] if cache else 0
        positions = torch.arange(start, start + tokens.shape[1], device=tokens.device)
        angles = positions[:, None] * self.rates.float()
        x = self.words(tokens)
        cos, sin = (f(angles.repeat(1, 2)).to(x.dtype) for f in (torch.cos, torch.sin))

        def norm(t: Tensor, i: int) -> Tensor:
            wide = t.float()
            scale: Tensor = self.scales[i]
            return scale * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(
                t.dtype
            )

        def rotate(t: Tensor) -> Tensor:
            return t * cos + torch.cat([-t[..., 32:], t[..., :32]], -1) * sin

        grown = []
        for i, (wq, wk, wv, wo, gate, up, down) in enumerate(self.layers):
            h = norm(x, 2 * i)
            q, k, v = (w(h).unflatten(-1, (-1, 64)).transpose(1, 2) for w in (wq, wk, wv))
            k = rotate(k)
            if cache:
                k, v = torch.cat([cache[i][0], k], 2), torch.cat([cache[i][1], v], 2)
            grown.append((k, v))
            mixed = F.scaled_dot_product_attention(
                rotate(q), k, v, is_causal=not cache, enable_gqa=True
            )
            x = x + wo(mixed.transpose(1, 2).flatten(2))
            h = norm(x, 2 * i + 1)
            x = x + down(F.silu(gate(h)) * up(h))
        return self.head(x), grown


def _decode(device: torch.device, dtype: torch.dtype) -> _Step:
    """A prompt of a new length, and 24 tokens that are read on the host as a sampler would."""
    model = _Decoder().to(device, dtype)

    @torch.no_grad()
    def answer(prompt: Tensor, forced: Tensor) -> Tensor:
        logits, cache = model(prompt, [])
        for i in range(forced.shape[1]):
            logits[:, -1].argmax().item()
            logits, cache = model(forced[:, i : i + 1], cache)
        return _magnitude(logits.float())

    def make(between: Between) -> Batch:
        return torch.randint(8000, (1, between(8, 40))), torch.randint(8000, (1, 24))

    return _Step(answer, _fresh(make), device)


def varying_decode(device: torch.device) -> _Step:
    return _decode(device, torch.float32)


def varying_encoder_serve(device: torch.device) -> _Step:
    """Requests of 1 to 6 texts of 8 to 96 tokens."""
    layer = nn.TransformerEncoderLayer(256, 8, 1024, activation="gelu", batch_first=True)
    model = nn.Sequential(
        nn.Embedding(8000, 256), nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    )
    model.to(device).eval()
    texts = _fresh(lambda between: (torch.randint(8000, (between(1, 6), between(8, 96))),))
    return _Step(torch.no_grad()(lambda text: _magnitude(model(text))), texts, device)


def varying_image_serve(device: torch.device) -> _Step:
    """Photographs at their own sizes, as a detector or an upscaler takes them."""
    model = _image_model([3, 32, 32, 64, 64, 128, 128], nn.SiLU).to(device).eval()
    images = _fresh(lambda between: (torch.rand(1, 3, between(160, 256), between(160, 256)),))
    return _Step(torch.no_grad()(lambda image: _magnitude(model(image))), images, device)


def varying_graph_train(device: torch.device) -> _Step:
    """Message passing over batches of molecules, each with its own count of atoms and bonds."""
    model: Any = nn.ModuleList(
        nn.ModuleList([nn.Linear(64, 64), nn.Linear(128, 64), nn.LayerNorm(64)]) for _ in range(3)
    )
    model.to(device)

    def loss(x: Tensor, edges: Tensor, target: Tensor) -> Tensor:
        for send, update, norm in model:
            messages = send(x)[edges[0]].relu()
            received = torch.zeros_like(x).index_add(0, edges[1], messages)
            x = norm(x + update(torch.cat([x, received], 1)))
        return F.mse_loss(x[:, 0], target)

    def make(between: Between) -> Batch:
        atoms = between(1500, 2500)
        return (
            torch.rand(atoms, 64),
            torch.randint(atoms, (2, between(4000, 6000))),
            torch.rand(atoms),
        )

    return _trainer(model, loss, _fresh(make), device)


def varying_experts_train(device: torch.device) -> _Step:
    """A mixture of experts, whose sizes depend on the data."""
    experts = nn.ModuleList(
        nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128)) for _ in range(6)
    )
    model = nn.ModuleList([nn.Linear(128, 6), experts]).to(device)

    def loss(x: Tensor) -> Tensor:
        weights, chosen = model[0](x).softmax(-1).topk(2)
        out = torch.zeros_like(x)
        for i, expert in enumerate(experts):
            rows, slots = torch.where(chosen == i)
            out.index_add_(0, rows, expert(x[rows]) * weights[rows, slots, None])
        return F.mse_loss(out, x)

    return _trainer(model, loss, _fresh(lambda _: (torch.rand(1024, 128) - 0.5,)), device)


def half_decode(device: torch.device) -> _Step:
    """The weights are bfloat16, as most published language models' are."""
    return _decode(device, torch.bfloat16)


def half_autocast_train(device: torch.device) -> _Step:
    model = _Decoder(depth=2, words=2000).to(device)

    def loss(text: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            logits, _ = model(text[:, :-1], [])
            return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())

    return _trainer(model, loss, _cycled(lambda: (torch.randint(2000, (2, 33)),)), device)


def half_image_serve(device: torch.device) -> _Step:
    model = _image_model([3, 32, 32, 64, 64], nn.ReLU).to(device, torch.float16).eval()
    serve = torch.no_grad()(lambda image: _magnitude(model(image).float()))
    return _Step(serve, _cycled(lambda: (torch.rand(2, 3, 64, 64).half(),)), device)


def field_volume_train(device: torch.device) -> _Step:
    """Segmentation of a scan: 3-D and transposed convolutions, instance norm, a Dice loss."""

    def stage(convolution: nn.Conv3d | nn.ConvTranspose3d) -> nn.Module:
        return nn.Sequential(convolution, nn.InstanceNorm3d(convolution.out_channels), nn.PReLU())

    model = nn.Sequential(
        stage(nn.Conv3d(1, 16, 3, padding=1)),
        stage(nn.Conv3d(16, 32, 3, 2, 1)),
        stage(nn.ConvTranspose3d(32, 16, 2, 2)),
        nn.Conv3d(16, 1, 1),
    ).to(device)

    def loss(scan: Tensor, mask: Tensor) -> Tensor:
        guess: Tensor = model(scan).sigmoid()
        return 1 - 2 * (guess * mask).sum() / (guess.sum() + mask.sum())

    batches = _cycled(lambda: (torch.randn(2, 1, 24, 24, 24), torch.rand(2, 1, 24, 24, 24).round()))
    return _trainer(model, loss, batches, device)


def field_fourier_train(device: torch.device) -> _Step:
    """A Fourier neural operator: FFTs and complex weights."""
    mixers = nn.ParameterList(
        torch.randn(24, 24, 10, 10, dtype=torch.cfloat) / 576 for _ in range(3)
    )
    model: Any = nn.ModuleList(
        [nn.Conv2d(1, 24, 1), mixers, nn.ModuleList(nn.Conv2d(24, 24, 1) for _ in range(3))]
    ).to(device)

    def loss(field: Tensor, later: Tensor) -> Tensor:
        x = model[0](field)
        for mixer, local in zip(mixers, model[2], strict=True):
            spectrum = torch.fft.rfft2(x)
            kept = torch.zeros_like(spectrum)
            kept[..., :10, :10] = torch.einsum("bixy,ioxy->boxy", spectrum[..., :10, :10], mixer)
            x = F.gelu(torch.fft.irfft2(kept) + local(x))
        return F.mse_loss(x.mean(1), later)

    return _trainer(
        model, loss, _cycled(lambda: (torch.randn(8, 1, 48, 48), torch.randn(8, 48, 48))), device
    )


def field_gru_train(device: torch.device) -> _Step:
    model = nn.ModuleList([nn.GRU(16, 96, 2, batch_first=True), nn.Linear(96, 1)]).to(device)

    def loss(series: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(model[1](model[0](series)[0])[..., 0], target)

    return _trainer(
        model, loss, _cycled(lambda: (torch.randn(32, 60, 16), torch.randn(32, 60))), device
    )


def field_policy_rollout(device: torch.device) -> _Step:
    """Reinforcement learning's inner loop: one tiny observation in, one action out, 50 times."""
    policy = nn.Sequential(
        nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4)
    ).to(device)
    observations = torch.randn(50, 1, 8)

    @torch.no_grad()
    def rollout() -> Tensor:
        scores = [policy(seen.to(device)).log_softmax(-1).max().item() for seen in observations]
        return torch.tensor(sum(scores))

    return _Step(rollout, itertools.repeat(()), device)


def field_particles_float64(device: torch.device) -> _Step:
    """Forces between 400 particles, by autograd, in double precision."""

    def forces(positions: Tensor) -> Tensor:
        positions = positions.detach().requires_grad_()
        squares = (positions[:, None] - positions).square().sum(-1) + 0.5
        sixth = squares**-3
        (gradient,) = torch.autograd.grad((sixth * sixth - sixth).triu(1).sum(), positions)
        norm: Tensor = gradient.norm()
        return norm

    return _Step(forces, _cycled(lambda: (torch.rand(400, 3, dtype=torch.float64) * 10,)), device)
