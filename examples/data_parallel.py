"""Trains one net on MNIST digits with several replicas, stops early, and resumes if run again.

python data_parallel.py --replicas 2
torchrun --nproc-per-node 2 data_parallel.py
"""

import argparse
import math
from collections.abc import Iterable
from pathlib import Path

import digits
import torch
from mnist import Batch, make_model
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr

BATCH_SIZE = 32  # On each replica.


def run_epoch(
    model: nn.Module, batches: Iterable[Batch], optimizer: torch.optim.Optimizer | None = None
) -> tuple[float, float]:
    """Trains if there is an optimizer. Returns the loss and accuracy over all replicas."""
    model.train(optimizer is not None)
    totals = torch.zeros(3, device=torch_xla.device())
    for images, labels in batches:
        with torch.set_grad_enabled(optimizer is not None):
            logits = model(images / 255)
            loss = nn.functional.cross_entropy(logits, labels)
        if optimizer is not None:
            optimizer.zero_grad()
            loss.backward()
            xm.optimizer_step(optimizer)  # Averages the gradients first.
        totals[0] += len(labels)
        totals[1] += loss.detach() * len(labels)
        totals[2] += (logits.argmax(1) == labels).sum()
    count, loss_sum, correct = xm.all_reduce(xm.REDUCE_SUM, totals).tolist()
    return loss_sum / count, correct / count


def train(
    _: int, training: digits.Digits, validation: digits.Digits, args: argparse.Namespace
) -> None:
    device, rank, size = torch_xla.device(), xr.global_ordinal(), xr.world_size()
    torch.manual_seed(0)  # The same weights on every replica.
    model = make_model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    epoch, best_loss, best_epoch = 0, math.inf, 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        epoch, best_loss, best_epoch = saved["progress"]
        xm.master_print(f"Resuming after epoch {epoch}")

    # Each training step has a collective, so all replicas need as many: the sampler sees to that.
    dataset = TensorDataset(*training)
    sampler: DistributedSampler[int] = DistributedSampler(dataset, size, rank)
    training_batches = pl.MpDeviceLoader(DataLoader(dataset, BATCH_SIZE, sampler=sampler), device)
    # Validation has one only at its end, so its shares may differ.
    share = TensorDataset(*(tensor[rank::size] for tensor in validation))
    validation_batches = pl.MpDeviceLoader(DataLoader(share, 250), device)

    # All replicas see the same reduced loss, and so stop together.
    while epoch < args.epochs and epoch - best_epoch < args.patience:
        sampler.set_epoch(epoch := epoch + 1)
        training_loss, _accuracy = run_epoch(model, training_batches, optimizer)
        xm.broadcast_master_param(model)  # Each has its own batch-norm statistics until now.
        loss, accuracy = run_epoch(model, validation_batches)
        xm.master_print(
            f"Epoch {epoch}: training loss {training_loss:.4f}, validation loss {loss:.4f}, "
            f"accuracy {accuracy:.1%}"
        )
        if loss < best_loss - args.min_gain:
            best_loss, best_epoch = loss, epoch
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        xm.save({**state, "progress": (epoch, best_loss, best_epoch)}, args.checkpoint)
    if epoch < args.epochs:
        xm.master_print(f"Stopped early: no gain since epoch {best_epoch}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--replicas", type=int, help="default: CPU_NUM_DEVICES, or torchrun's")
    parser.add_argument("--epochs", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--patience", type=int, default=2, help="epochs without a gain; default: 2")
    parser.add_argument("--min-gain", type=float, default=0, help="a smaller gain counts as none")
    parser.add_argument("--checkpoint", type=Path, default="mnist.pt", help="default: %(default)s")
    args = parser.parse_args()
    try:
        training, validation = digits.bundled()
    except digits.DataError as error:
        raise SystemExit(error) from None
    xmp.spawn(train, (training, validation, args), nprocs=args.replicas, start_method="fork")


if __name__ == "__main__":
    main()
