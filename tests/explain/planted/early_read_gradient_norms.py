"""Each gradient's norm is read on its own."""

import torch.nn.functional as F
from common import batches, classifier

import torch_xla.distributed.parallel_loader as pl

model, optimizer = classifier()
for x, y in pl.MpDeviceLoader(batches(), "xla"):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    norms = [p.grad.norm().item() for p in model.parameters()]  # planted
    optimizer.step()
    loss.item()
