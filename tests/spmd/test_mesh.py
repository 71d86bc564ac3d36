import pickle
from unittest import mock

import numpy as np
import pytest
import torch

import torch_xla.distributed.spmd as xs
import torch_xla.runtime as xr


@pytest.mark.parametrize("ids", [[3, 2, 1, 0], np.arange(4)[::-1], torch.tensor([[3, 2], [1, 0]])])
def test_a_mesh_describes_itself(ids):
    mesh = xs.Mesh(ids, [2, np.int64(2)], ["x", "y"])
    for twin in (mesh, xs.Mesh.from_str(str(mesh)), pickle.loads(pickle.dumps(mesh))):
        assert twin.get_logical_mesh().tolist() == [[3, 2], [1, 0]]
        assert (twin.size(), twin.shape()) == (4, {"x": 2, "y": 2})
    assert (mesh.get_axis_name_idx("y"), mesh.get_axis_name_idx("z")) == (1, None)
    assert xs.Mesh.from_str("no mesh") is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((range(8), (8,)), "is 8, but must match the global number of devices, 4. CPU_NUM_DEVICES"),
        ((range(4), (2, 3)), "is 4, but must match mesh size: .* has 6 places"),
        ((range(4), (-2, -2)), "positive sizes"),
        ((range(4), ()), "positive sizes"),
        ((range(4), (4 / 2, 2)), "mesh_shape must be a sequence of integers"),
        ((range(4), 4), "mesh_shape must be a sequence of integers"),
        (("0123", (4,)), "device_ids must be a sequence of integers"),
        (([0, 1, 2, 2], (4,)), "must be unique"),
        (([-1, 0, 1, 2], (4,)), "from 0 to 3"),
        ((range(4), (2, 2), "xy"), "tuple of strings"),
        ((range(4), (2, 2), ("x",)), r"axis names .* \(2, 2\) has 2"),
        ((range(4), (2, 2), ("x", "x")), "names must be unique"),
    ],
)
def test_a_bad_mesh_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        xs.Mesh(*arguments)
    assert isinstance(caught.value, AssertionError)


def test_an_axis_of_one_device_cuts_nothing(device):
    x = xs.mark_sharding(torch.ones(4, 4).to(device), xs.Mesh(range(4), (2, 2, 1)), (2, 1))
    assert x.sharding_spec == "{devices=[1,2,2]0,2,1,3 last_tile_dim_replicate}"


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (("x", "y"), "{devices=[2,2]0,1,2,3}"),
        ((1, 0), "{devices=[2,2]0,2,1,3}"),
        ([None, ["y", 0]], "{devices=[1,4]0,2,1,3}"),
        (("y", None), "{devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}"),
        ((None, None), "{replicated}"),
    ],
)
def test_a_spec_in_xlas_notation(mesh, device, spec, text):
    assert xs.mark_sharding(torch.ones(4, 4).to(device), mesh, spec).sharding_spec == text


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (("x",), r"shape \(4, 4\) needs a partition spec of 2 entries, but this one has 1"),
        (("x", "z"), r"no axis 'z'. It has \['x', 'y'\]"),
        ((0, 2), "no axis 2"),
        ((-1, None), "no axis -1"),
        (("x", 0), "uses a mesh axis twice"),
        ((("x", ("y",)), None), "a name or an index"),
        ((True, None), "a name or an index"),
        ("xy", "is a tuple"),
        (None, "is a tuple"),
    ],
)
@pytest.mark.parametrize("call", [xs.mark_sharding, xs.mark_sharding_with_gradients])
def test_a_bad_spec_is_refused_and_changes_nothing(mesh, device, call, spec, message):
    x = xs.mark_sharding(torch.ones(4, 4).to(device), mesh, ("x", "y"))
    with pytest.raises(ValueError, match=message):
        call(x, mesh, spec)
    assert x.sharding_spec == "{devices=[2,2]0,1,2,3}"


def test_the_global_mesh():
    mesh = xs.get_1d_mesh("data")
    assert mesh.shape() == {"data": 4}
    xs.set_global_mesh(mesh)
    with pytest.raises(TypeError, match="Mesh"):
        xs.set_global_mesh((2, 2))
    assert xs.get_global_mesh() is mesh
    xs.set_global_mesh(None)


def test_a_hybrid_mesh_keeps_each_slice_in_one_block():
    assert xs.HybridMesh(ici_mesh_shape=(2, 2)).get_logical_mesh().tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match=r"2 slices of 2 devices, but .* are \[4\]"):
        xs.HybridMesh(ici_mesh_shape=(1, 2), dcn_mesh_shape=(2, 1))
    devices = [{"name": f"TPU:{i}", "slice_index": i % 2, "coords": [3 - i, 0]} for i in range(4)]
    with mock.patch.object(xr, "global_runtime_device_attributes", lambda: devices):
        mesh = xs.HybridMesh(ici_mesh_shape=(2, 1), dcn_mesh_shape=(1, 2))
    assert mesh.get_logical_mesh().tolist() == [[2, 3], [0, 1]]
