#!/usr/bin/env python3
"""Measures what the shape of a loop costs on the "xla" device.

    python loops.py [barriers] [reads] [lengths] [long-step] [memory]

Ratios come from contenders that take turns in one process. Memory is the resident set.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
import workloads
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met

Step = Callable[[], torch.Tensor]
ROUNDS, BURST_SECONDS = 7, 0.3


def seconds_per_step(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        result = step()
    result.item()
    return (time.perf_counter() - start) / count


def synced(step: Step) -> Step:
    def run() -> torch.Tensor:
        result = step()
        torch_xla.sync()
        return result

    return run


def relative_speed(step: Step, baseline: Step) -> float:
    """Of two ways to drive a loop, once both are compiled."""
    count = max(3, round(BURST_SECONDS / min(seconds_per_step(baseline, 2) for _ in range(2))))
    for _ in range(2):
        for contender in (step, baseline):
            seconds_per_step(contender, count)
    torch_xla.lazuli.wait_for_compiles()
    return statistics.median(
        seconds_per_step(baseline, count) / seconds_per_step(step, count) for _ in range(ROUNDS)
    )


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def barriers() -> None:
    for name, workload in vars(workloads).items():
        if name.endswith(("_train", "_decode")):
            step = workload(torch_xla.device())
            speed = relative_speed(step, synced(step))
            print(f"{name}: without sync(), {speed:.2f}x of its speed with it", flush=True)


def reads() -> None:
    for workload in (workloads.gpt_train, workloads.resnet18_train):
        step = workload(torch_xla.device())
        speed = relative_speed(lambda step=step: step().cpu(), synced(step))
        print(f"{workload.__name__}: reading each loss, {speed:.2f}x of its speed", flush=True)


def lengths() -> None:
    """1,000 training steps of a small transformer, each with a length that no other has."""

    def trainer(device: torch.device) -> Callable[[int], torch.Tensor]:
        layer = nn.TransformerEncoderLayer(64, 2, 256, dropout=0, batch_first=True)
        model = nn.Sequential(nn.Embedding(256, 64), nn.TransformerEncoder(layer, 2))
        model.append(nn.Linear(64, 256)).to(device)
        optimizer = torch.optim.AdamW(model.parameters())

        def step(length: int) -> torch.Tensor:
            text = torch.randint(256, (1, length + 1)).to(device)
            optimizer.zero_grad()
            loss = F.cross_entropy(model(text[:, :-1])[0], text[0, 1:])
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    steps = [trainer(torch.device("cpu")), trainer(torch_xla.device())]
    totals, memory = [0.0, 0.0], []
    for batch in (torch.randperm(1000) + 8).view(10, 100).tolist():
        for i, step in enumerate(steps):
            remaining = iter(batch)
            totals[i] += seconds_per_step(lambda s=step, r=remaining: s(next(r)), len(batch))
        memory.append(round(resident_megabytes()))
    print(f"new lengths: {totals[0] / totals[1]:.2f}x of eager; MB per 100 steps: {memory}")


def long_step() -> None:
    """One step that nothing may cut. It runs as ATen calls, as a graph does at first sight."""
    for ops in (10_000, 100_000):
        x = torch.zeros(8, device=torch_xla.device(), requires_grad=True)
        y, start = x, time.perf_counter()
        for _ in range(ops):
            y = y * 1.00001
        y.sum().backward()
        x.grad.cpu()
        print(f"{ops} ops and their backward: {time.perf_counter() - start:.2f} s")


def memory() -> None:
    device = torch_xla.device()
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    total = torch.zeros((), device=device)

    @torch.no_grad()
    def validate() -> torch.Tensor:
        return total.add_(model(torch.randn(64, 784).to(device)).argmax(1).eq(0).sum())

    loops = {
        "mlp_train": synced(workloads.mlp_train(device)),
        "mlp_train without sync()": workloads.mlp_train(device),
        "validation without sync()": validate,
    }
    for name, step in loops.items():
        met.clear_counters()
        for done, count in ((200, 200), (2000, 1800)):
            for _ in range(count):
                step()
            torch_xla.core.xla_model.wait_device_ops()
            graphs = met.counter_value("UncachedCompile")
            print(f"{name}, step {done}: {resident_megabytes():.0f} MB, {graphs} graphs")
        torch_xla.sync()


def main() -> None:
    measures = {
        measure.__name__.replace("_", "-"): measure
        for measure in (memory, long_step, lengths, barriers, reads)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="default: all")
    for name in parser.parse_args().names or measures:
        if name not in measures:
            parser.error(f"{name} is not one of {', '.join(measures)}")
        torch.manual_seed(0)
        measures[name]()


if __name__ == "__main__":
    main()
