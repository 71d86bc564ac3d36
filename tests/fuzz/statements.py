"""Random lines of Python that work on the tensors that a program has so far.

Every op here is exact on small dyadic numbers, so results are compared with no tolerance. A line
need not be valid: one that raises on the CPU must raise the same on the device. Lines may use
`step`, the loop counter, which makes their scalars and offsets change from one pass to the next.
"""

import math

DTYPES = ["float32"] * 5 + ["int64", "float64", "int32", "bool", "bfloat16", "complex64"]


class Writer:
    """Each public method gives one line, or an expression for one."""

    def __init__(self, dice, tensors):
        self.dice = dice
        self.tensors = tensors

    def pick(self, *choices):
        return self.dice.choice(choices)

    def name(self, suits=lambda tensor: True):
        """A tensor that suits, if there is one. Recent ones are likelier, which makes chains."""
        names = [name for name, tensor in self.tensors.items() if suits(tensor)]
        names = (names or list(self.tensors))[::-1]
        return self.pick(*names[:2], *names)

    def tensor(self, suits=lambda tensor: True):
        name = self.name(suits)
        return name, self.tensors[name]

    def tensor_and_dim(self):
        name, tensor = self.tensor(lambda t: t.dim() > 0)
        dim = self.dim(tensor)
        return name, tensor, dim, tensor.shape[dim] if tensor.dim() else 1

    def dim(self, tensor):
        return self.dice.randrange(max(tensor.dim(), 1)) - self.pick(0, tensor.dim())

    def dtype(self):
        return f"torch.{self.pick(*DTYPES)}"

    def shape(self):
        return [self.pick(3, 2, 4, 1, 3, 2, 4, 6, 0) for _ in range(self.pick(2, 1, 3, 2, 0, 4))]

    def scalar(self):
        return self.pick("2", "step", "-1", "0.5", "(1 - step)", "1", "0", "(step / 2)", "True")

    def position(self, count):
        """An index below `count`, which may move."""
        start = self.dice.randrange(max(count, 1))
        return self.pick(f"{start}", f"({start} + step) % {max(count, 1)}")

    def fresh(self, shape, dtype=None):
        return f"data({list(shape)}, {dtype or self.dtype()}, {self.pick(1, 2, 3, 'step')})"

    def operand(self, like):
        """Something that usually broadcasts to `like`."""

        def fits(tensor):
            pairs = zip(tensor.shape[::-1], like.shape[::-1], strict=False)
            return tensor.dim() <= like.dim() and all(a in (1, b) for a, b in pairs)

        name, tensor = self.tensor(fits)
        if self.pick(True, True, False) and (fits(tensor) or self.pick(False, False, False, True)):
            return name
        return self.fresh(like.shape, self.pick(like.dtype, like.dtype, None))

    def indices(self, size):
        """Distinct ones, because eager leaves the order of writes to one element open."""
        chosen = self.dice.sample(range(size), self.dice.randint(min(size, 1), min(size, 3)))
        return f"torch.tensor({chosen}, dtype=torch.int64, device=device)", len(chosen)

    def subscript(self, tensor):
        def part(size):
            length = self.dice.randint(min(size, 1), size)
            start = self.position(size - length + 1)
            window = f"{start} : {start} + {length}"
            return self.pick(window, ":", self.position(size), f"{window} : 2", "1::3", "None, :")

        return ", ".join(part(size) for size in tensor.shape[: self.pick(1, 2, 4)]) or "..."

    def factory(self):
        shape, options = self.shape(), f"dtype={self.dtype()}, device=device"
        return self.pick(
            self.fresh(shape),
            self.fresh(shape, "torch.float32") + ".requires_grad_()",
            self.fresh(shape),
            f"torch.full({shape}, {self.scalar()}, {options})",
            f"torch.arange({math.prod(shape) % 13}, {options})",
        )

    def sliced(self):
        x, tensor = self.tensor(lambda t: t.dim() > 0)
        return f"{x}[{self.subscript(tensor)}]"

    def view(self):
        x, tensor, dim, size = self.tensor_and_dim()
        order = self.dice.sample(range(tensor.dim()), tensor.dim())
        factor = self.pick(*[n for n in (2, 3, 4, 1) if tensor.numel() % n == 0])
        expanded = [self.pick(2, 1), *(3 if n == 1 else n for n in tensor.shape)]
        return self.pick(
            f"{x}.permute({order})",
            f"{x}.transpose(0, -1)",
            f"{x}.{self.pick('reshape', 'view')}({self.pick([-1], [factor, -1], [-1, factor])})",
            f"{x}.expand({expanded})",
            f"{x}.unfold({dim}, {self.dice.randint(min(size, 1), size)}, {self.pick(1, 2, 3)})",
            f"{x}.diagonal({self.pick(0, 1, -1, 'step % 2')}, 0, -1)",
            f"{x}.unsqueeze({dim})",
            f"{x}.squeeze()",
            f"{x}.chunk(2, {dim})[-1]",
            f"{x}.{self.pick('detach', 'conj')}()",
            f"{x}.{self.pick('real', 'conj().imag')}",
            f"{x}.view(torch.{self.pick('int32', 'int16', 'int64', 'float32')})",
        )

    def geometry(self, tensor):
        """Sizes, strides and an offset that usually lie inside the tensor's storage."""
        room = tensor.untyped_storage().nbytes() // tensor.element_size()
        sizes = [self.pick(2, 3, 1) for _ in range(self.pick(2, 1, 3))]
        strides = [self.pick(1, 2, 3, 4, 6, 0) for _ in sizes]
        reach = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        return sizes, strides, self.position(room - reach)

    def strided(self):
        x, tensor = self.tensor(lambda t: t.numel() > 5)
        if tensor._base is not None and tensor.requires_grad:
            return f"{x}.clone()"  # Outside that view, eager's own gradient comes and goes.
        return "{}.as_strided({}, {}, {})".format(x, *self.geometry(tensor))

    def pointwise(self):
        x, tensor = self.tensor()
        y = self.operand(tensor)
        return self.pick(
            f"{x} {self.pick('+', '*', '-', '>', '==')} {self.pick(y, y, self.scalar())}",
            f"torch.add({y}, {x}, alpha={self.scalar()})",
            f"torch.{self.pick('maximum', 'minimum')}({x}, {y})",
            f"torch.where({x} > 0, {x}, {y})",
            f"{x}.{self.pick('neg', 'abs', 'relu', 'floor', 'clone', 'contiguous')}()",
            f"{x}.clamp(-2, {self.scalar()})",
            f"{x}.to({self.dtype()})",
            f"{x} * torch.tensor({self.scalar()})",
            f"torch.{self.pick('zeros', 'ones')}_like({x})",
            f"{x}.cpu().to(device, copy=True)",
            f"deepcopy({x})",
        )

    def reduction(self):
        x, _, dim, _ = self.tensor_and_dim()
        reduce = self.pick("sum", "amax", "any", "argmax")
        return self.pick(
            f"{x}.sum()", f"{x}.{reduce}({dim}, {self.pick(False, True)})", f"{x}.cumsum({dim})"
        )

    def rows(self):
        """Work around a reduction, which a loop does in one pass."""
        x, tensor, dim, _ = self.tensor_and_dim()
        dim = self.pick(dim, -1, -1)
        reduced = f"{x}.{self.pick('sum', 'amax', 'amin')}({dim}, True)"
        return self.pick(
            f"({x} - {reduced}).clamp(-3, 3)",
            f"{x} * {reduced}.sign() + {self.operand(tensor)}",
            f"({x} == {reduced}).sum({dim})",
            f"({x}.sign() * {self.operand(tensor)}).amax({dim}) - 1",
        )

    def lookup(self):
        """Its indices are computed from sizes, and so suit any."""
        x, _, dim, _ = self.tensor_and_dim()
        count = f"{self.name(lambda t: t.dim() > 0)}.shape[0]"
        index = f"(torch.arange({count}) * 3 % max({x}.shape[{dim}], 1)).to(device)"
        picked = f"{x}.index_select({dim}, {index})"
        order = f"{x}.argsort(dim={dim}, stable=True)"
        return self.pick(
            picked,
            f"{x}.transpose(0, {dim})[{index}]",
            f"{x}.index_add({dim}, {index}, {picked}.sign())",
            f"{x}.gather({dim}, {order})",
            f"{x}.scatter_add({dim}, {order}, {x})",
            f"{x}[({x} > 1).nonzero(as_tuple=True)]",
        )

    def movement(self):
        x, tensor, dim, size = self.tensor_and_dim()
        y = self.name(lambda t: t.shape == tensor.shape)
        return self.pick(
            f"torch.{self.pick('cat', 'stack')}([{x}, {y}], {dim})",
            f"{x}.flip({dim})",
            f"torch.nn.functional.pad({x}, "
            f"{[self.pick(0, 1, 2, -1) for _ in range(self.pick(2, 4))]})",
            f"{x}.roll(step + 1, {dim})",
            f"{x}.index_select({dim}, {self.indices(size)[0]})",
            f"{x}.sort(dim={dim}, stable=True)[{self.pick(0, 1)}]",
            f"{x}[{x} > 0]",
        )

    def product(self):
        x, tensor = self.tensor(lambda t: t.dim() > 0 and t.is_floating_point())
        inner = list(tensor.shape[-1:])
        y = self.name(lambda t: t.dtype == tensor.dtype and list(t.shape[:1]) == inner)
        weight = self.fresh([2, *inner], tensor.dtype)
        return self.pick(
            f"{x} @ {y}",
            f"({x}.sign() @ {x}.sign().transpose(-1, {-min(tensor.dim(), 2)})).sign() * 2 + 1",
            f"{x} @ {x}.transpose(-1, {-min(tensor.dim(), 2)})",
            f"torch.nn.functional.linear({x}, {weight}, {self.fresh([2], tensor.dtype)})",
        )

    def convolution(self):
        x, tensor = self.tensor(lambda t: t.dim() > 2 and t.is_floating_point())
        channels = tensor.shape[1] if tensor.dim() > 1 else 1
        groups = self.pick(1, 1, max(channels, 1), math.gcd(channels, 4))
        window = [self.pick(1, 3)] * (tensor.dim() - 2)
        weight = self.fresh(
            [groups * self.pick(1, 2, 16), channels // groups, *window], tensor.dtype
        )
        convolve = f"torch.nn.functional.conv{min(max(tensor.dim() - 2, 1), 3)}d"
        options = f"padding={self.pick(0, 1)}, groups={groups}"
        # Eager's own backends disagree on the sign of a zero, which adding 0 takes away.
        return f"{convolve}({x}.sign(), {weight}.sign(), {options}) + 0"

    def twins(self):
        """Two equal results, which the planner would merge, and a write to one from the other."""
        x, tensor = self.tensor(lambda t: t.dim() > 0)
        twin = self.pick(f"{x}.clone()", f"({x} * 2)", f"{x}.relu()")
        return self.pick(
            f"{twin}[..., 1:].sub_({twin}[..., :-1])",
            f"{twin}.add_({twin}.transpose(0, -1))",
            f"{twin}.copy_({twin}.flip({self.dim(tensor)}))",
        )

    def busy(self):
        return "busy()"

    def write(self):
        x, tensor = self.tensor(lambda t: not t.requires_grad or not t.is_leaf)
        y, scalar = self.operand(tensor), self.scalar()
        return self.pick(
            f"{x}.{self.pick('add_', 'mul_', 'sub_')}({self.pick(y, scalar)})",
            f"{x}.copy_({y}{self.pick('', '', '.clone().cpu()')})",
            f"{x}.fill_({scalar})",
            f"{x}[{self.subscript(tensor)}] {self.pick('=', '+=')} {scalar}",
            f"{x}.{self.pick('zero_', 'neg_', 'relu_')}()",
            f"{x}.addcmul_({y}, {self.operand(tensor)}, value={scalar})",
            f"{x}.masked_fill_({y} > 0, {scalar})",
            f"torch._foreach_add_([{x}, {self.name()}], {scalar})",
        )

    def indexed_write(self):
        x, tensor, dim, size = self.tensor_and_dim()
        indices, count = self.indices(size)
        shape = [count if d == dim % tensor.dim() else n for d, n in enumerate(tensor.shape)]
        source = self.fresh(shape, tensor.dtype)
        return self.pick(
            f"{x}.index_{self.pick('add', 'copy')}_({dim}, {indices}, {source})",
            f"{x}.index_fill_({dim}, {indices}, {self.scalar()})",
            f"{x}.transpose(0, {dim})[{indices}] = {self.scalar()}",
            f"{x}[{x} < 0] = {self.scalar()}",
        )

    def write_out(self):
        x, tensor, dim, _ = self.tensor_and_dim()
        out = self.name(lambda t: t.shape == tensor.shape and not t.requires_grad)
        any_out = self.name(lambda t: t.dtype == tensor.dtype)
        return self.pick(
            f"torch.{self.pick('add', 'mul', 'gt')}({x}, {self.operand(tensor)}, out={out})",
            f"torch.neg({x}, out={any_out})",
            f"torch.sum({x}, {dim}, out={any_out})",
            f"torch.cumsum({x}, {dim}, out={out})",
            f"torch.cat([{x}, {x}], {dim}, out={any_out})",
        )

    def restride(self):
        x, tensor = self.tensor(lambda t: not t.requires_grad)
        y, other = self.tensor(lambda t: t.dtype == tensor.dtype)
        sizes, strides, offset = self.geometry(other)
        return self.pick(
            f"{x}.resize_({self.shape()}).fill_({self.scalar()})",
            f"{x}.resize_({tensor.numel() // 2})",
            f"{x}.set_({y})",
            f"{x}.set_({y}.untyped_storage(), {offset}, {sizes}, {strides})",
            f"{x}.data = {y}",
            f"{x}.{self.pick('transpose_(0, -1)', 'unsqueeze_(0)', 'squeeze_()')}",
        )

    def carry(self):
        """Rebinds a name, as a loop does with its state."""
        x, tensor = self.tensor()
        return f"{x} = {self.name(lambda t: t.shape == tensor.shape)}{self.pick('', ' + 1')}"

    def gradient(self):
        x = self.name(lambda t: t.requires_grad)
        leaf = self.name(lambda t: t.is_leaf and t.requires_grad)
        trained = self.name(lambda t: t.is_leaf and t.grad is not None)
        return self.pick(
            f"{x}.sum().backward(retain_graph={self.pick(True, False)})",
            f"({x} * {x}).sum().backward()",
            f"seen = [g.tolist() for g in torch.autograd.grad(({x} * 2).sum(), {leaf})]",
            f"with torch.no_grad(): {trained}.sub_({trained}.grad.sign(), alpha={self.scalar()})",
            f"{trained}.grad = None",
        )

    def risky_write(self):
        """Its index is computed on the device, and is out of range from some step on."""
        x, tensor, dim, size = self.tensor_and_dim()
        index = f"(torch.ones(1, dtype=torch.int64, device=device) * step + {max(size - 2, 0)})"
        y = self.name(lambda t: t.dtype == tensor.dtype and not t.requires_grad)
        write = f"{y}.add_({x}.detach().index_select({dim}, {index}).sum())"
        return f"try: {write}\nfinally: sync(wait=True)"

    def read(self):
        x = self.name()
        return self.pick(f"seen = {x}.tolist()", f"seen = {x}.sum().item()")

    def barrier(self):
        return self.pick("sync()", "sync(wait=True)")

    def drop(self):
        """Spares the tensors from before the loop, which its next pass needs."""
        temporaries = [name for name in self.tensors if name.startswith("t")]
        return f"del {self.pick(*temporaries)}" if temporaries else "pass"

    def statement(self, new_name):
        values = [self.sliced, self.view, self.pointwise] * 3
        values += [self.strided, self.reduction, self.movement, self.product, self.factory]
        values += [self.convolution, self.twins, self.rows, self.lookup]
        effects = [self.write] * 5 + [self.drop] * 2
        effects += [self.indexed_write, self.write_out, self.restride, self.carry]
        effects += [self.risky_write, self.read, self.barrier, self.busy, self.busy]
        if any(tensor.requires_grad for tensor in self.tensors.values()):
            effects += [self.gradient] * 3
        kind = self.pick(*values, *effects)
        return f"{new_name} = {kind()}" if kind in values else kind()


class VaryingWriter(Writer):
    """Writes the sizes in `names` by their names, so that its lines suit other sizes too."""

    def __init__(self, dice, tensors, names):
        super().__init__(dice, tensors)
        self.names = names

    def shape(self):
        return [self.pick(*self.names, *self.names, 1, 2, 3) for _ in range(self.pick(1, 2, 2, 3))]

    def fresh(self, shape, dtype=None):
        sizes = ", ".join(str(self.names.get(size, size)) for size in shape)
        return f"data([{sizes}], {dtype or self.dtype()}, {self.pick(1, 2, 3, 'step')})"

    def factory(self):
        trained = self.fresh(self.shape(), "torch.float32") + ".requires_grad_()"
        return self.pick(self.fresh(self.shape()), trained)

    def subscript(self, tensor):
        parts = (":", ":", "1:", ":-1", "::2", "-1", "None, :", "step % 2 :")
        return ", ".join(self.pick(*parts) for _ in tensor.shape[: self.pick(1, 2, 4)]) or "..."

    def view(self):
        x, tensor, dim, _ = self.tensor_and_dim()
        return self.pick(
            f"{x}.permute({self.dice.sample(range(tensor.dim()), tensor.dim())})",
            f"{x}.flatten({self.pick(0, -min(tensor.dim(), 2))})",
            f"{x}.unsqueeze({dim})",
            f"{x}.expand({self.pick(2, *self.names.values())}, *{x}.shape)",
            f"{x}.chunk(2, {dim})[-1]",
            f"{x}.detach()",
        )

    def strided(self):
        """Strides and offsets would suit the first sizes alone."""
        return self.pick(self.rows, self.lookup, self.product)()

    def restride(self):
        return self.write()
