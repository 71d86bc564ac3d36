"""A constant table is uploaded again in each step."""

import torch
import torch.nn.functional as F
from common import batches, classifier, descend

model, optimizer = classifier()
table = torch.randn(32768, 64)
for x, y in batches():
    offsets = table.to("xla")  # planted
    descend(optimizer, F.cross_entropy(model(x.to("xla") + offsets[:32]), y.to("xla")))
