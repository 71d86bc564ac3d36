"""How far each workload is from what the machine can do.

    python limits.py figures.json workloads.py blocks.py

The figures are those of `speed.py --json`. A step takes at least as long as its products and
convolutions would at the rate of a large matrix product, and at least as long as moving once what
it has to touch: the parameters, the optimizer's state, and what autograd saves.
Where sizes vary, that is the mean over several steps. Every dtype is held to float32's rate.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import torch
from speed import load, workloads_in
from torch.utils import flop_counter
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_xla

VARYING_STEPS = 16


def best_seconds(function):
    def once():
        began = time.perf_counter()
        result = function()
        torch_xla.sync(wait=True)
        del result
        return time.perf_counter() - began

    return min(once() for _ in range(15))


def machine_rates():
    """Flops and bytes per second, by the faster of eager PyTorch and Lazuli."""
    flops = bandwidth = 0
    for device in ("cpu", "xla"):
        a, x = torch.randn(2048, 2048).to(device), torch.randn(1 << 26).to(device)
        flops = max(flops, 2 * 2048**3 / best_seconds(lambda a=a: a @ a))
        bandwidth = max(bandwidth, 2 * x.nbytes / best_seconds(lambda x=x: x.mul_(-1)))
    return flops, bandwidth


class Arithmetic(TorchDispatchMode):
    """`FlopCounterMode` refuses a gradient penalty, and overlooks groups in a backward pass."""

    flops = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.overloadpacket is torch.ops.aten.convolution_backward:
            image, weight, wanted = args[1 if args[7] else 0], args[2], args[-1]
            self.flops += 2 * image[:, 0].numel() * weight.numel() * sum(wanted[:2])
        elif formula := flop_counter.flop_registry.get(op.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


class Traffic(TorchDispatchMode):
    """Counts a read of each storage that was there before the step, and a write if it changes."""

    def __init__(self):
        super().__init__()
        self.born, self.touched = set(), {}

    def note(self, tensors, verb):
        for x in tree_leaves(tensors):
            if isinstance(x, torch.Tensor) and (verb == "saved" or x.data_ptr() not in self.born):
                size = x.untyped_storage().nbytes()
                self.touched[x.untyped_storage().data_ptr(), verb] = min(size, x.nbytes)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.is_view:
            return result
        is_lookup = op.overloadpacket in (torch.ops.aten.embedding, torch.ops.aten.index_copy_)
        if not is_lookup:
            self.note(args, "read")
        if not op._schema.is_mutable:
            self.born |= {x.data_ptr() for x in tree_leaves(result) if isinstance(x, torch.Tensor)}
        elif not is_lookup:
            self.note(args[0], "written")
        return result


def demands(step):
    """The flops and the bytes of one step."""
    step()
    traffic = Traffic()

    def save(x):
        if x.grad_fn is not None:
            traffic.note(x, "saved")
        return x.detach()

    # Attention's and the LSTM's products are counted only if they are written out.
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False),
        Arithmetic() as arithmetic,
    ):
        step()
    with traffic, torch.autograd.graph.saved_tensors_hooks(save, lambda x: x):
        step()
    moved = sum(size * (1 + (verb == "saved")) for (_, verb), size in traffic.touched.items())
    return arithmetic.flops, moved


def mean_demands(step):
    """Those of a step whose sizes repeat, or else the mean over many."""
    samples = [demands(step), demands(step)]
    if samples[0][0] != samples[1][0]:
        samples += [demands(step) for _ in range(VARYING_STEPS - 2)]
    return map(statistics.fmean, zip(*samples, strict=True))


def main():
    figures = json.loads(Path(sys.argv[1]).read_text())
    flop_rate, byte_rate = machine_rates()
    torch.backends.mha.set_fastpath_enabled(False)  # It hides a layer's products in one op.
    print(f"{flop_rate / 1e9:.0f} Gflop/s, {byte_rate / 1e9:.0f} GB/s")
    for path, name in workloads_in(map(Path, sys.argv[2:])):
        if not figures.get(name, {}).get("xla"):
            continue
        flops, moved = mean_demands(load(path, name)(torch.device("cpu")))
        least, limit = max((flops / flop_rate, "products"), (moved / byte_rate, "memory"))
        share = least * 1e3 / figures[name]["xla"]["ms"]
        print(f"{name:24} {flops / 1e9:7.2f} Gflop {moved / 1e6:6.0f} MB   {share:4.0%} of {limit}")


if __name__ == "__main__":
    main()
