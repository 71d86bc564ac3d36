"""The `lazuli` command."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from torch_lazuli import doctor, pasted, render, targets
from torch_lazuli.diagnosis import Diagnosis
from torch_lazuli.wording import printable

_MOST_DEVICES = 64  # As in csrc/support/limits.h.


class _CommandError(Exception):
    """The command cannot do what it was asked. The message says why."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        status: int = options.action(options)
        sys.stdout.flush()
    except (_CommandError, pasted.UnreadableError, targets.UnknownTargetError) as error:
        print(f"lazuli: {printable(str(error))}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="lazuli", description="Says why a run on XLA is slow, and what to change."
    )
    parser.add_argument("--version", action="version", version=f"Lazuli {doctor.lazuli_version()}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    texts = _Parser(add_help=False)
    texts.add_argument("--json", action="store_true", help="give JSON in place of text")
    texts.add_argument("-o", "--output", metavar="FILE", help="write the text or JSON to a file")
    outputs = _Parser(add_help=False, parents=[texts])
    outputs.add_argument("--html", metavar="PAGE", help="also write one self-contained web page")
    scripts = _Parser(add_help=False)
    scripts.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    scripts.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    run = commands.add_parser(
        "run",
        parents=[outputs, scripts],
        help="run a script, and diagnose it",
        usage="%(prog)s [-h] [--json] [--html PAGE] [-o FILE] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a script as Python would, and diagnoses it when it ends. All that "
        "follows the script's name is passed to the script.",
        allow_abbrev=False,
    )
    run.set_defaults(action=_run, parser=run)

    build = commands.add_parser(
        "compile",
        parents=[texts, scripts],
        help="compile a script for a GPU, without one",
        usage="%(prog)s [-h] [--target GPU] [--devices N] [--hosts N] [--steps N] [--json] "
        "[-o FILE] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Goes through a script's first steps without computing or saving anything, and "
        "reports the kernels, library calls and memory of each program.",
        allow_abbrev=False,
    )
    names = ", ".join(targets.NAMES)
    build.add_argument(
        "--target", default="h100", metavar="GPU", help=f"{names} or a file; default: h100"
    )
    build.add_argument(
        "--devices", type=_count, default=1, metavar="N", help="in a host, for SPMD; default: 1"
    )
    build.add_argument(
        "--hosts", type=_count, default=1, metavar="N", help="with so many each; default: 1"
    )
    build.add_argument(
        "--steps", type=_count, default=3, metavar="N", help="of the optimizer; default: 3"
    )
    build.set_defaults(action=_compile, parser=build, html=None)

    explain = commands.add_parser(
        "explain",
        parents=[outputs],
        help="diagnose a metrics report or a debug log",
        description="Diagnoses the metrics reports and PT_XLA_DEBUG output in any text, from "
        "PyTorch/XLA or from Lazuli.",
    )
    explain.add_argument("file", metavar="FILE", help="the log, or - for standard input")
    explain.set_defaults(action=_explain)

    check = commands.add_parser(
        "doctor",
        help="check the installation",
        description="Lists versions, plugins and devices, and tests one training step.",
    )
    check.add_argument("--json", action="store_true", help="give JSON in place of text")
    check.set_defaults(action=_doctor)
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def _run(options: argparse.Namespace) -> int:
    from torch_lazuli.live import runner

    with _running(options) as (script, *arguments):
        diagnosis, status = runner.run(script, arguments, options.is_module)
    _write(diagnosis, options)
    return status


def _compile(options: argparse.Namespace) -> int:
    from torch_lazuli.compiled import report, runner

    target = targets.find(options.target)
    if options.devices * options.hosts > _MOST_DEVICES:
        raise _CommandError(
            f"A dry run has at most {_MOST_DEVICES} devices, in all hosts together."
        )
    with _running(options) as command:
        try:
            record, status = runner.run(
                command, options.is_module, target, options.devices, options.hosts, options.steps
            )
        except runner.NoCompilerError as error:
            raise _CommandError(str(error)) from None
    result = report.Report(command[0], target, options.devices, options.hosts, record)
    _deliver(result.as_json() if options.json else result.as_text(), options)
    return status


@contextlib.contextmanager
def _running(options: argparse.Namespace) -> Iterator[list[str]]:
    """Gives the script and its arguments, and keeps its output apart from the command's."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        options.parser.error("name a script, or a module after -m")
    if not options.is_module and not os.path.exists(command[0]):
        raise _CommandError(f"Cannot run {command[0]}: there is no such file.")
    _check_outputs(options, source=command[0])
    prints_json = options.json and not options.output
    with _stdout_to_stderr() if prints_json else contextlib.nullcontext():
        yield command
    if not options.json and not options.output:
        print()


def _explain(options: argparse.Namespace) -> int:
    _check_outputs(options, source=options.file)
    subject = "standard input" if options.file == "-" else options.file
    _write(pasted.explain(pasted.read_text(options.file, subject), subject), options)
    return 0


def _doctor(options: argparse.Namespace) -> int:
    checkup = doctor.examine()
    print(checkup.as_json() if options.json else checkup.as_text())
    return 1 if checkup.problems else 0


def _check_outputs(options: argparse.Namespace, source: str) -> None:
    """Fails before a long run, and not after it."""
    paths = [Path(name).resolve() for name in (options.html, options.output) if name]
    for path in paths:
        if path == Path(source).resolve() or paths.count(path) > 1:
            raise _CommandError(f"Cannot write {path}: the command uses that file already.")
        if os.path.isdir(path):
            raise _CommandError(f"Cannot write {path}: it is a folder.")
        if not os.path.isdir(path.parent):
            raise _CommandError(f"Cannot write {path}: there is no folder {path.parent}.")
    if options.html and options.html.endswith(".py"):
        raise _CommandError(f"--html takes the name of the page to write, not {options.html}.")


def _write(diagnosis: Diagnosis, options: argparse.Namespace) -> None:
    try:
        _deliver(render.as_json(diagnosis) if options.json else render.as_text(diagnosis), options)
    finally:
        if options.html:
            _save(options.html, render.as_html(diagnosis))


def _deliver(text: str, options: argparse.Namespace) -> None:
    if options.output:
        _save(options.output, text)
    else:
        print(text, flush=True)


def _save(path: str, text: str) -> None:
    try:
        Path(path).write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        raise _CommandError(f"Cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps what a script and its children print out of the JSON."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
