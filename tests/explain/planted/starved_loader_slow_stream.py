"""A background loader cannot keep up with the device."""

import time

import torch.nn.functional as F
from common import batches, classifier, descend

import torch_xla.distributed.parallel_loader as pl


def stream():
    for batch in batches():
        time.sleep(0.02)
        yield batch


model, optimizer = classifier()
for x, y in pl.MpDeviceLoader(stream(), "xla"):  # planted
    descend(optimizer, F.cross_entropy(model(x), y))
