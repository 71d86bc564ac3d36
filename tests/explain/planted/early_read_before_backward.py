"""The loss is checked between the forward and the backward pass."""

import torch.nn.functional as F
from common import batches, classifier, descend

model, optimizer = classifier()
for x, y in batches():
    loss = F.cross_entropy(model(x.to("xla")), y.to("xla"))
    if loss > 100:  # planted
        continue
    descend(optimizer, loss)
