"""What the devices send each other under manual sharding, as read from XLA's compiled programs."""

import json
import os
import re
from pathlib import Path

from helpers import run_python

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs

from .manual import COLLECTIVES, LOCAL_OPS, inputs_for, spread

EXCHANGE = re.compile(r"= (.*?) (all-\w+(?:-all)?|collective-permute|reduce-scatter)\(")


def exchanges(function, shapes, with_gradients):
    """Those of data. The devices also agree on whether all indices were valid."""
    mesh = xs.Mesh([2, 0, 3, 1], (2, 2))
    inputs = [spread(stack, mesh) for stack in inputs_for(shapes)]
    torch_xla.sync(wait=True)
    folder = Path(os.environ["XLA_FLAGS"].removeprefix("--xla_dump_to="))
    before = set(folder.iterdir())
    result = function(*inputs)
    if with_gradients:
        result.square().sum().backward()
    torch_xla.sync(wait=True)
    (program,) = set(folder.glob("*after_optimizations.txt")) - before
    return [kind for types, kind in EXCHANGE.findall(program.read_text()) if "pred" not in types]


def report():
    found = {name: exchanges(f, shapes, True) for name, (f, *shapes) in LOCAL_OPS.items()}
    for name, (collective, *_) in COLLECTIVES.items():
        found[name] = exchanges(lambda x, f=collective: f(x, [[2, 3], [0, 1]]), [(4, 8)], False)
    ring = [[0, 1], [1, 2], [2, 3], [3, 0]]
    found["ring"] = exchanges(lambda x: xm.collective_permute(x, ring), [(4, 8)], True)
    print(json.dumps(found))


def test_only_collectives_send_anything(tmp_path):
    process = run_python(
        "from spmd.test_traffic import report; report()",
        PYTHONPATH=str(Path(__file__).parents[1]),
        XLA_FLAGS=f"--xla_dump_to={tmp_path}",
    )
    assert json.loads(process.stdout) == {
        **{name: [] for name in LOCAL_OPS},
        **{name: [kind] for name, (*_, kind) in COLLECTIVES.items()},
        "ring": ["collective-permute"] * 2,
    }
