"""An op's cost grows with its operands, and not with their square.

Each case has so many that the square would take minutes, and outlast the process's limit.
"""

import pytest
from helpers import run_python

CASES = {
    "stack": "assert torch.stack(parts).sum().item() == total",
    "cat": "assert torch.cat([x[None] for x in parts]).sum().item() == total",
    "views of one tensor": "assert torch.stack(whole.unbind()).sum().item() == total",
    "a refusal": "pytest.raises(RuntimeError, torch.stack, [*parts, whole])",
    "a gradient": """
        torch.stack(whole.requires_grad_().unbind()[::-1]).square().sum().backward()
        assert whole.grad.sum().item() == 2 * total""",
    "a fused optimizer": """
        ones = [torch.ones((), dtype=torch.float64).to("xla")] * n
        options = dict(weight_decay=0, momentum=0, lr=1, dampening=0, nesterov=False)
        torch._fused_sgd_(parts, ones, [], **options, maximize=False, is_first_step=False)
        assert parts[-1].item() == n - 2""",
    "many results": "assert torch.split_with_sizes_copy(whole, [1] * n)[-1].item() == n - 1",
}


@pytest.mark.parametrize("compile", ["background", "wait"])
@pytest.mark.parametrize("name", CASES)
def test_a_hundred_thousand_operands(name, compile):
    run_python(
        f"""
        import pytest, resource, torch, torch_xla
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        n = 100_000
        total, whole = n * (n - 1) // 2, torch.arange(n, dtype=torch.float64)
        parts, whole = [x.to("xla") for x in whole.unbind()], whole.to("xla")
        {CASES[name]}
        """,
        LAZULI_COMPILE=compile,
    )
