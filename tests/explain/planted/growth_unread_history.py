"""Each step's activations are appended to one tensor, which nothing reads."""

import torch
import torch.nn.functional as F
from common import batches, classifier, descend

model, optimizer = classifier()
history = torch.zeros(0, 32, 8192, device="xla")
for x, y in batches():
    scores = model(x.to("xla"))
    history = torch.cat([history, scores[None, :, :1].detach().expand(1, 32, 8192)])  # planted
    descend(optimizer, F.cross_entropy(scores, y.to("xla")))
