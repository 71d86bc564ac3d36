"""Models of 48 layers for `speed.py --cuda --whole`, which shows what pieces cost at run time."""

from collections.abc import Callable

import torch
from depth import build
from large import _next_token, _trainer
from workloads import _Gpt


def deep_gpt_train(device: torch.device) -> Callable[[], torch.Tensor]:
    """GPT-2's layers of width 768 on 4 x 1,024 tokens, with a fused AdamW."""
    model = _Gpt(vocabulary=8192, length=1024, width=768, depth=48, heads=12)
    return _trainer(model, _next_token, lambda: [torch.randint(8192, (4, 1025))], device)


def deep_llama_train(device: torch.device) -> Callable[[], torch.Tensor]:
    """transformers' Llama of width 768 on 8 x 512 tokens, with clipping and a plain AdamW."""
    model, loss_on = build("llama", layers=48, width=768, batch=8, length=512)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-5)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            loss = loss_on(device)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step
