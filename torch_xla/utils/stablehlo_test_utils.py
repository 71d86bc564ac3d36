"""Helpers for tests of exported models."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

__all__ = [
    "compare_exported_program_and_saved_model_result",
    "has_tf_package",
    "load_save_model_and_inference",
    "wrap_func_as_nn_module",
]


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any) -> Any:
        return self.function(*args)


def wrap_func_as_nn_module(f: Callable[..., Any]) -> torch.nn.Module:
    """A module that calls `f`, since `torch.export` takes only modules."""
    return _Function(f).eval()


def has_tf_package() -> bool:
    """Whether TensorFlow is installed."""
    return importlib.util.find_spec("tensorflow") is not None


def load_save_model_and_inference(path: str, args: tuple[Any, ...]) -> Any:
    """The outputs of a SavedModel that `tf_saved_model_integration` wrote."""
    model = importlib.import_module("tensorflow").saved_model.load(path)
    return model.f(*pytree.tree_map_only(torch.Tensor, lambda x: x.numpy(force=True), args))


def compare_exported_program_and_saved_model_result(
    ep: ExportedProgram, saved_model_path: str, args: tuple[Any, ...], atol: float = 1e-7
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Asserts that their outputs are close, and returns both as arrays."""
    wanted = tuple(x.numpy(force=True) for x in pytree.tree_leaves(ep.module()(*args)))
    got = tuple(x.numpy() for x in load_save_model_and_inference(saved_model_path, args))
    torch.testing.assert_close(got, wanted, rtol=1e-5, atol=atol)
    return wanted, got
