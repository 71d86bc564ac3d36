"""All weights are copied to the host after each step."""

import torch.nn.functional as F
from common import batches, classifier, descend

model, optimizer = classifier(inputs=1024, width=1024)
history = []
for x, y in batches(size=4, inputs=1024):
    descend(optimizer, F.cross_entropy(model(x.to("xla")), y.to("xla")))
    history.append(model[0].weight.detach().cpu())  # planted
