"""Nested data and checkpoints, to and from the device."""

import collections
import dataclasses
import io
import threading

import pytest
import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
import torch_xla.utils.utils as xu

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Sample:
    image: torch.Tensor
    note: object = None


class Packed(xu.DataWrapper):
    def __init__(self, tensors):
        self.tensors = tensors

    def get_tensors(self):
        return self.tensors

    def from_tensors(self, tensors):
        return Packed(tensors)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda t: [1, [t]], lambda data: data[1][0]),
        (lambda t: (t, None), lambda data: data[0]),
        (lambda t: Pair("a", t), lambda data: data.second),
        (lambda t: {t}, lambda data: next(iter(data))),
        (lambda t: collections.OrderedDict(x=t), lambda data: data["x"]),
        (lambda t: collections.defaultdict(list, x=[t]), lambda data: data["x"][0]),
        (lambda t: collections.UserDict(x=t), lambda data: data["x"]),
        (lambda t: Sample(t, note=threading.Lock()), lambda data: data.image),
        (lambda t: Packed([t]), lambda data: data.tensors[0]),
    ],
)
def test_containers_keep_their_type_and_are_not_changed(device, wrap, unwrap):
    tensor = torch.arange(3)
    original = wrap(tensor)
    sent = xm.send_cpu_data_to_device(original, device)
    back = xm._maybe_convert_to_cpu(sent)
    assert type(sent) is type(back) is type(original)
    assert unwrap(original) is tensor
    assert unwrap(sent).device == device
    torch.testing.assert_close(unwrap(back), tensor)


def test_a_lone_tensor_comes_back_in_a_list(device):
    (sent,) = xm.send_cpu_data_to_device(torch.ones(2, requires_grad=True), device)
    assert (sent.device, sent.requires_grad, sent.is_leaf) == (device, True, True)


def test_shared_and_cyclic_data_stay_so(device):
    data = {"a": torch.ones(2)}
    data.update(b=data["a"], whole=data)
    sent = xm.send_cpu_data_to_device(data, device)
    assert sent["a"].device == device
    assert sent["b"] is sent["a"]
    assert sent["whole"] is sent


def test_all_tensors_come_from_one_execution(device):
    x = torch.ones(2).to(device)
    torch_xla.sync(wait=True)
    met.clear_all()
    fetched = xm._maybe_convert_to_cpu([x + i for i in range(3)])
    assert [tensor.tolist() for tensor in fetched] == [[1, 1], [2, 2], [3, 3]]
    assert met.metric_data("ExecuteTime")[0] == 1


def test_a_checkpoint_holds_cpu_tensors_and_keeps_ties(device, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    expected = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    xm.save(model.to(device).state_dict(), tmp_path / "model.pt")
    loaded = torch.load(tmp_path / "model.pt")
    torch.testing.assert_close(loaded, expected)
    assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr()
    assert loaded._metadata == model.state_dict()._metadata
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt"]


def test_a_whole_model_saves_to_an_open_file(device):
    model, file = torch.nn.Linear(2, 2).to(device), io.BytesIO()
    xm.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert isinstance(loaded.weight, torch.nn.Parameter)
    assert model.weight.device == device
    torch.testing.assert_close(loaded.weight, model.weight.cpu())


def test_a_failed_save_keeps_the_old_checkpoint(tmp_path):
    path = tmp_path / "state.pt"
    xm.save({"step": 1}, path)
    with pytest.raises(TypeError, match="pickle"):
        xm.save({"step": 2, "lock": threading.Lock()}, path)
    assert torch.load(path) == {"step": 1}
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(RuntimeError, match="missing"):
        xm.save({}, tmp_path / "missing" / "state.pt")
