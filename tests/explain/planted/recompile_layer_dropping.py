"""Layers are skipped at random, by a branch in Python."""

import torch
import torch.nn.functional as F
from common import batches, classifier, descend
from torch import nn

head, optimizer = classifier()
layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(8)).to("xla")
optimizer.add_param_group({"params": layers.parameters()})
for x, y in batches() * 2:
    x = x.to("xla")
    for layer in layers:
        if torch.rand(()) < 0.7:
            x = x + layer(x).tanh()  # planted
    descend(optimizer, F.cross_entropy(head(x), y.to("xla")))
