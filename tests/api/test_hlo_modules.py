"""Computations to and from HLO, and the placeholders that they are traced with."""

import importlib.util
import re

import pytest
import torch
from helpers import assert_close, run_python

import torch_xla
import torch_xla.core.xla_builder as xb
import torch_xla.core.xla_model as xm
import torch_xla.core.xla_op_registry as xor
from torch_xla.core.xla_builder import Op, Type

X = torch.tensor([[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]])


def lowered(*results):
    context = torch_xla._XLAC.lowering.LoweringContext("traced")
    context.build(results)
    return context, xb.computation_from_module_proto("traced", context.hlo())


def test_the_hlo_of_a_built_computation():
    def function(a, unused, start):
        table = Op.constant(a.builder(), torch.tensor([2.0, 4.0, 8.0])).broadcast([2])
        mask = Op.constant(a.builder(), X > 0)
        a = Op.mkwhile([a, start], lambda _, i: i < i.ones_like(), lambda a, i: [a.sin(), i / i])
        return mask.select(a.get_tuple_element(0), table).dynamic_slice([start, start], [1, 2])

    shapes = [xb.tensor_shape(X), xb.mkshape(Type.BF16, [5]), xb.mkshape(Type.S32, [])]
    text = xb.get_computation_hlo(xb.create_computation("my_op", function, shapes))
    assert text.startswith("HloModule my_op,")
    assert re.search(r"ENTRY .*: f32\[2,3\], .*: bf16\[5\], .*: s32\[\]\) -> f32\[1,2\]", text)
    assert " while(" in text and " sine(" in text
    assert re.search(r"constant\([{ ]*2, 4, 8", text)


def test_hlo_has_no_dynamic_dimension():
    shapes = [xb.tensor_shape(X), xb.mkshape(Type.S32, [])]
    cut = xb.create_computation("cut", lambda a, size: a.set_dimension_size(size, 0), shapes)
    dynamic = xb.create_computation("cut", Op.sin, [xb.mkshape(Type.F32, [4], [True])])
    for computation in (cut, dynamic):
        with pytest.raises(NotImplementedError, match="cut cannot be written as HLO"):
            xb.get_computation_hlo(computation)


def test_a_layer_is_traced_on_a_placeholder_and_run_in_a_loop(device, plan):
    layer = torch.nn.Linear(3, 3)
    want = layer(layer(X).tanh()).tanh()
    layer.to(device)
    placeholder = xb.create_placeholder_tensor((2, 3), torch.float32)
    result = layer(placeholder).tanh()
    context, traced = lowered(result)
    assert " tanh(" in xb.get_computation_hlo(traced)
    arguments = context.device_parameter_id_tensor_mapping()
    assert context.tensor_parameter_id(result) == context.tensor_parameter_id(X) == -1
    assert_close(arguments[context.tensor_parameter_id(layer.weight)], layer.weight.cpu())
    place = context.tensor_parameter_id(placeholder)
    arguments[place] = X.to(device)

    def advance(count, *ops):
        output = Op.call(traced, ops).get_tuple_element(0)
        return count + count.ones_like(), *ops[:place], output, *ops[place + 1 :]

    def twice(*ops):
        first = [Op.zero(ops[0].builder()), *ops]
        return Op.mkwhile(first, lambda count, *_: count < count.scalar_like(2), advance)

    assert_close(xor.register("twice", twice)(*arguments.values())[1 + place], want.detach())


def test_only_reading_a_placeholder_raises(device, plan):
    x, overwritten = X.to(device), X.to(device)
    placeholder = xb.create_placeholder_tensor((2, 3), torch.float32)
    assert (placeholder.device, placeholder.shape) == (device, X.shape)
    derived = (placeholder.sin() + x).t()
    assert "(%arg0: tensor<2x3xf32>, %arg1: tensor<2x3xf32>)" in xm.get_stablehlo([derived])
    overwritten += placeholder
    x += 1
    torch_xla.sync(wait=True)
    for each in (placeholder, derived, overwritten, derived * 2):
        with pytest.raises(RuntimeError, match="it is a placeholder, or comes from one"):
            each.cpu()
    assert_close([x, placeholder.copy_(x)], [X + 1, X + 1])


def test_a_module_of_scalars_reduces():
    a, b = (xb.create_placeholder_tensor((), torch.float32) for _ in range(2))
    _, larger = lowered(a.abs().maximum(b.abs()))

    def largest(x):
        combine = lambda *pair: Op.call(larger, pair).get_tuple_element(0)  # noqa: E731
        return x.reduce(Op.zero(x.builder()), combine, [1])

    assert_close(xor.register("largest", largest)(X.to("xla")), X.abs().amax(1))


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
def test_a_module_from_jax(device, tmp_path):
    code = f"""
        import jax, jax.numpy as jnp

        def function(x, z):
            return jax.lax.cummax(x, 1).T, jnp.fft.fft(z), x > 0, x[:0]

        lowered = jax.jit(function).lower(jnp.ones((2, 3)), jnp.ones(2, "complex64"))
        proto = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
        open({str(tmp_path / "module")!r}, "wb").write(proto)
    """
    run_python(code, JAX_PLATFORMS="cpu")
    computation = xb.computation_from_module_proto("jax", (tmp_path / "module").read_bytes())
    assert " fft(" in xb.get_computation_hlo(computation)
    run, z = xb.xla_computation_as_func(computation), torch.tensor([1 + 2j, 3 - 1j])
    got = run([X.t().contiguous().to(device).t(), z.conj_physical().to(device).conj()])
    assert_close(got, [X.cummax(1)[0].t(), torch.fft.fft(z), X > 0, X[:0]])
    with pytest.raises(RuntimeError, match=r"jax takes \(f32\[2, 3\], c64\[2\]\)"):
        run([X.to(device)])


def test_what_is_no_module_is_refused(device):
    proto = torch_xla._XLAC._get_xla_tensors_hlo_proto([X.to(device).sin()])
    with pytest.raises(TypeError, match="serialized HloModuleProto, not str"):
        xb.computation_from_module_proto("text", "HloModule text")
    for damaged in (b"", b"HloModule text", proto[:-20]):
        with pytest.raises(ValueError, match="bad cannot be used as an HloModuleProto"):
            xb.computation_from_module_proto("bad", damaged)
    unknown = xb.computation_from_module_proto("bad", proto.replace(b"sine", b"sane"))
    with pytest.raises(RuntimeError, match="sane"):
        xb.xla_computation_as_func(unknown)([X.to(device)])
    with pytest.raises(RuntimeError, match="sane"):
        xb.get_computation_hlo(unknown)
