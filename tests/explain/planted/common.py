"""What the planted scripts share. Each has one fault, on the line that is marked `# planted`."""

import torch
from torch import nn

import torch_xla

STEPS = 30


def classifier(inputs=64, width=256):
    model = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 10))
    model.to(torch_xla.device())
    return model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def batches(size=32, inputs=64):
    return [(torch.randn(size, inputs), torch.randint(10, (size,))) for _ in range(STEPS)]


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
