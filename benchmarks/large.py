"""Workloads for `speed.py --cuda` that fill an H100, under bfloat16 autocast.

Batches stay on the device and optimizers are fused. Inductor compiles the model and its loss.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import nn
from workloads import _Gpt


def _trainer(model, loss_of, make_batch, device):
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    stream = itertools.cycle([[x.to(device) for x in make_batch()] for _ in range(2)])

    def step():
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            loss = step.core(model, *next(stream))
        loss.backward()
        optimizer.step()
        return loss.detach()

    step.core = loss_of
    return step


def _next_token(model, text):
    return F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())


def gpt2_train(device):
    """GPT-2 of 12 layers and width 768, on 16 x 1,024 tokens."""
    model = _Gpt(vocabulary=50304, length=1024, width=768, depth=12, heads=12)
    return _trainer(model, _next_token, lambda: [torch.randint(50304, (16, 1025))], device)


class _LlamaBlock(nn.Module):
    def __init__(self, width=2048, heads=16, key_heads=4, hidden=5632):
        super().__init__()
        self.before_attention, self.before_mlp = (nn.Parameter(torch.ones(width)) for _ in "12")
        sizes = [width, *[width // heads * key_heads] * 2, width, hidden, hidden]
        self.query, self.key, self.value, self.out, self.gate, self.up = (
            nn.Linear(width, size, bias=False) for size in sizes
        )
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x, cos, sin):
        def normed(x, weight):
            return weight * (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5))

        def turned(x):
            first, second = x.chunk(2, -1)
            return x * cos + torch.cat([-second, first], -1) * sin

        h = normed(x, self.before_attention)
        q, k, v = (
            layer(h).unflatten(-1, (-1, 128)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        y = F.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        h = normed(x, self.before_mlp)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class _Llama(nn.Module):
    def __init__(self, vocabulary=32000, length=4096, width=2048, depth=6):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(_LlamaBlock(width) for _ in range(depth))
        self.head = nn.Linear(width, vocabulary, bias=False)
        angles = torch.arange(length)[:, None] * 1e4 ** -(torch.arange(64) / 64).repeat(2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens):
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return self.head(x)


def llama_train(device):
    """Six Llama layers of width 2,048 with grouped heads, on 2 x 4,096 tokens."""
    return _trainer(_Llama(), _next_token, lambda: [torch.randint(32000, (2, 4097))], device)


def resnet50_train(device):
    """timm's ResNet-50 on 128 images of 224 x 224, with channels last."""
    import timm

    def batch():
        images = torch.randn(128, 3, 224, 224).to(memory_format=torch.channels_last)
        return images, torch.randint(1000, (128,))

    model = timm.create_model("resnet50").to(memory_format=torch.channels_last)
    return _trainer(model, lambda f, x, y: F.cross_entropy(f(x), y), batch, device)
