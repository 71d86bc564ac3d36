"""The examples, and the Python blocks of the documentation, run as they are written."""

import gzip
import re
import runpy
import struct
import sys
from pathlib import Path

import pytest
import torch
from helpers import run_python, using_plan

import torch_xla
import torch_xla.debug.metrics as met

ROOT = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p for p in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if "```python" in p.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation(page, tmp_path, monkeypatch):
    """The blocks of a page run in order, and share their variables."""
    monkeypatch.chdir(tmp_path)
    text, script = page.read_text(), ""
    for block in PYTHON_BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(1))
        script += "\n" * (line - script.count("\n")) + block[1]
    if page.name == "devices.md":
        run_python(script, CPU_NUM_DEVICES="2")
    elif page.name in ("any-device.md", "frameworks.md") or re.search(
        "use_spmd|register_plugin", script
    ):
        run_python(script)  # These leave global state behind.
    else:
        exec(compile(script, page, "exec"), {"__name__": "__main__"})
        torch_xla.sync(wait=True)


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *args):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        with using_plan("auto"):
            met.clear_all()
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_classic_loop(run):
    output = run("classic_loop.py")
    assert output.count("| Training") == 4
    assert output.endswith("y = 3.0 x + 2.0\n")


@pytest.mark.parametrize(("name", "what"), [("generate.py", "tokens"), ("lora.py", "losses")])
def test_smollm2_gives_the_cpus_answers(run, name, what):
    assert run(name).endswith(f"The {what} are the same.\n")
    assert met.counter_value("KernelsExecuted") > 0


def test_the_demo_learns_and_compares_the_plans(run):
    output = run("mnist.py", "--steps", 300)
    assert re.findall(r"(.+?) +[\d.]+ ms per step", output) == [
        "Eager PyTorch",
        "Lazuli, default plan",
        "Lazuli, all in XLA",
    ]
    assert re.search(r"ran [1-9]\d* of Lazuli's kernels, [1-9]\d* loops", output)
    assert float(re.search(r"Test accuracy: (.+)%\n$", output)[1]) >= 95


def idx(values):
    header = struct.pack(f">4B{values.dim()}I", 0, 0, 8, values.dim(), *values.shape)
    return header + values.to(torch.uint8).numpy().tobytes()


IMAGES, LABELS = idx(torch.arange(6 * 28 * 28).reshape(6, 28, 28)), idx(torch.arange(6))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(IMAGES)
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(LABELS))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(torch.zeros(2, 28, 28)))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(idx(torch.arange(2)))  # Already unpacked.
    return tmp_path


def test_the_demo_reads_idx_files(run, folder):
    assert run("mnist.py", folder, "--steps", 2).startswith("6 digits to train on, 2 others")
    train, _ = sys.modules["digits"].from_folder(folder)
    assert train.labels.tolist() == [0, 1, 2, 3, 4, 5]
    assert train.images[1, 0, 2, 3] == (28 * 28 + 2 * 28 + 3) % 256


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("images", None, "has no file train-images-idx3-ubyte"),
        ("images", b"", "not an IDX file"),
        ("images", b"<html>404 Not Found</html>", "not an IDX file"),
        ("images", LABELS, "not an IDX file of bytes with 3 dim"),
        ("images", IMAGES[:-1], "4703 bytes of data, but its header says 4704"),
        ("images", gzip.compress(IMAGES)[:-20], "Cannot read"),
        ("images", idx(torch.zeros(0, 28, 28)), "holds no digits"),
        ("images", idx(torch.zeros(6, 32, 32)), "32 x 32, not 28 x 28"),
        ("labels", idx(torch.arange(5)), "6 images, but .* 5 labels"),
        ("labels", idx(torch.arange(5, 11)), "the label 10"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_demo_names_a_bad_file(run, folder, kind, content, message):
    (path,) = folder.glob(f"train-{kind}*")
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        run("mnist.py", folder)
