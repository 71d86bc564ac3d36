"""A loop with a planted fault: `train.py none|shapes|reads|fallback [REPORT_EVERY]`."""

import sys

import torch

import torch_xla
import torch_xla.debug.metrics as met

fault, steps = sys.argv[1], 12
report_every = int(sys.argv[2]) if len(sys.argv) > 2 else steps
device = torch_xla.device()
layers = torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 8)
model = torch.nn.Sequential(*layers).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, steps + 1):
    x = torch.ones(256 + (step if fault == "shapes" else 0), 512).to(device)
    optimizer.zero_grad()
    y = model(x)
    loss = y.square().mean()
    if fault == "reads" and loss.item() < 0:
        break
    if fault == "fallback":
        loss = loss + torch.histc(y.detach(), bins=4).mean()
    loss.backward()
    optimizer.step()
    torch_xla.sync(wait=True)
    if step % report_every == 0:
        print(f"step {step}")
        print(met.metrics_report() if report_every == steps else met.short_metrics_report())
