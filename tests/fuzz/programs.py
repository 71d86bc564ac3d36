"""A Hypothesis strategy for programs whose result in eager PyTorch is well defined.

A program is tried on the CPU while it is written, so that each line can fit the tensors before it.
"""

from random import Random

import torch
from hypothesis import strategies
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .interpreter import NONFINITE_SEEDS, Interpreter, Program
from .statements import VaryingWriter, Writer

MAX_ELEMENTS = 80_000

# What integer a NaN becomes is left open.
CASTS = {getattr(torch.ops.aten, name) for name in ("_to_copy", "copy_", "view", "sum", "cumsum")}


def addresses(tensor):
    """The address of every byte of every element."""
    found = torch.arange(tensor.element_size()) + tensor.data_ptr()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        found = found.unsqueeze(-1) + torch.arange(size) * stride * tensor.element_size()
    return found.flatten()


def is_exact(tensor):
    """Whether sums of products of such numbers are the same in any order."""
    if tensor.is_complex():
        return bool(tensor.isfinite().all()) and is_exact(tensor.real) and is_exact(tensor.imag)
    if not tensor.is_floating_point():
        return True
    tensor = tensor.nan_to_num(0, 0, 0)
    return bool(((tensor.abs() <= 128) & ((tensor * 4).frac() == 0)).all())


def is_nonfinite(tensor):
    return tensor.is_floating_point() and not tensor.isfinite().all()


def shows_bits_of_nan(tensors):
    """Whether a storage with NaNs, whose bits are anyone's choice, is seen in another dtype too."""
    dtypes = {t.untyped_storage()._cdata: t.dtype for t in tensors if is_nonfinite(t)}
    return any(dtypes.get(t.untyped_storage()._cdata, t.dtype) != t.dtype for t in tensors)


def is_racy(op, written, read):
    """Whether the result depends on the order in which a kernel visits elements."""
    read = [t for t in read if t.untyped_storage()._cdata == written.untyped_storage()._cdata]
    if written.is_contiguous() and not read:
        return False
    targets = addresses(written)
    if len(targets.unique()) < len(targets):
        return op.overloadpacket not in (torch.ops.aten.fill_, torch.ops.aten.zero_)
    is_pointwise = torch.Tag.pointwise in op.tags or op is torch.ops.aten.copy_.default
    return any(
        not (is_pointwise and sources.equal(targets)) and torch.isin(sources, targets).any()
        for sources in map(addresses, read)
    )


def has_lost_its_base(view):
    """Whether autograd would derive a view although it or its base has changed layout since.

    For device "xla", PyTorch replays the view's ops on the base, where the CPU uses strides.
    """
    base = view._base
    if base is None:
        return False
    now = [
        (x.shape, x.stride(), x.storage_offset(), x.untyped_storage()._cdata) for x in (base, view)
    ]
    return vars(view).setdefault("first_layouts", now) != now and view.requires_grad


def snapshot(tensors):
    return [(t.shape, t.untyped_storage().nbytes(), repr(t.detach().tolist())) for t in tensors]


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
        has_nan = any(map(is_nonfinite, read))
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

        if (
            "foreach" in op.name()
        ):  # Under a mode it does not count its writes, as it does otherwise.
            torch.autograd.graph.increment_version(written)
        if has_nan and op.overloadpacket in CASTS and torch.is_tensor(result):
            self.is_defined &= result.is_floating_point() or result.dtype == torch.bool
            self.is_defined &= op is not torch.ops.aten.view.dtype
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
            for tensor in self.cpu.tensors().values():
                has_lost_its_base(tensor)  # A new view notes its base's layout.
        return False

    def is_defined(self, step, line):
        storages = [tensor.untyped_storage() for tensor in self.cpu.tensors().values()]
        sizes = [storage.nbytes() for storage in storages]
        with Referee() as referee:
            error = self.cpu.run(step, line)
        written = self.cpu.tensors().get(line.removeprefix("try: ").partition(".")[0])
        if error and line.startswith("try: ") and written is not None and written.requires_grad:
            return False  # The device raises later, when autograd has seen the write.
        has_grown = sizes != [storage.nbytes() for storage in storages]
        if has_grown and "out=" not in line and ".fill_(" not in line:
            return False  # The new memory holds anything.
        if any(map(has_lost_its_base, self.cpu.tensors().values())):
            return False
        try:
            tensors = [tensor.detach() for tensor in self.cpu.tensors_and_gradients().values()]
        except RuntimeError:
            return False  # Autograd refuses even to look at some views once their base is written.
        return (
            referee.is_defined
            and all(t.numel() <= MAX_ELEMENTS and is_exact(t) for t in tensors)
            and not shows_bits_of_nan(tensors)
        )


def write_program(seed, line_seeds, passes):
    """A few tensors, then some lines, which often repeat as the body of a loop."""
    dice, rehearsal = Random(seed), Rehearsal()
    # Large calls are probed in miniature, and the largest are shared among threads.
    small = [[4, 6]] * 6 + [[2, 3, 4], [2, 3, 2, 2]]
    shape = dice.choice([*small, [65, 65], [17, 1, 5, 49], [2, 16, 12, 12], [130, 260]])
    seed_of_data = dice.choice([1, 2, 3, NONFINITE_SEEDS])
    rehearsal.add(0, f"x0 = data({shape}, torch.float32, {seed_of_data})")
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


def write_varying_program(seed, line_seeds, passes):
    """A loop whose sizes are drawn anew for each pass: 0, 1, and equal ones among them."""
    dice, rehearsal = Random(seed), Rehearsal()
    first = dice.sample([7, 9, 12, 17, 32, 40, 65], 3)
    names = dict(zip(first, "nmk", strict=True))
    rehearsal.add(0, f"n, m, k = {first}")
    shape = dice.choice(["n, m", "n, m", "n, m, 2", "k, 1, n", "2, 4, n, m"])
    rehearsal.add(0, f"x0 = data([{shape}], torch.float32, {dice.choice([1, NONFINITE_SEEDS])})")
    for index in range(1, dice.randint(2, 4)):
        rehearsal.add(0, f"x{index} = {VaryingWriter(dice, {}, names).factory()}")
    for index, line_seed in enumerate(line_seeds):
        writer = VaryingWriter(Random(f"{seed} {line_seed}"), rehearsal.cpu.tensors(), names)
        rehearsal.add(0, writer.statement(f"t{index}"))
    last = list(rehearsal.cpu.tensors())[-1]
    rehearsal.add(0, dice.choice(["sync()", f"seen = {last}.tolist(); sync()"]))

    body = [line for _, line in rehearsal.lines[1:]]
    for step in range(1, passes):
        pool = dice.choice([[0, 1, 2, 5], [8, 33], *[range(2, 70)] * 4])
        rehearsal.add(step, f"n, m, k = {dice.choices(pool, k=3)}")
        if not all(rehearsal.add(step, line) for line in body):
            break
    return Program(rehearsal.lines)


def programs():
    """Hypothesis draws one seed per line: left to make each choice, it favours dull programs."""
    seeds = strategies.integers(0, 2**32)
    lines = strategies.lists(seeds, min_size=8, max_size=30, unique=True)
    few_lines = strategies.lists(seeds, min_size=4, max_size=14, unique=True)
    return strategies.one_of(
        strategies.builds(write_program, seeds, lines, strategies.sampled_from([1, 3, 5])),
        strategies.builds(write_varying_program, seeds, few_lines, strategies.just(9)),
    )
