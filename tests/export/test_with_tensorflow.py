"""SavedModels. TensorFlow is large and no dependency of the tests, so this mostly skips."""

import sys

import pytest
import torch
from torch import nn
from torch.export import Dim

from export.exporting import export
from export.test_dynamic_sizes import with_composite
from torch_xla import tf_saved_model_integration as integration


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(5, 2, dtype=torch.bfloat16))
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, scale, index):
        self.seen += index.shape[0]
        return with_composite(self.table[index].float().erf().cumsum(0)) * scale + self.seen


def test_a_saved_model_has_dynamic_sizes_state_and_checks(tmp_path):
    tf = pytest.importorskip("tensorflow")
    model, sizes = Counter(), (None, {0: Dim("n", max=4)})
    integration.save_torch_module_as_tf_saved_model(model, (2, torch.arange(3)), tmp_path, sizes)
    loaded = tf.saved_model.load(tmp_path)
    for scale, index, message in ((2, [5], "bad index"), (3, [0], "as 2"), (2, [0] * 5, "<= 4")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            loaded.f(scale, tf.constant(index, tf.int64))
    for index in (torch.tensor([4]), torch.tensor([1, 0, 3, 3])):
        (got,) = loaded.f(2, index.numpy())
        torch.testing.assert_close(torch.from_numpy(got.numpy()), model(2, index))


def test_it_needs_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ImportError, match="pip install tensorflow"):
        integration.make_tf_function(export(torch.sin, torch.ones(1)))
