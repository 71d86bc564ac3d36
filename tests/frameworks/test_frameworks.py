"""Small runs of the real packages. They keep global state, so each script gets a process."""

from pathlib import Path

import pytest
from helpers import run_python


@pytest.mark.parametrize(
    ("script", "environment"),
    [
        ("run_lightning.py", {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": "2"}),
        ("run_trainer.py", {"HF_HUB_OFFLINE": "1"}),
        ("run_device_map.py", {"HF_HUB_OFFLINE": "1", "PJRT_DEVICE": "", "CPU_NUM_DEVICES": "2"}),
    ],
    ids=["lightning", "trainer", "device_map"],
)
def test_framework(script, environment, tmp_path):
    path = Path(__file__).with_name(script)
    run_python(
        f"import runpy; runpy.run_path({str(path)!r})['main']({str(tmp_path)!r})", **environment
    )
