"""The real CUDA plugin's profiler, which without a GPU has only the host's events."""

from profiles import read

from h100.dry_runs import QUICKLY, dry_run

SCRIPT = """
    import os
    from unittest import mock
    import torch_xla.debug.profiler as xp
    from torch_xla._internal.profiling.capture import Capture

    x = torch.ones(4).to("xla")
    with mock.patch.dict(os.environ, LAZULI_DRY_RUN="0"):  # A dry run leaves that profiler alone.
        taken = Capture(device_level=0)
    with xp.StepTrace("train"):
        y = x.exp()
    taken.stop()
    print("Profile:", taken.xspace().hex(), taken.notes)
"""


def test_xlas_own_events_lie_inside_the_compile_that_caused_them(tmp_path):
    output = dry_run(tmp_path, SCRIPT, XLA_FLAGS=QUICKLY)["output"]
    space, notes = output.partition("Profile:")[2].split()[:2]
    (path := tmp_path / "host.xplane.pb").write_bytes(bytes.fromhex(space))
    spans, _ = read(path)
    (ours,) = (span for span in spans if span["name"] == "compile")
    passes = [span for span in spans if span["name"] == "algsimp" and "lazuli" in span["row"]]
    assert notes == "[]" and passes
    assert all(ours["ts"] < span["ts"] < ours["ts"] + ours["dur"] for span in passes)
