"""More workloads of the kinds in wide_workloads.py. Nothing is tuned on these, so they show what
to expect of a model that Lazuli has not met."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from wide_workloads import Batch, Between, _cycled, _fresh, _magnitude, _Step, _trainer


def varying_translation_train(device: torch.device) -> _Step:
    """A recurrent encoder and decoder with attention, on sentences of any length."""
    words, encoder, decoder, head = model = nn.ModuleList(
        [
            nn.Embedding(2000, 96),
            nn.GRU(96, 64, batch_first=True, bidirectional=True),
            nn.GRU(96, 128, batch_first=True),
            nn.Linear(256, 2000),
        ]
    ).to(device)

    def loss(source: Tensor, target: Tensor) -> Tensor:
        memory, states = encoder(words(source))[0], decoder(words(target[:, :-1]))[0]
        scores = (states @ memory.mT).masked_fill(source[:, None] < 20, -1e9)
        logits = head(torch.cat([states, scores.softmax(-1) @ memory], -1).tanh())
        return F.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), label_smoothing=0.1)

    def make(between: Between) -> Batch:
        return torch.randint(2000, (12, between(8, 40))), torch.randint(2000, (12, between(8, 40)))

    return _trainer(model, loss, _fresh(make), device)


def varying_detector_serve(device: torch.device) -> _Step:
    """A feature pyramid over a photograph at its own size, and its best hundred boxes."""

    def stage(a: int, b: int) -> nn.Module:
        down = [nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.Hardswish()]
        mix = [nn.Conv2d(b, b, 5, padding=2, groups=b), nn.Conv2d(b, b, 1), nn.ReLU()]
        return nn.Sequential(*down, *mix)

    stem, fine, coarse, head = (
        nn.ModuleList([stage(3, 24), stage(24, 48), stage(48, 48), nn.Conv2d(48, 14, 3, padding=1)])
        .to(device)
        .eval()
    )

    @torch.no_grad()
    def detect(image: Tensor) -> Tensor:
        near = fine(stem(image))
        far = coarse(near)
        levels = far, near + F.interpolate(far, near.shape[2:])
        cells = torch.cat([head(level).flatten(2) for level in levels], 2)[0].T
        scores, best = cells[:, 4:].sigmoid().amax(1).topk(100)
        centres, sizes = cells[best, :2], cells[best, 2:4].exp()
        return _magnitude(
            torch.cat([centres - sizes / 2, centres + sizes / 2], 1) * scores[:, None]
        )

    def make(between: Between) -> Batch:
        return (torch.rand(1, 3, between(200, 320), between(200, 320)),)

    return _Step(detect, _fresh(make), device)


def varying_potential_train(device: torch.device) -> _Step:
    """The energies of molecules, by filters that depend on the distances between their atoms."""
    layers: Any = nn.ModuleList(
        nn.ModuleList([nn.Linear(24, 48), nn.Linear(48, 48), nn.Linear(48, 48)]) for _ in range(3)
    )
    elements, energy, _ = model = nn.ModuleList(
        [nn.Embedding(10, 48), nn.Linear(48, 1), layers]
    ).to(device)
    centres = torch.linspace(0, 2, 24).to(device)

    def loss(kinds: Tensor, places: Tensor, pairs: Tensor, owners: Tensor) -> Tensor:
        distances = (places[pairs[0]] - places[pairs[1]]).norm(dim=1, keepdim=True)
        basis, x = (-10 * (distances - centres) ** 2).exp(), elements(kinds)
        for shape, send, update in layers:
            messages = send(x).index_select(0, pairs[0]) * F.silu(shape(basis)) * distances.cos()
            x = x + update(F.silu(torch.zeros_like(x).index_add_(0, pairs[1], messages)))
        energies: Tensor = x.new_zeros(32).scatter_add(0, owners, energy(x)[:, 0])
        return _magnitude(energies)

    def make(between: Between) -> Batch:
        atoms = between(400, 800)
        pairs = torch.randint(atoms, (2, between(5000, 9000)))
        return torch.randint(10, (atoms,)), torch.rand(atoms, 3), pairs, torch.randint(32, (atoms,))

    return _trainer(model, loss, _fresh(make), device)


def field_trajectory_sample(device: torch.device) -> _Step:
    """Ten steps of a diffusion model that plans a robot's motion."""
    blocks = nn.ModuleList(
        nn.Sequential(nn.Conv1d(48, 48, 5, padding=2), nn.GroupNorm(8, 48), nn.Mish())
        for _ in range(4)
    )
    enter, leave, clock, _ = nn.ModuleList(
        [nn.Conv1d(6, 48, 1), nn.Conv1d(48, 6, 1), nn.Linear(16, 96), blocks]
    ).to(device)
    rates = torch.logspace(0, -3, 16).to(device)

    @torch.no_grad()
    def sample(x: Tensor) -> Tensor:
        for time in range(10, 0, -1):
            scale, shift = clock((rates * time).sin())[:, None].chunk(2)
            h = enter(x)
            for block in blocks:
                h = h + block(h * (1 + scale) + shift)
            x = (x - 0.01 * time * leave(h)).clamp(-3, 3)
        return _magnitude(x)

    return _Step(sample, _cycled(lambda: (torch.randn(8, 6, 32),)), device)


