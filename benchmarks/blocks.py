"""More workloads for speed.py: other blocks, norms and optimizers, serving as well as training."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn
from workloads import _classify, _labelled, _trainer


def _server(model, batches, device):
    """One forward pass per call, whose answer the host reads."""
    model.to(device).eval()
    stream = itertools.cycle(batches)

    def step():
        with torch.no_grad():
            answer = step.core(*(t.to(device) for t in next(stream)))
        answer.item()
        return answer

    step.core = lambda *batch: model(*batch).square().mean()
    return step


class _RmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class _LlamaBlock(nn.Module):
    def __init__(self, width=256, heads=8, length=128):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(_RmsNorm(width) for _ in range(2))
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)
        speeds = 1e4 ** -torch.linspace(0, 1, width // heads // 2)
        self.register_buffer("angles", torch.outer(torch.arange(length), speeds).repeat(1, 2))

    def rotate(self, x):
        a, b = x.chunk(2, -1)
        return x * self.angles.cos() + torch.cat([-b, a], -1) * self.angles.sin()

    def forward(self, x):
        y = self.norms[0](x)
        q, k, v = (
            f(y).unflatten(-1, (self.heads, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        y = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        y = self.norms[1](x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


def llama_train(device):
    """Two blocks with RMS norm, rotary positions and a gated MLP, with clipped gradients."""
    blocks = (_LlamaBlock() for _ in range(2))
    model = nn.Sequential(nn.Embedding(1024, 256), *blocks, _RmsNorm(256), nn.Linear(256, 1024))
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=3e-4)

    def clip(*_):
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    def next_token(model, text):
        return F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())

    optimizer.register_step_pre_hook(clip)
    batches = [(torch.randint(1024, (4, 129)),) for _ in range(4)]
    return _trainer(model, optimizer, next_token, batches, device)


class _Skip(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def _mobilenet():
    def unit(a, b, size, stride=1, groups=1):
        return nn.Conv2d(a, b, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(
            b
        )

    def inverted(a, b, stride):
        layers = *unit(a, 4 * a, 1), nn.ReLU6(), *unit(4 * a, 4 * a, 3, stride, 4 * a), nn.ReLU6()
        return (_Skip if a == b else nn.Sequential)(*layers, *unit(4 * a, b, 1))

    widths = itertools.pairwise([16, 24, 24, 40, 40, 80, 80])
    return nn.Sequential(
        *unit(3, 16, 3, 2),
        nn.Hardswish(),
        *(inverted(a, b, 1 if a == b else 2) for a, b in widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(80, 10),
    )


def mobilenet_train(device):
    """Inverted residuals with depthwise convolutions, on 16 images of 64 x 64, with RMSprop."""
    model = _mobilenet().to(device)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-5)
    return _trainer(model, optimizer, _classify, _labelled((16, 3, 64, 64), 10), device)


def mobilenet_serve(device):
    """The same network answering for 4 images of 160 x 160."""
    return _server(_mobilenet(), [(torch.randn(4, 3, 160, 160),) for _ in range(4)], device)


class _Unet(nn.Module):
    def __init__(self, widths):
        super().__init__()
        a, b = widths[:2]

        def block(a, b):
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(8, b), nn.SiLU())

        self.down = nn.Sequential(block(a, b), block(b, b))
        self.inner = _Unet(widths[1:]) if len(widths) > 2 else block(b, b)
        self.up = nn.Sequential(block(2 * b, b), nn.Conv2d(b, a, 1))

    def forward(self, x):
        x = self.down(x)
        inner = F.interpolate(self.inner(F.avg_pool2d(x, 2)), scale_factor=2)
        return self.up(torch.cat([x, inner], 1))


def unet_train(device):
    """A denoising U-Net with group norm and SiLU on 8 images of 32 x 32, with Nesterov momentum."""
    model = _Unet([3, 32, 64]).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, nesterov=True)
    batches = [(torch.randn(8, 3, 32, 32), torch.randn(8, 3, 32, 32)) for _ in range(4)]
    return _trainer(model, optimizer, lambda f, x, y: F.mse_loss(f(x + y), y), batches, device)


class _ConvNextBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.gain = nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x):
        return x + (self.gain * self.mlp(self.mix(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


def convnext_train(device):
    """Three ConvNeXt blocks of width 64 on 8 images of 64 x 64."""
    blocks = (_ConvNextBlock(64) for _ in range(3))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    model = nn.Sequential(nn.Conv2d(3, 64, 4, 4), *blocks, *head).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    return _trainer(model, optimizer, _classify, _labelled((8, 3, 64, 64), 10), device)


class _WrittenAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


def encoder_serve(device):
    """Three post-norm blocks with attention written out, on 4 x 128 tokens."""

    def block(width):
        mlp = _Skip(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        return _Skip(_WrittenAttention(width, 6)), nn.LayerNorm(width), mlp, nn.LayerNorm(width)

    layers = (layer for _ in range(3) for layer in block(192))
    model = nn.Sequential(nn.Embedding(1000, 192), *layers, nn.Linear(192, 8))
    return _server(model, [(torch.randint(1000, (4, 128)),) for _ in range(4)], device)


def lstm_train(device):
    """The stock two-layer `nn.LSTM` on 32 sequences of 40 steps, with Adagrad."""
    model = nn.ModuleList([nn.LSTM(32, 128, 2, batch_first=True), nn.Linear(128, 5)]).to(device)

    def classify(model, x, y):
        return F.cross_entropy(model[1](model[0](x)[0][:, -1]), y)

    optimizer = torch.optim.Adagrad(model.parameters(), lr=1e-3)
    return _trainer(model, optimizer, classify, _labelled((32, 40, 32), 5), device)


def recommender_train(device):
    """Eight embedding tables, their pairwise products and an MLP, at batch 512."""
    tables = nn.ModuleList(nn.Embedding(5000, 32) for _ in range(8))
    top = nn.Sequential(nn.Linear(320, 256), nn.BatchNorm1d(256), nn.Mish(), nn.Linear(256, 1))
    model = nn.ModuleList([tables, top]).to(device)

    def click(_, ids, clicked):
        x = torch.stack([table(ids[:, i]) for i, table in enumerate(tables)], 1)
        features = torch.cat([x.flatten(1), (x @ x.mT).flatten(1)], 1)
        return F.binary_cross_entropy_with_logits(top(features)[:, 0], clicked)

    batches = [(torch.randint(5000, (512, 8)), torch.rand(512).round()) for _ in range(4)]
    return _trainer(model, torch.optim.Adam(model.parameters()), click, batches, device)


def audio_serve(device):
    """Six gated, dilated one-dimensional convolutions over one clip of 4,000 samples."""
    layers = (_Skip(nn.Conv1d(48, 96, 3, padding=2**i, dilation=2**i), nn.GLU(1)) for i in range(6))
    model = nn.Sequential(nn.Conv1d(1, 48, 1), *layers, nn.Tanh(), nn.Conv1d(48, 16, 1))
    return _server(model, [(torch.randn(1, 1, 4000),) for _ in range(4)], device)
