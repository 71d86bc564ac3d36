"""The generated table of lowered ops."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_is_current_and_core_aten_is_covered():
    command = [sys.executable, ROOT / "tools/lowered_ops.py"]
    fresh = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"\(([\d.]+)%\)", fresh)[1]) >= 95
    page = (ROOT / "docs/lowered-ops.md").read_text()
    if re.search(r"PyTorch [\d.]+", fresh)[0] in page:  # Each release has its own Core ATen set.
        assert page == fresh, "Run: python tools/lowered_ops.py > docs/lowered-ops.md"
