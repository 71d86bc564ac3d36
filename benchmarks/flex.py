"""Workloads for speed.py: the forward pass of `flex_attention` on 4,096 tokens.

The CPU has no backward pass to compare with.
"""

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

_HEADS, _LENGTH, _WIDTH, _WINDOW = 8, 4096, 64, 512


def _attention(device, mask_mod, score_mod=None):
    operands = [torch.randn(1, _HEADS, _LENGTH, _WIDTH).to(device) for _ in range(3)]
    mask = create_block_mask(mask_mod, None, None, _LENGTH, _LENGTH, device)

    def step():
        with torch.no_grad():
            return step.core(*operands).square().mean()

    step.core = lambda *operands: flex_attention(*operands, score_mod, mask)
    return step


def _in_window(b, h, i, j):
    return (i >= j) & (i - j < _WINDOW)


def flex_window(device):
    """A causal sliding window."""
    return _attention(device, _in_window)


def flex_alibi(device):
    """That window, with a bias that has a slope for each head."""
    slopes = torch.logspace(-1, -_HEADS, _HEADS, base=2).to(device)
    return _attention(device, _in_window, lambda score, b, h, i, j: score + slopes[h] * (j - i))


def flex_documents(device):
    """Causal attention within packed documents."""
    documents = (torch.rand(_LENGTH) < 1 / _WINDOW).cumsum(0).to(device)
    return _attention(device, lambda b, h, i, j: (i >= j) & (documents[i] == documents[j]))
