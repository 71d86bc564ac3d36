"""Times four faults beside their cures, and shows what the diagnosis says of each.

python benchmarks/faults.py [NAME...]
LAZULI_MEMORY=device python benchmarks/faults.py
"""

import random
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

import torch_xla


def training(depth, width, batch):
    blocks = [nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(depth)]
    model = nn.Sequential(*blocks, nn.Linear(width, 10)).to("xla")
    optimizer = torch.optim.Adam(model.parameters())
    x, y = torch.randn(batch, width), torch.randint(10, (batch,))

    def step(forward):
        loss = F.cross_entropy(forward(model, (x + 1).to("xla")), y.to("xla"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def read_after_update(is_faulty):
    step = training(depth=6, width=192, batch=64)
    for _ in range(150):
        loss = step(nn.Sequential.__call__)
        if is_faulty:
            loss.item()
        yield


def layer_dropping(is_faulty):
    def forward(model, x):
        for block in model[:-1]:
            is_kept = random.random() < 0.7
            if not is_faulty:
                x = x + block(x) * float(is_kept)
            elif is_kept:
                x = x + block(x)
        return model[-1](x)

    step = training(depth=4, width=192, batch=64)
    for _ in range(30):
        step(forward)
        yield


@torch.no_grad()
def growing_cache(is_faulty):
    layer, length = nn.Linear(512, 512).to("xla"), 40
    state = torch.randn(1024, 512).to("xla")
    cache = state.new_zeros(0 if is_faulty else length, *state.shape)
    for i in range(length):
        state = layer(state).tanh()
        if is_faulty:
            cache = torch.cat([cache, state[None]])
        else:
            cache.index_copy_(0, torch.tensor([i]).to("xla"), state[None])
        torch_xla.sync()
        yield


def small_copy(is_faulty):
    step = training(depth=1, width=64, batch=32)
    mean = torch.randn(64)
    held = mean.to("xla")
    for _ in range(600):
        step(lambda model, x: model(x - (mean.to("xla") if is_faulty else held)))
        yield


def measure(program, is_faulty):
    """Seconds from the third step on, and the diagnosis."""
    random.seed(0)
    torch_xla._lazuli.reload_settings()  # It forgets all graphs.
    for i, _ in enumerate(program(is_faulty)):
        if i == 1:
            torch_xla.sync(wait=True)
            start = time.perf_counter()
    torch_xla.sync(wait=True)
    return time.perf_counter() - start, torch_xla.lazuli.explain(reset=True)


def main():
    for program in (read_after_update, layer_dropping, growing_cache, small_copy):
        if sys.argv[1:] and program.__name__ not in sys.argv:
            continue
        for is_faulty in (False, True):
            seconds, diagnosis = measure(program, is_faulty)
            found = [f"{f.cause.value} ({f.seconds:.3f} s)" for f in diagnosis.findings]
            kind = "faulty" if is_faulty else "cured"
            print(f"{program.__name__:18} {kind:6} {seconds:7.3f} s  {', '.join(found)}")


if __name__ == "__main__":
    main()
