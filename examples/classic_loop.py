"""A training script in PyTorch/XLA's own style: launch, a device loader, closures and a checkpoint.

It fits a line to noisy points. Lazuli needs none of these barriers, but honours them all.
"""

import tempfile
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
from torch_xla.test import test_utils


def report(epoch: int, step: int, loss: torch.Tensor, tracker: xm.RateTracker) -> None:
    test_utils.print_training_update(
        torch_xla.device(), step, loss.item(), tracker.rate(), tracker.global_rate(), epoch
    )


def train(ordinal: int, checkpoint: Path) -> None:
    torch.manual_seed(0)
    x = torch.randn(1024, 1)
    points = TensorDataset(x, 3 * x + 2 + 0.01 * torch.randn_like(x))

    device = torch_xla.device()
    loader = pl.MpDeviceLoader(DataLoader(points, batch_size=32, shuffle=True), device)
    model = torch.nn.Linear(1, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    tracker = xm.RateTracker()
    for epoch in range(2):
        for step, (inputs, targets) in enumerate(loader):  # It syncs before each batch.
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            xm.optimizer_step(optimizer)
            tracker.add(len(inputs))
            if step % 16 == 0:
                xm.add_step_closure(report, (epoch, step, loss, tracker))
    xm.save(model.state_dict(), checkpoint)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "line.pt")
        torch_xla.launch(train, (path,))
        line = torch.load(path)
    print(f"y = {line['weight'].item():.1f} x + {line['bias'].item():.1f}")
