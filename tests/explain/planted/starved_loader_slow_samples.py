"""Each sample takes a while to decode."""

import time

import torch
import torch.nn.functional as F
from common import STEPS, classifier, descend


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * STEPS

    def __getitem__(self, index):
        time.sleep(0.005)
        return torch.randn(64), index % 10


model, optimizer = classifier()
for x, y in torch.utils.data.DataLoader(Slow(), batch_size=4):  # planted
    descend(optimizer, F.cross_entropy(model(x.to("xla")), y.to("xla")))
