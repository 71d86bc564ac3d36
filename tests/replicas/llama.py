"""The example's Llama in replicas and, as a script, what the workers of two hosts do with it."""

import functools
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from helpers import fallbacks, new_graphs

import torch_xla

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import fully_sharded_llama as example

STEPS = 8


@functools.cache
def losses_on_the_cpu():
    trainer = example.Trainer(example.Sizes())
    return torch.stack([trainer.step() for _ in range(2 * STEPS)])


def make_trainer(tensor_parallel):
    """The mesh starts the process group."""
    size = torch_xla.runtime.world_size()
    names = {"mesh_dim_names": ("data", "tensor")}
    mesh = example.init_device_mesh("xla", (size // tensor_parallel, tensor_parallel), **names)
    return example.Trainer(example.Sizes(), mesh)


def train(trainer, checkpoint):
    """Resumes if it can, and saves."""
    if checkpoint.exists():
        dcp.load({"trainer": trainer}, checkpoint_id=checkpoint)
    losses, graphs = [], []
    for _ in range(STEPS):
        losses.append(trainer.step().item())
        graphs.append(new_graphs())
    result = {"losses": losses, "late graphs": graphs[-1] - graphs[-4], "fallbacks": fallbacks()}
    dcp.save({"trainer": trainer}, checkpoint_id=checkpoint)
    return result


def check(result, first_step):
    want = losses_on_the_cpu()[first_step : first_step + STEPS]
    torch.testing.assert_close(torch.tensor(result["losses"]), want)
    assert (result["late graphs"], result["fallbacks"]) == (0, [])


def _train_until_killed(_, folder):
    trainer = make_trainer(tensor_parallel=2)
    torch.save(train(trainer, folder / "checkpoint"), folder / f"{dist.get_rank()}.pt")
    dist.barrier()
    while True:
        if dist.get_rank() == 3 and trainer.steps > STEPS:
            os.kill(os.getpid(), signal.SIGKILL)
        trainer.step()


if __name__ == "__main__":
    torch_xla.launch(_train_until_killed, (Path(sys.argv[1]),))