def field_posterior_float64(device: torch.device) -> _Step:
    """Hamiltonian Monte Carlo's leapfrog steps for 64 chains, on a robust regression."""
    inputs, targets = (torch.randn(shape).double().to(device) for shape in [(12, 1000), 1000])

    def force(position: Tensor) -> Tensor:
        position = position.detach().requires_grad_()
        errors = (position[:, 1:] @ inputs - targets) / position[:, :1].exp()
        likelihood = -2.5 * (errors.square() / 4).log1p().sum(1) - 1000 * position[:, 0]
        return torch.autograd.grad((likelihood - position.square().sum(1) / 2).sum(), position)[0]

    def leapfrog(position: Tensor, momentum: Tensor) -> Tensor:
        for _ in range(8):
            momentum = momentum + 0.01 * force(position)
            position = position + 0.01 * momentum
        return _magnitude(position)

    return _Step(leapfrog, _cycled(lambda: tuple(torch.randn(2, 64, 13).double() / 4)), device)


def half_encoder_serve(device: torch.device) -> _Step:
    """A text encoder in bfloat16."""
    layer = nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True)
    model = nn.TransformerEncoder(layer, 3).to(device, torch.bfloat16).eval()
    serve = torch.no_grad()(lambda text: _magnitude(model(text).float()))
    return _Step(serve, _cycled(lambda: (torch.randn(4, 64, 256).bfloat16(),)), device)


def half_separable_serve(device: torch.device) -> _Step:
    """Depthwise and pointwise convolutions in float16."""
    blocks = (
        [
            nn.Conv2d(a, a, 3, 2, 1, groups=a),
            nn.Conv2d(a, 2 * a, 1),
            nn.BatchNorm2d(2 * a),
            nn.SiLU(),
        ]
        for a in (16, 32, 64)
    )
    model = nn.Sequential(nn.Conv2d(3, 16, 3), *(layer for block in blocks for layer in block))
    model.to(device, torch.float16).eval()
    serve = torch.no_grad()(lambda image: _magnitude(model(image).float()))
    return _Step(serve, _cycled(lambda: (torch.rand(4, 3, 96, 96).half(),)), device)


def half_tabular_train(device: torch.device) -> _Step:
    """Embeddings and a perceptron, trained under autocast."""
    table = nn.Embedding(5000, 32)
    model = nn.Sequential(
        table, nn.Flatten(), nn.Linear(384, 256), nn.LayerNorm(256), nn.SiLU(), nn.Linear(256, 1)
    ).to(device)

    def loss(fields: Tensor, target: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            return F.mse_loss(model(fields), target)

    batches = _cycled(lambda: (torch.randint(5000, (256, 12)), torch.randn(256, 1)))
    return _trainer(model, loss, batches, device)
