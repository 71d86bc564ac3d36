"""Under `autocast("xla")`, other packages' ops follow the rules that they have for the CPU."""

import pytest
import torch
from helpers import assert_alike, assert_same_as_cpu, executions

AUTOCAST_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


def cast(dtype, x):
    """As `at::autocast::cached_cast`, it leaves what is not on the CPU alone."""
    return x.to(dtype) if x.is_cpu and x.is_floating_point() and x.dtype != torch.float64 else x


def alike(*tensors):
    if len({x.dtype for x in tensors}) > 1:
        raise RuntimeError("The dtypes differ.")
    return tensors


@pytest.fixture(scope="module")
def ops():
    """They are registered long after the import, and as torchvision's are."""
    with torch.library._scoped_library("vision", "FRAGMENT") as library:
        ops = torch.ops.vision

        def define(schema, kernel, key, rule=None):
            name = library.define(schema)
            library.impl(name, kernel, key)

            def cast_and_call(*args, **kwargs):
                with torch._C._ExcludeDispatchKeyGuard(AUTOCAST_CPU):
                    return rule(*args, **kwargs)

            if rule:
                library.impl(name, cast_and_call, "AutocastCPU")

        def suppress(boxes, scores, threshold):
            return (torch.mul(*alike(boxes[:, 0], scores)) > threshold).nonzero()[:, 0]

        def align(x, regions, *, dtype=None):
            product = torch.mul(*alike(x, *regions))
            return product, product.sum(dtype=dtype) + torch.ones((), device=x.device)

        def align_in_float32(x, regions, *, dtype=None):
            wide = [cast(torch.float32, region) for region in regions]
            product, total = ops.align(cast(torch.float32, x), wide, dtype=dtype)
            return product.to(x.device, x.dtype), total

        define(
            "suppress(Tensor boxes, Tensor scores, float threshold) -> Tensor",
            suppress,
            "CPU",
            lambda b, s, t: ops.suppress(cast(torch.float32, b), cast(torch.float32, s), t),
        )
        define(
            "align(Tensor x, Tensor[] regions, *, ScalarType? dtype=None) -> (Tensor, Tensor)",
            align,
            "CompositeImplicitAutograd",
            align_in_float32,
        )
        define(
            "narrow(Tensor x) -> Tensor",
            torch.clone,
            "CompositeImplicitAutograd",
            lambda x: ops.narrow(cast(torch.get_autocast_dtype("cpu"), x)),
        )
        define("product(Tensor x) -> Tensor", lambda x: x @ x, "CompositeImplicitAutograd")
        yield ops


def under_autocast(function, dtype=torch.bfloat16):
    def run(x, *rest):
        with torch.autocast(x.device.type, dtype=dtype):
            return function(x, *rest)

    return run


def test_mixed_dtypes_are_cast(ops, plan, device):
    boxes, scores = torch.randn(9, 4).bfloat16(), torch.rand(9)
    assert_same_as_cpu(under_autocast(lambda b, s: ops.suppress(b, s, 0.1)), boxes, scores)
    with pytest.raises(RuntimeError, match="dtypes differ"):
        ops.suppress(boxes.to(device), scores.to(device), 0.1)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_results_are_cast_back_and_gradients_flow(ops, plan, mode):
    x, region = torch.randn(3, 4).bfloat16().requires_grad_(), torch.randn(3, 4).requires_grad_()
    align = mode()(under_autocast(lambda x, r: ops.align(x.t(), [r.t()], dtype=torch.float64)))
    assert_same_as_cpu(align, x, region, compare=assert_alike)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_dtype_is_that_of_the_devices_autocast(ops, dtype, device):
    x = torch.ones(2, 2, device=device)
    results = under_autocast(lambda x: (ops.narrow(x), ops.product(x)), dtype)(x)
    assert [(y.dtype, y.device) for y in results] == [(dtype, device)] * 2 and executions() == 0
    assert torch.get_autocast_dtype("cpu") == torch.bfloat16 and not torch.is_autocast_enabled(
        "cpu"
    )


def test_an_error_passes_through(ops, device):
    x = torch.ones(2, device=device)
    with pytest.raises(RuntimeError, match="dtypes differ"):
        under_autocast(lambda x: ops.align(x, [x.double()]))(x)
    assert not torch.is_autocast_enabled("cpu") and ops.narrow(x).dtype == torch.float32


@pytest.mark.parametrize("backend", ["openxla", "inductor"])
def test_rules_apply_in_compiled_code(ops, backend, device):
    align = under_autocast(lambda x, region: ops.align(x, [region]))
    compiled = torch.compile(align, backend=backend, fullgraph=True)
    x, region = torch.randn(4).bfloat16(), torch.randn(4).requires_grad_()
    assert_same_as_cpu(lambda x, r: (compiled if x.is_xla else align)(x, r), x, region)


def test_a_rule_from_register_autocast_and_one_for_the_device_itself(device):
    @torch.library.custom_op("rules::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_autograd(lambda _, gradient: gradient * 2)
    x = torch.ones(2, requires_grad=True)
    assert under_autocast(double)(x.to(device)).dtype == torch.float32
    double.register_autocast("cpu", torch.float16)
    assert_same_as_cpu(under_autocast(double), x)
    torch.library.register_autocast("rules::double", "xla", torch.float64)
    assert under_autocast(double)(x.to(device)).dtype == torch.float64
