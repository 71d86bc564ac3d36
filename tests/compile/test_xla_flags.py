"""`XLA_FLAGS` reaches the compiler, and a mistake in it is an exception rather than an abort."""

from helpers import run_python


def test_bad_flags_raise_and_corrected_ones_take_effect(tmp_path):
    dump = tmp_path / "with space"
    code = f"""
import os, pytest, torch, torch_xla

for flags, message in [
    ("--xla_no_such_flag=2", "No such compile option"),
    ("--xla_no_such_flag=1", "Unknown flag"),
    ("--xla_dump_to='open", "closing quotation"),
    ("--xla_cpu_prefer_vector_width=wide", "not a valid int32"),
    ("fast", "--name=value"),
]:
    os.environ["XLA_FLAGS"] = flags
    with pytest.raises(RuntimeError, match=f"XLA_FLAGS.*{{message}}"):
        torch.ones(2, device="xla")

os.environ["XLA_FLAGS"] = "--xla_dump_hlo_as_text=1 --xla_dump_to='{dump}'"
assert torch.ones(2).to("xla").cos().sum().item() == pytest.approx(1.0806046)
"""
    run_python(code, LAZULI_PLAN="xla")
    assert any("cosine" in path.read_text() for path in dump.glob("*before_optimizations.txt"))
