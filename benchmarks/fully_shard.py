#!/usr/bin/env python3
"""Times the Llama of examples/fully_sharded_llama.py against the same code in eager over Gloo.

    python fully_shard.py [--replicas N] [--rounds N] [--width N] [TENSOR_PARALLEL ...]

Each replica has one thread. After a warm-up that includes every compile, the two take turns at
bursts in the same processes. It fails if their losses differ.
"""

import argparse
import itertools
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
import fully_sharded_llama as llama

BURST, WARM_UP_STEPS = 2, 3


def run(trainer, steps):
    """The seconds per step, and the last loss."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(steps):
        loss = trainer.step()
    loss = loss.item()
    torch_xla.sync(wait=True)
    dist.barrier()
    return (time.perf_counter() - start) / steps, loss


def race(_, args):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    sizes = llama.Sizes(8 * args.width, args.width, head=32, layers=4, batch=8, length=256)
    for degree in args.tensor_parallel:
        field = [llama.Trainer(sizes, llama.make_mesh(device, degree)) for device in ("cpu", "xla")]
        for trainer in field:
            run(trainer, WARM_UP_STEPS)
        torch_xla.lazuli.wait_for_compiles()
        turns = itertools.product(range(args.rounds), field)
        seconds, losses = zip(*(run(trainer, BURST) for _, trainer in turns), strict=True)
        if abs(losses[-1] - losses[-2]) > 1e-3 * losses[-2]:
            raise SystemExit(f"The loss is {losses[-1]}, but eager's is {losses[-2]}.")
        eager, own = seconds[::2], seconds[1::2]
        speed = statistics.median(a / b for a, b in zip(eager, own, strict=True))
        xm.master_print(
            f"data {args.replicas // degree} x tensor {degree}: "
            f"eager {statistics.median(eager) * 1e3:.0f} ms, "
            f"xla {statistics.median(own) * 1e3:.0f} ms, {speed:.2f}x"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tensor_parallel", nargs="*", type=int, default=[1, 2])
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--width", type=int, default=256)
    args = parser.parse_args()
    xmp.spawn(race, (args,), nprocs=args.replicas)
