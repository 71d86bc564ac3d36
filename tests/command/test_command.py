"""The `lazuli` command."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pasted.logs import OLD_LOG

from torch_lazuli.command import main


def lazuli(*arguments, python=(), input=None, **environment):
    return subprocess.run(
        [sys.executable, *python, "-m", "torch_lazuli", *map(str, arguments)],
        env={**os.environ, **environment},
        input=input,
        capture_output=True,
        timeout=300,
    )


def test_explain_reads_standard_input_without_torch():
    log = OLD_LOG.replace("gan/", "caf\xe9/").encode("utf-16")
    process = lazuli("explain", "-", python=["-Ximporttime"], input=log, PYTHONIOENCODING="ascii")
    assert process.returncode == 0
    assert rb"caf\xe9/loop.py:31" in process.stdout
    imported = {line.split("|")[-1].strip() for line in process.stderr.decode().splitlines()}
    assert "torch_lazuli.pasted" in imported
    assert not imported & {"torch", "torch_xla", "numpy"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.txt").write_text(OLD_LOG)
    return tmp_path


def test_explain_writes_json_and_a_page(folder, capsys):
    assert main(["explain", "log.txt", "--json", "--html", "page.html"]) == 0
    printed = capsys.readouterr().out
    assert json.loads(printed)["findings"][0]["cause"] == "host"
    assert "gan/loop.py:31" in Path("page.html").read_text()
    assert main(["explain", "--json", "-o", "out.json", "log.txt"]) == 0
    assert (capsys.readouterr().out, Path("out.json").read_text()) == ("", printed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "no\x1b[2J.txt"], r"Cannot read no\x1b[2J.txt: No such file"),
        (["explain", "."], "Is a directory"),
        (["explain", "prose.txt"], "No report was found in prose.txt"),
        (["explain", "log.gz"], "compressed"),
        (["explain", "huge.txt"], "over the limit of 100 MB"),
        (["explain", "/dev/zero"], "over the limit of 100 MB"),
        (["explain", "log.txt", "--html", "log.txt"], "uses that file already"),
        (["explain", "log.txt", "--html", "missing/page.html"], "there is no folder"),
        (["explain", "log.txt", "-o", "/dev/full"], "No space left"),
    ],
)
def test_a_refusal_names_its_cause(folder, arguments, message, capsys):
    Path("prose.txt").write_text("It is slow.")
    Path("log.gz").write_bytes(gzip.compress(OLD_LOG.encode()))
    with open("huge.txt", "wb") as file:
        file.truncate(100_000_001)
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert Path("log.txt").read_text() == OLD_LOG


def test_doctor_tests_a_step():
    process = lazuli("doctor", "--json", LAZULI_COMPILE="wait", MY_TOKEN="secret")
    checkup = json.loads(process.stdout)
    assert (process.returncode, checkup["problems"]) == (0, [])
    assert checkup["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert "xla_cpu_pjrt" in checkup["plugins"]
    assert checkup["devices"]["xla:0"].startswith("CPU:0")
    assert checkup["self_test"].startswith("passed")
    assert checkup["environment"]["LAZULI_COMPILE"] == "wait"
    assert b"secret" not in process.stdout


def test_doctor_names_a_missing_plugin(monkeypatch, capsys):
    monkeypatch.setenv("PJRT_LIBRARY_PATH", "/missing.so")
    assert main(["doctor"]) == 1
    text = capsys.readouterr().out
    assert "failed while starting the device" in text
    assert "Problem: RuntimeError: PJRT_LIBRARY_PATH=/missing.so is not a file" in text


def test_doctor_survives_a_crash_and_finds_a_rival(tmp_path, monkeypatch, capsys):
    (tmp_path / "torch.py").write_text("import os; os.kill(os.getpid(), 9)")
    (tmp_path / "torch_xla-2.8.0.dist-info").mkdir()
    (tmp_path / "torch_xla-2.8.0.dist-info/METADATA").write_text("Name: torch_xla\nVersion: 2.8.0")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["doctor"]) == 1
    text = capsys.readouterr().out
    assert "The self-test crashed: Killed" in text
    assert "PyTorch/XLA 2.8.0 is installed too" in text


SCRIPT = "import sys; print('arguments:', sys.argv[1:]); sys.exit(3)"


@pytest.mark.parametrize("target", [["script.py"], ["-m", "script"]])
def test_run_keeps_the_scripts_output_out_of_the_json(folder, target, capfd):
    Path("script.py").write_text(SCRIPT)
    assert main(["run", "--json", "--html", "page.html", *target, "--json", "-h", "a b"]) == 3
    output, errors = capfd.readouterr()
    assert json.loads(output)["subject"] == target[-1]
    assert "arguments: ['--json', '-h', 'a b']" in errors
    assert Path("page.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "no such file"),
        (["--html", "missing/page.html", "script.py"], "there is no folder"),
        (["--html", "script.py", "log.txt"], "--html takes the name of the page"),
    ],
)
def test_run_refuses_before_it_starts(folder, arguments, message, capfd):
    Path("script.py").write_text(SCRIPT)
    assert main(["run", *arguments]) == 1
    output, errors = capfd.readouterr()
    assert (output, Path("script.py").read_text()) == ("", SCRIPT)
    assert message in errors
