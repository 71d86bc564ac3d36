"""Hard examples are picked with a mask, so that shapes depend on data."""

import torch.nn.functional as F
from common import batches, classifier, descend

model, optimizer = classifier()
for x, y in batches():
    losses = F.cross_entropy(model(x.to("xla")), y.to("xla"), reduction="none")
    hard = losses[losses > 2.3]  # planted
    descend(optimizer, hard.sum() / 32)
