"""The persistent compile cache serves later processes, and its troubles never cost a run."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from helpers import run_python

GRAPHS = 6
CAPACITY = 1 << 30


def run(folder, *, readonly=False, prelude="", **env):
    """Computes `GRAPHS` different graphs in a new process, and reports how that went."""
    code = f"""
import json, warnings, torch, torch_xla.debug.metrics as met, torch_xla.runtime as xr
{prelude}
xr.initialize_cache({str(folder)!r}, readonly={readonly})
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for size in range(2, 2 + {GRAPHS}):
        x = torch.arange(float(size))
        assert (x.to("xla") * 2).tolist() == (x * 2).tolist()
print(json.dumps(dict(
    compiles=(met.metric_data("CompileTime") or [0])[0],
    hits=met.counter_value("PersistentCacheHit") or 0,
    misses=met.counter_value("PersistentCacheMiss") or 0,
    warnings=[str(warning.message) for warning in caught],
)))
"""
    return SimpleNamespace(**json.loads(run_python(code, LAZULI_PLAN="xla", **env).stdout))


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes made at the same time, under a permissive umask."""
    folder = tmp_path_factory.mktemp("filled") / "new" / "cache"
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run, folder, prelude="import os; os.umask(0)") for _ in range(2)]
    for report in (future.result() for future in runs):
        assert report.compiles == report.misses == GRAPHS - report.hits
        assert report.warnings == []
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def test_entries_are_private(filled):
    assert [stat.S_IMODE(path.stat().st_mode) for path in filled.iterdir()] == [0o600] * GRAPHS
    assert stat.S_IMODE(filled.stat().st_mode) == 0o700


def test_a_read_only_cache_serves_what_it_has_and_is_left_alone(cache):
    next(cache.iterdir()).unlink()
    before = contents(cache)
    report = run(cache, readonly=True)
    assert (report.hits, report.compiles, report.warnings) == (GRAPHS - 1, 1, [])
    assert contents(cache) == before


def test_bad_entries_are_replaced_and_then_nothing_compiles(cache):
    truncated, flipped, emptied, misnamed, writable, intact = cache.iterdir()
    truncated.write_bytes(truncated.read_bytes()[:-1])
    data = bytearray(flipped.read_bytes())
    data[len(data) // 2] ^= 1
    flipped.write_bytes(data)
    emptied.write_bytes(b"")
    misnamed.write_bytes(intact.read_bytes())
    writable.chmod(0o666)

    report = run(cache)
    assert (report.hits, report.compiles) == (1, 5)
    assert sum("is damaged" in warning for warning in report.warnings) == 4
    assert sum("other users can write" in warning for warning in report.warnings) == 1
    report = run(cache)
    assert (report.hits, report.compiles, report.warnings) == (GRAPHS, 0, [])


def test_other_flags_get_other_entries_and_the_oldest_make_room(cache):
    stale, unrelated = cache / "stale.lazuli", cache / "notes.txt"
    for path in (stale, unrelated):
        path.touch()
        os.truncate(path, CAPACITY)  # Sparse, so it takes no space.
        os.utime(path, (0, 0))
    report = run(cache, XLA_FLAGS="--xla_cpu_prefer_vector_width=128")
    assert (report.hits, report.compiles, report.warnings) == (0, GRAPHS, [])
    assert len(list(cache.glob("*.lazuli"))) == 2 * GRAPHS
    assert unrelated.exists() and not stale.exists()


def test_a_folder_that_others_can_write_is_not_used(cache):
    cache.chmod(0o777)
    before = contents(cache)
    report = run(cache)
    (warning,) = report.warnings
    assert "other users can write" in warning
    assert report.hits == 0 and contents(cache) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_entry_of_another_user_is_not_loaded(cache):
    os.chown(next(cache.iterdir()), 12345, -1)
    report = run(cache)
    (warning,) = report.warnings
    assert "belongs to another user" in warning
    assert report.compiles == 1


def test_a_full_disk_costs_one_warning_and_leaves_no_partial_entry(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    report = run(tmp_path, prelude=limit, PYTHONDONTWRITEBYTECODE="1")
    (warning,) = report.warnings
    assert "cannot write" in warning
    assert report.compiles == GRAPHS and contents(tmp_path) == {}


def test_a_path_that_cannot_be_a_folder_costs_warnings(tmp_path):
    (tmp_path / "file").touch()
    report = run(tmp_path / "file" / "cache")
    assert report.warnings and all("Not a directory" in warning for warning in report.warnings)
    assert report.compiles == GRAPHS
