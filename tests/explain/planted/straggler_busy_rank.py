"""Rank 1 has a chore of its own in each step."""

import time

import torch.nn.functional as F
from common import batches, classifier

import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp


def train(rank):
    model, optimizer = classifier()
    for x, y in batches():
        optimizer.zero_grad()
        F.cross_entropy(model(x.to("xla")), y.to("xla")).backward()
        if rank == 1:
            time.sleep(0.08)  # planted
        xm.optimizer_step(optimizer, barrier=True)


if __name__ == "__main__":
    xmp.spawn(train, nprocs=3, start_method="fork")
