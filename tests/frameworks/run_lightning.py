"""Lightning's Trainer ends with the same weights on the CPU, on two replicas and on one device."""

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
        return (self.layer(batch[0]) - batch[0][:, :1]).square().mean()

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


def main(folder):
    want = fit(f"{folder}/cpu", 6, accelerator="cpu")
    # Lightning forks its replicas, so they come before this process uses the device.
    torch.testing.assert_close(fit(f"{folder}/two", 6, accelerator="tpu", devices=2), want)

    one = {"accelerator": "tpu", "devices": 1}
    fit(f"{folder}/half", 3, **one)
    torch.testing.assert_close(fit(f"{folder}/one", 6, f"{folder}/half/model.ckpt", **one), want)

    narrow = fit(f"{folder}/bf16", 6, precision="bf16-true", **one)
    assert all(torch.equal(weight, weight.bfloat16().float()) for weight in narrow.values())
    torch.testing.assert_close(narrow, want, rtol=0, atol=0.05)
