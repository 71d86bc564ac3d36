"""What the first release stored still opens whole. The files in format_1/ were written by it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import torch_xla.debug.profiler as xp
from torch_xla.distributed.fsdp import consolidate_sharded_model_checkpoints
from torch_xla.experimental.distributed_checkpoint import CheckpointManager
from torch_xla.utils import serialization


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "format_1")


def blank_model():
    return nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2))


def restored(folder):
    model = blank_model().to("xla")
    CheckpointManager(str(folder / "distributed"), 1, chkpt_on_preemption=False).restore(
        1, {"model": model}
    )
    return model.cpu().state_dict()


@pytest.mark.parametrize(
    "load",
    [
        lambda folder: torch.load(folder / "saved.pt"),
        lambda folder: serialization.load(folder / "split.pt"),
        lambda folder: consolidate_sharded_model_checkpoints(f"{folder}/shard-", save_model=False)[
            0
        ],
        restored,
    ],
    ids=["xm.save", "serialization", "fsdp", "distributed"],
)
def test_a_checkpoint(folder, load):
    want = {
        name: torch.arange(x.numel()).view_as(x) + 100.0 * i
        for i, (name, x) in enumerate(blank_model().state_dict().items())
    }
    torch.testing.assert_close(dict(load(folder)), want, rtol=0, atol=0)


def test_a_trace_has_the_fields_and_the_kinds_of_event_that_it_had(folder):
    def outline(path):
        trace = json.loads(Path(path).read_text())
        return trace["otherData"], {(e["ph"], e.get("cat"), *e) for e in trace["traceEvents"]}

    x = torch.ones(2, 4).to("xla")
    xp.start_trace(folder)
    with xp.StepTrace("train", step_num=0):
        x.exp_()
    about, kinds = outline(xp.stop_trace())
    old_about, old_kinds = outline(folder / "trace.json")
    assert about == old_about
    assert {kind for kind in old_kinds if kind[1] != "wait"} <= kinds
