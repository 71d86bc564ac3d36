"""A step has the same identity in every process, so hosts and people can compare theirs."""

import re

import pytest
import torch
from helpers import run_python

import torch_xla
from torch_xla._XLAC import _get_graph_hash as graph_hash

SHARDED_TRAINING = """
    import os, torch, torch_xla
    import torch_xla.distributed.spmd as xs
    from torch_xla._XLAC import _get_graph_hash

    torch_xla.runtime.use_spmd()
    host = int(os.environ["HOST"])
    torch.manual_seed(host)
    for _ in range(host):  # Another history, in which ops are met in another order.
        torch.ones(3, device="xla").tanh().softmax(0).sum()
    torch_xla.sync()
    print("It begins.", flush=True)

    mesh = xs.get_1d_mesh("data")
    model = torch.nn.Sequential(
        torch.nn.Embedding(32, 8), torch.nn.Dropout(), torch.nn.LayerNorm(8), torch.nn.Linear(8, 32)
    ).to("xla")
    xs.mark_sharding(model[3].weight, mesh, ("data", None))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1 * (host + 1), momentum=0.9)
    for _ in range(2):
        tokens = torch.randint(32, (4,)).to("xla")
        xs.mark_sharding(tokens, mesh, ("data",))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens), tokens).backward()
        optimizer.step()
        print("Hash:", _get_graph_hash(list(model.parameters())).hex(), flush=True)
        torch_xla.sync(wait=True)

    whole, split = torch.ones(4).to("xla"), torch.ones(4).to("xla")
    xs.mark_sharding(split, mesh, ("data",))
    assert _get_graph_hash([whole + 1]) != _get_graph_hash([split + 1])
"""


def test_processes_agree_on_a_sharded_step_and_on_its_program(tmp_path):
    hashes, programs = [], []
    for host in "01":
        output = run_python(
            "import os; os.dup2(1, 2)\nif True:" + SHARDED_TRAINING,
            HOST=host,
            PYTHONHASHSEED=host,
            CPU_NUM_DEVICES="2",
            PT_XLA_DEBUG="1",
            XLA_PERSISTENT_CACHE_PATH=str(tmp_path / host),
        ).stdout
        hashes.append(re.findall(r"Hash: (\w{32})", output.partition("It begins.")[2]))
        programs.append({file.name for file in (tmp_path / host).iterdir()})
    assert hashes[0] == hashes[1] and len(set(hashes[0])) == 4
    assert len(programs[0]) >= 2 and programs[0] <= programs[1]


def test_replicas_agree_on_a_step_that_has_a_collective(tmp_path):
    code = """
        import torch, torch_xla.core.xla_model as xm
        import torch_xla.distributed.xla_multiprocessing as xmp

        def main(rank):
            x = torch.full((4,), rank + 0.5).to("xla")
            (xm.all_reduce("sum", x.exp() * (rank + 2)) + 1).cpu()

        xmp.spawn(main, nprocs=2, start_method="fork")
    """
    run_python(code, XLA_SAVE_TENSORS_FILE=str(tmp_path / "graphs"))
    first, second = (re.findall(r"Hash: (\w{32})", path.read_text()) for path in tmp_path.iterdir())
    assert first == second and len(set(first)) == 2


def test_only_what_the_tensors_depend_on_counts(device):
    x, y, other = (torch.randn(3, 4).to(device) for _ in range(3))
    first = graph_hash([(x + y).sin() * 2])
    unrelated = other.cos()
    assert graph_hash([(y + other).sin() * 3]) == first and len(first) == 16
    torch_xla.sync()
    assert graph_hash([(unrelated + x).sin() * 2]) == first


def test_ops_layouts_wiring_and_results_count(device):
    x, y = (torch.randn(4, 4).to(device) for _ in range(2))
    total = x + y
    selections = [
        [],
        [x],
        [total],
        [total.t()],
        [total, x],
        [total, y],
        [x + x],
        [x - y],
        [x + y.t()],
        [x[:2] + y[:2]],
        [x.double() + y],
        [total.sum(0)],
        [total.sum(1)],
        [total - x],
        [total - y],
        [total.max(0).values],
        [total.max(0).indices],
    ]
    assert len({graph_hash(tensors) for tensors in selections}) == len(selections)
    before = graph_hash([total])
    total += 1
    assert graph_hash([total]) != before


def test_other_tensors_are_refused(device):
    for tensor in (torch.ones(2), torch.eye(2).to_sparse().to(device)):
        with pytest.raises(RuntimeError, match="dense tensors on one XLA device"):
            graph_hash([tensor])
