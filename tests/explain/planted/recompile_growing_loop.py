"""The number of ops grows from step to step."""

import torch.nn.functional as F
from common import batches, classifier, descend

import torch_xla

model, optimizer = classifier()
for step, (x, y) in enumerate(batches()):
    x = x.to("xla")
    for _ in range(step):
        x = x.tanh()  # planted
    descend(optimizer, F.cross_entropy(model(x), y.to("xla")))
    torch_xla.sync()
