"""Cross-validates on MNIST digits, with one fold and one model on each replica.

The replicas exchange no gradients, so they may differ in anything. They meet once, at the end.
"""

import argparse
import statistics

import digits
import mnist
import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr


def run_fold(fold: int, data: digits.Digits, steps: int) -> None:
    device = torch_xla.device()
    is_held_out = torch.arange(len(data.labels)) % xr.world_size() == fold
    training, held_out = (
        digits.Digits(data.images[chosen], data.labels[chosen])
        for chosen in (~is_held_out, is_held_out)
    )
    torch.manual_seed(fold)
    model = mnist.make_model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _, (images, labels) in zip(range(steps), mnist.shuffled_batches(training), strict=False):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()  # Not xm.optimizer_step, which would average over the folds.

    scores = xm.mesh_reduce("accuracy", mnist.accuracy(model, held_out, device), list)
    for index, score in enumerate(scores):
        xm.master_print(f"Fold {index}: {score:.1%}")
    xm.master_print(f"Accuracy: {statistics.mean(scores):.1%} +- {statistics.stdev(scores):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    args = parser.parse_args()
    if args.folds < 2:
        parser.error("--folds must be at least 2")
    try:
        data, _ = digits.bundled()
    except digits.DataError as error:
        raise SystemExit(error) from None
    xmp.spawn(run_fold, (data, args.steps), nprocs=args.folds, start_method="fork")


if __name__ == "__main__":
    main()
