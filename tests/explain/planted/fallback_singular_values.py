"""A penalty uses an op that has no lowering."""

import torch
import torch.nn.functional as F
from common import batches, classifier, descend

model, optimizer = classifier()
for x, y in batches():
    loss = F.cross_entropy(model(x.to("xla")), y.to("xla"))
    largest = torch.linalg.svdvals(model[0].weight.detach())[0]  # planted
    descend(optimizer, loss / largest)
