"""Compiled code is dropped before it uses up the memory mappings that a process may have."""

from pathlib import Path

import pytest
from helpers import run_python

LIMIT = int(Path("/proc/sys/vm/max_map_count").read_text())


@pytest.mark.skipif(LIMIT > 300_000, reason="The limit is too high to approach in a test.")
def test_old_programs_make_room_for_new_ones():
    program = f"""
    import mmap, torch, torch_xla

    def mappings_after(sizes):
        for size in sizes:
            assert (torch.ones(size).to("xla") * 2).tolist() == [2] * size
        with open("/proc/self/maps") as maps:
            return len(maps.readlines())

    ballast = [mmap.mmap(-1, 1) for _ in range({LIMIT} * 3 // 4)]
    before = mappings_after(range(2, 22))
    assert mappings_after(range(22, 62)) < before + 40
    """
    run_python(program, LAZULI_PLAN="xla")
