#!/usr/bin/env python3
"""Times data-parallel training against eager DistributedDataParallel over Gloo.

    python replicas.py [--replicas N] [WORKLOAD ...]

Each replica has one thread. After a warm-up that includes every compile, the contenders take turns
at bursts in the same processes. A contender whose losses differ from eager's fails.
"""

import argparse
import itertools
import statistics
import time
from unittest import mock

import torch
import torch.distributed as dist
import workloads
from torch.nn.parallel import DistributedDataParallel

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_backend
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr

ROUNDS, BURST_SECONDS, WARM_UP_STEPS = 11, 0.5, 4


class Contender:
    """A workload that averages its gradients through `group`, or else with `xm.optimizer_step`."""

    def __init__(self, workload, device, group=None):
        torch.manual_seed(0)
        with mock.patch.object(workloads, "_trainer", lambda *parts: parts[:4]):
            model, self.optimizer, self.loss_of, batches = getattr(workloads, workload)(device)
        self.model = DistributedDataParallel(model, process_group=group) if group else model
        self.update = self.optimizer.step if group else lambda: xm.optimizer_step(self.optimizer)
        self.batches = itertools.islice(itertools.cycle(batches), xr.global_ordinal(), None)
        self.device = device
        self.bursts = []

    def run(self, steps):
        """The seconds per step, and the last loss."""
        dist.barrier()
        start = time.perf_counter()
        for _ in range(steps):
            self.optimizer.zero_grad()
            loss = self.loss_of(self.model, *(t.to(self.device) for t in next(self.batches)))
            loss.backward()
            self.update()
            torch_xla.sync()
        torch_xla.sync(wait=True)
        dist.barrier()
        return (time.perf_counter() - start) / steps, loss.item()

    def warm_up(self):
        self.run(WARM_UP_STEPS)
        torch_xla.lazuli.wait_for_compiles()
        return self.run(WARM_UP_STEPS)


def race(_, names):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    on_xla = dist.new_group(backend="xla")
    for name in names:
        field = {
            "eager DDP": Contender(name, "cpu", dist.group.WORLD),
            "xm.optimizer_step": Contender(name, "xla"),
            "DDP on xla": Contender(name, "xla", on_xla),
        }
        (seconds, want), *others = (contender.warm_up() for contender in field.values())
        if any(abs(loss - want) > 5e-3 * abs(want) for _, loss in others):
            raise SystemExit(f"{name}: the losses {[loss for _, loss in others]} are not {want}")
        steps = max(2, round(BURST_SECONDS / xm.mesh_reduce("pace", seconds, max)))
        for _, contender in itertools.product(range(ROUNDS), field.values()):
            contender.bursts.append(contender.run(steps)[0])
        for kind, contender in field.items():
            pairs = zip(field["eager DDP"].bursts, contender.bursts, strict=True)
            speed = statistics.median(eager / own for eager, own in pairs)
            milliseconds = statistics.median(contender.bursts) * 1e3
            xm.master_print(f"{name:18} {kind:18} {milliseconds:8.2f} ms {speed:6.2f}x")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=["mnist_cnn_train", "gpt_train"])
    parser.add_argument("--replicas", type=int, default=2)
    args = parser.parse_args()
    xmp.spawn(race, (args.workloads,), nprocs=args.replicas)
