import collections

import pytest
import torch
from helpers import assert_close, new_graphs

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.spmd as xs

specs_of = torch_xla._XLAC._get_xla_sharding_specs
ROWS = "{devices=[4,1]0,1,2,3}"


def by_rows(rank, **options):
    return xs.ShardingSpec(xs.get_1d_mesh("data"), ("data", *[None] * (rank - 1)), **options)


def first(batch, input_sharding):
    return next(iter(pl.MpDeviceLoader([batch], "xla", input_sharding=input_sharding)))


def test_a_loader_sends_each_device_its_rows(device):
    batches = [(torch.randn(8, 64), torch.randn(8)) for _ in range(6)]
    results = []
    for x, y in pl.MpDeviceLoader(batches, device, input_sharding=by_rows(2, minibatch=True)):
        assert specs_of([x, y]) == [ROWS, "{replicated}"]
        results.append(x.sum(1) * y)
    assert_close(results, [x.sum(1) * y for x, y in batches])
    assert new_graphs() == 1
    assert met.counter_value("BytesToDevice") < 6 * 2 * batches[0][0].nbytes


@pytest.mark.parametrize("kind", [dict, collections.UserDict])
def test_a_spec_for_each_key(kind):
    batch = kind(x=[torch.ones(3, 2)], y=torch.ones(4), z=torch.ones(4), names=["a"])
    moved = first(batch, {"x": by_rows(2), "y": by_rows(1), "z": None})
    assert specs_of([*moved["x"], moved["y"], moved["z"]]) == [
        ROWS,
        "{devices=[4]0,1,2,3}",
        "{replicated}",
    ]


def test_sending_data(device):
    (x,) = xm.send_cpu_data_to_device(torch.eye(4), device, by_rows(2))
    assert specs_of([x]) == [ROWS]
    assert_close(x, torch.eye(4))


def test_bad_input_sharding(mesh):
    x = torch.ones(3, 2)
    for error, message, call in [
        (TypeError, "ShardingSpec", lambda: first(x, ("x", None))),
        (ValueError, "no axis 'data'", lambda: xs.ShardingSpec(mesh, ("data",))),
        (ValueError, "must be one, not a Tensor", lambda: first(x, {"x": by_rows(2)})),
        (KeyError, r"no entry for \['y'\]", lambda: first({"y": x}, {"x": by_rows(2)})),
        (RuntimeError, "among the 4 devices", lambda: first(x, by_rows(2, minibatch=True))),
    ]:
        with pytest.raises(error, match=message):
            call()
    with pytest.warns(UserWarning, match="shards nothing"):
        xm.send_cpu_data_to_device(x, "xla", by_rows(3))
