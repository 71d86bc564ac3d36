"""XLA's loop and branch, as PyTorch's."""

from collections.abc import Callable

from torch import Tensor
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.while_loop import while_loop_op

from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.shapes import Value, nested, tuple_of
from torch_xla._internal.control.bodies import copies


def conditional(
    predicate: Tensor,
    true_operand: Value,
    false_operand: Value,
    true_computation: Computation,
    false_computation: Computation,
) -> Value:
    computations = true_computation, false_computation
    operands = tuple_of([each.parameters[0] for each in computations])

    def branch(index: int) -> Callable[..., tuple[Tensor, ...]]:
        return lambda *arrays: copies(computations[index].run(nested(arrays, operands)[index]))

    results = cond_op(predicate, branch(0), branch(1), copies((true_operand, false_operand)))
    return nested(results, true_computation.result)


def while_loop(
    state: Value, condition_computation: Computation, body_computation: Computation
) -> Value:
    shape = body_computation.result

    def goes_on(*arrays: Tensor) -> Tensor:
        return copies(condition_computation.run(nested(arrays, shape)))[0]

    def advance(*arrays: Tensor) -> tuple[Tensor, ...]:
        return copies(body_computation.run(nested(arrays, shape)))

    first: Value = copies(state)
    return nested(while_loop_op(goes_on, advance, first, ()), shape)
