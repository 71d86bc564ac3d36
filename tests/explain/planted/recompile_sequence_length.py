"""Sequences are not padded."""

import torch
from common import STEPS, classifier, descend

model, optimizer = classifier()
for length in range(37, 37 + 4 * STEPS, 4):
    text = torch.randn(8, length, 64)
    text = text.to("xla")  # planted
    descend(optimizer, model(text).square().mean())
