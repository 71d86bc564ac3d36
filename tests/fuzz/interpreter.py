"""Runs a program line by line on a device, and notes all that a user could see."""

import math
import warnings
from copy import deepcopy
from dataclasses import dataclass

import torch

import torch_xla
import torch_xla.lazuli

NONFINITE_SEEDS = 100  # From this seed on, `data` has NaNs and infinities.


@dataclass
class Program:
    """Lines, each with the value of `step` that it runs under. Loops are written out."""

    lines: list[tuple[int, str]]

    def __repr__(self):
        text, current = [], None
        for step, line in self.lines:
            text += [line] if step == current else [f"step = {step}", line]
            current = step
        return "\n" + "\n".join(text) + "\n"


def layout(tensor):
    """Strides and an offset that address nothing are left out."""
    addressing = [s for n, s in zip(tensor.shape, tensor.stride(), strict=True) if n > 1]
    where = (addressing, tensor.storage_offset()) if tensor.numel() else None
    return tuple(tensor.shape), tensor.dtype, where, tensor.requires_grad


class Interpreter:
    def __init__(self, device):
        def data(shape, dtype, seed):
            values = (torch.arange(math.prod(shape)) * (2 * seed + 1) + seed) % 11 - 4
            values = values.to(dtype)
            if seed >= NONFINITE_SEEDS and dtype.is_floating_point:
                for i, special in enumerate([math.nan, math.inf, -math.inf]):
                    values[(seed + i) % 7 :: 61 * (i + 1)] = special
            return values.reshape(shape).to(device, copy=True)

        def busy():
            """A kernel on several threads, whose team then stands around the next ops."""
            square = torch.eye(192).to(device)
            self.squares.append(square @ square)

        def nothing(**_):
            pass

        self.squares = []
        self.scope = {
            "torch": torch,
            "device": device,
            "data": data,
            "busy": busy,
            "deepcopy": deepcopy,
            "sync": nothing if device == "cpu" else torch_xla.sync,
            "wait_for_compiles": nothing if device == "cpu" else torch_xla.lazuli.wait_for_compiles,
        }

    def tensors(self):
        return {name: value for name, value in self.scope.items() if torch.is_tensor(value)}

    def tensors_and_gradients(self):
        tensors = self.tensors()
        leaves = {name: t for name, t in tensors.items() if t.is_leaf and t.grad is not None}
        return tensors | {f"{name}.grad": tensor.grad for name, tensor in leaves.items()}

    def run(self, step, line):
        """Returns the line's exception, if it raises one."""
        self.scope["step"] = step
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                exec(line, self.scope)
        except Exception as error:
            return error.with_traceback(None)
        return None

    def observe(self):
        """What the last line read, and whatever else is known without computing anything."""
        facts, owners = {"seen": self.scope.pop("seen", None)}, {}
        for name, tensor in self.tensors_and_gradients().items():
            facts[name] = layout(tensor), owners.setdefault(tensor.untyped_storage()._cdata, name)
        return facts

    def values(self):
        tensors = self.tensors_and_gradients() | dict(enumerate(self.squares))
        return {name: tensor.tolist() for name, tensor in tensors.items()}


def assert_runs_as_on_cpu(program):
    eager, lazy = Interpreter("cpu"), Interpreter("xla")
    for step, line in program.lines:
        expected, actual = eager.run(step, line), lazy.run(step, line)
        where = f"at `{line}` with step = {step}"
        assert type(actual) is type(expected), f"{actual!r} instead of {expected!r} {where}"
        assert_same(lazy.observe(), eager.observe(), where)
    assert_same(lazy.values(), eager.values(), "at the end")


def is_same(a, b):
    """As `==`, but a NaN equals another."""
    if a == b:
        return True
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(is_same, a, b))
    return a != a and b != b


def assert_same(actual, expected, where):
    for name in expected | actual:
        got, wanted = actual.get(name), expected.get(name)
        assert is_same(got, wanted), f"{name} is {got!s:.999} instead of {wanted!s:.999} {where}"
