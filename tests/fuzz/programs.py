"""A Hypothesis strategy for programs whose result in eager PyTorch is well defined.

A program is tried on the CPU while it is written, so that each line can fit the tensors before it.
"""

from random import Random

import torch
from hypothesis import strategies
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .interpreter import Interpreter, Program
from .statements import Writer

MAX_ELEMENTS = 12_000


def addresses(tensor):
    """The address of every byte of every element."""
    found = torch.arange(tensor.element_size()) + tensor.data_ptr()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        found = found.unsqueeze(-1) + torch.arange(size) * stride * tensor.element_size()
    return found.flatten().tolist()


def is_exact(tensor):
    """Whether sums of products of such numbers are the same in any order."""
    if tensor.is_complex():
        return is_exact(tensor.real) and is_exact(tensor.imag)
    if not tensor.is_floating_point():
        return True
    return bool(((tensor.abs() <= 128) & ((tensor * 4).frac() == 0)).all())


def is_racy(op, written, read):
    """Whether the result depends on the order in which a kernel visits elements."""
    targets = addresses(written)
    if len(set(targets)) < len(targets):
        return op.overloadpacket not in (torch.ops.aten.fill_, torch.ops.aten.zero_)
    is_pointwise = torch.Tag.pointwise in op.tags or op is torch.ops.aten.copy_.default
    return any(
        not (is_pointwise and sources == targets) and not set(sources).isdisjoint(targets)
        for sources in map(addresses, read)
    )


def has_lost_its_base(view):
    """Whether autograd would derive a view from a base that has changed its layout since.

    For device "xla", PyTorch replays the view's ops on the base, where the CPU uses strides.
    """
    base = view._base
    if base is None:
        return False
    now = base.shape, base.stride(), base.storage_offset(), base.untyped_storage()._cdata
    return vars(view).setdefault("first_base_layout", now) != now and view.requires_grad


def snapshot(tensors):
    return [(t.shape, t.untyped_storage().nbytes(), t.detach().tolist()) for t in tensors]


class Referee(TorchDispatchMode):
    """Notices ops that eager accepts although more than one outcome would be right."""

    is_defined = True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        written, read = [], []
        for index, parameter in enumerate(op._schema.arguments):
            value = args[index] if index < len(args) else kwargs.get(parameter.name)
            is_written = parameter.alias_info is not None and parameter.alias_info.is_write
            (written if is_written else read).extend(filter(torch.is_tensor, tree_leaves(value)))
        before = snapshot(written)
        if any(
            t.storage_offset() * t.element_size() > t.untyped_storage().nbytes() for t in written
        ):
            self.is_defined = False  # Growing its storage would leave a gap that is never written.

        try:
            result = op(*args, **kwargs)
        except Exception:
            # What is resized or written before the error is found is an accident of each kernel.
            self.is_defined &= before == snapshot(written)
            raise

        if torch.Tag.inplace_view not in op.tags:
            self.is_defined &= not any(is_racy(op, tensor, read) for tensor in written)
        return result


class Rehearsal:
    """The lines so far, and the CPU's state after them."""

    def __init__(self):
        self.lines = []
        self.cpu = Interpreter("cpu")

    def add(self, step, line):
        """Appends a line, unless its outcome is not well defined."""
        if self.is_defined(step, line):
            self.lines.append((step, line))
            return True
        self.cpu = Interpreter("cpu")
        for earlier in self.lines:
            self.cpu.run(*earlier)
        return False

    def is_defined(self, step, line):
        storages = [tensor.untyped_storage() for tensor in self.cpu.tensors().values()]
        sizes = [storage.nbytes() for storage in storages]
        with Referee() as referee:
            self.cpu.run(step, line)
        has_grown = sizes != [storage.nbytes() for storage in storages]
        if has_grown and "out=" not in line and ".fill_(" not in line:
            return False  # The new memory holds anything.
        if any(map(has_lost_its_base, self.cpu.tensors().values())):
            return False
        try:
            tensors = [tensor.detach() for tensor in self.cpu.tensors_and_gradients().values()]
        except RuntimeError:
            return False  # Autograd refuses even to look at some views once their base is written.
        return referee.is_defined and all(
            t.numel() <= MAX_ELEMENTS and is_exact(t) for t in tensors
        )


def write_program(seed, line_seeds, passes):
    """A few tensors, then some lines, which often repeat as the body of a loop."""
    dice, rehearsal = Random(seed), Rehearsal()
    # The recorder learns about large calls from scaled-down ones, so some programs are large.
    shape = dice.choice([[4, 6]] * 8 + [[2, 3, 4], [2, 3, 2, 2], [65, 65], [17, 1, 5, 49]])
    rehearsal.add(0, f"x0 = {Writer(dice, {}).fresh(shape, 'torch.float32')}")
    for index in range(1, dice.randint(1, 4)):
        rehearsal.add(0, f"x{index} = {Writer(dice, {}).factory()}")

    loop_start = len(rehearsal.lines)
    for index, line_seed in enumerate(line_seeds):
        writer = Writer(Random(f"{seed} {line_seed}"), rehearsal.cpu.tensors())
        rehearsal.add(0, writer.statement(f"t{index}"))
    rehearsal.add(0, dice.choice(["pass", "sync()", "sync()", "sync(); wait_for_compiles()"]))

    body = [line for _, line in rehearsal.lines[loop_start:]]
    loop = [(step, line) for step in range(1, passes) for line in body]
    for step, line in loop:
        if not rehearsal.add(step, line):
            break
    return Program(rehearsal.lines)


def programs():
    """Hypothesis draws one seed per line: left to make each choice, it favours dull programs."""
    seeds = strategies.integers(0, 2**32)
    lines = strategies.lists(seeds, min_size=8, max_size=30, unique=True)
    return strategies.builds(write_program, seeds, lines, strategies.sampled_from([1, 3, 5]))
