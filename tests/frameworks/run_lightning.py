"""Lightning's Trainer ends with the same weights on the CPU, on two replicas and on one device."""

import os

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

INPUTS = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        assert batch[0].device.type == self.trainer.strategy.root_device.type
        y = self.layer(batch[0])
        assert y.dtype == (torch.float32 if self.trainer.precision == "32-true" else torch.bfloat16)
        return (y - batch[0][:, :1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def fit(checkpoint, epochs, resume_from=None, **options):
    """Each step takes all the data, however it is dealt out. Gives the saved weights."""
    saver = lightning.pytorch.callbacks.ModelCheckpoint(checkpoint, filename="model")
    trainer = lightning.Trainer(
        max_epochs=epochs, callbacks=[saver], logger=False, enable_progress_bar=False, **options
    )
    trainer.fit(Regression(), DataLoader(TensorDataset(INPUTS), len(INPUTS)), ckpt_path=resume_from)
    return torch.load(f"{checkpoint}/model.ckpt")["state_dict"]


def fabric_step(accelerator, precision):
    """Gives the layer's own result, and its weight after one step."""
    fabric = lightning.Fabric(accelerator=accelerator, devices=1, precision=precision)
    layer, results = Regression().layer, []
    layer.register_forward_hook(lambda _, __, y: results.append(y.detach().cpu()))
    model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=0.1))
    fabric.backward(model(fabric.to_device(INPUTS)).square().mean())
    optimizer.step()
    assert results[0].dtype == torch.bfloat16 and "XLA_USE_BF16" not in os.environ
    return results[0], layer.weight.detach().cpu()


def main(folder):
    want = fit(f"{folder}/cpu", 6, accelerator="cpu")
    # Lightning forks its replicas, so they come before this process uses the device.
    torch.testing.assert_close(fit(f"{folder}/two", 6, accelerator="tpu", devices=2), want)

    one = {"accelerator": "tpu", "devices": 1}
    fit(f"{folder}/half", 3, **one)
    torch.testing.assert_close(fit(f"{folder}/one", 6, f"{folder}/half/model.ckpt", **one), want)

    for precision in ("bf16-true", "bf16-mixed"):
        want = fit(f"{folder}/cpu-{precision}", 6, accelerator="cpu", precision=precision)
        got = fit(f"{folder}/{precision}", 6, precision=precision, **one)
        torch.testing.assert_close(got, want, rtol=0.02, atol=0.005)
        want = fabric_step("cpu", precision)
        torch.testing.assert_close(fabric_step("tpu", precision), want, rtol=0.02, atol=0.005)
