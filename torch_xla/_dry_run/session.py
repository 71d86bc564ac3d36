"""Runs a script for its first steps, and keeps a record of the programs that it would launch."""

import collections
import contextlib
import dataclasses
import json
import multiprocessing
import os
import runpy
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from torch_lazuli import targets
from torch_lazuli.compiled.record import Program, Record
from torch_xla import _lazuli
from torch_xla._dry_run import files, values, weights
from torch_xla._internal import environment, plugin
from torch_xla._internal.replicas import launcher

# Of the steps that bring new programs. One of a deep model brings several.
_MOST_NEW_JOBS = 64
# A loop without an optimizer has shown all its programs after so many launches of known ones.
_MOST_REPEATS = 20


class _Session:
    def __init__(self, folder: Path, steps: int) -> None:
        self._path = folder / "record.json"
        self._most_steps = steps
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._record = Record()
        self._programs: dict[_lazuli.Executable, Program] = {}
        self._steps: collections.Counter[Optimizer] = collections.Counter()
        self._has_optimizer = False
        self._repeats = 0
        self._new_jobs = 0
        self._is_ending = False
        self._guard = files.Guard(folder, self.interrupt)

    def install(self) -> None:
        _lazuli.set_dry_run_listener(
            lambda deed: self.interrupt(deed) if deed else self._note_job()
        )
        register_optimizer_step_pre_hook(_disable_dynamo(lambda *args: self._note_step(*args)))
        make_optimizer = Optimizer.__init__

        def note_optimizer(*args: Any, **kwargs: Any) -> None:
            self._has_optimizer = True
            make_optimizer(*args, **kwargs)

        Optimizer.__init__ = note_optimizer  # type: ignore[method-assign]
        for module, name in [
            (launcher, "run"),
            (sys.modules["torch.multiprocessing.spawn"], "start_processes"),
        ]:
            setattr(
                module, name, lambda *_, **__: self.interrupt("starts replicas; compile a lone one")
            )
        weights.install(self.interrupt)
        values.install(self.interrupt, self._note_read)
        self._guard.install()

    def interrupt(self, deed: str) -> NoReturn:
        """Ends the run, once the ops that came before are compiled too."""
        self.launch_the_rest()
        self.end(deed)

    def launch_the_rest(self) -> None:
        if os.getpid() == self._process and not self._is_ending:
            self._is_ending = True
            try:
                _lazuli.launch()
            except RuntimeError as error:
                print(error, file=sys.stderr)
                self.end(ending="its last ops could not be compiled", status=1)

    def end(self, deed: str | None = None, ending: str = "", status: int = 0) -> NoReturn:
        """No `finally` block or exit handler of the script runs, since it might save."""
        if os.getpid() != self._process:
            raise PermissionError(f"Under `lazuli compile`, a worker of the script {deed}.")
        with self._lock:
            if deed:
                self._record.ending, self._record.line = f"the script {deed}", _line()
            else:
                self._record.ending = ending
            self._save()
            for child in multiprocessing.active_children():
                child.kill()
            self._guard.clean_up()
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            os._exit(status)

    def _note_job(self) -> None:
        with self._lock:
            self._guard.is_training = True
            launches, host_ops = _lazuli.take_dry_run_log()
            for op in host_ops:
                self._record.host_ops[op] = self._record.host_ops.get(op, 0) + 1
            self._repeats += 1
            self._new_jobs += any(launch[0] not in self._programs for launch in launches)
            for executable, resident, results in launches:
                if executable not in self._programs:
                    self._repeats = 0
                    self._programs[executable] = Program.of(
                        _line(), executable.operations(), executable.temporary_bytes()
                    )
                    self._record.programs.append(self._programs[executable])
                self._programs[executable].add_run(resident, results)
            self._record.is_spmd = _lazuli.is_spmd()
            if os.environ.get("PJRT_ALLOCATOR_FRACTION"):
                self._record.fraction = environment.fraction("PJRT_ALLOCATOR_FRACTION")
            self._save()
            if self._is_ending:
                return
            if self._new_jobs >= _MOST_NEW_JOBS:
                self.end(ending="new programs kept coming, as when shapes vary")
            if self._repeats >= _MOST_REPEATS and not self._has_optimizer:
                self.end(ending="its programs only repeated")

    def _note_step(self, optimizer: Optimizer, *_: object) -> None:
        if self._steps[optimizer] == self._most_steps:
            self.end(ending="the optimizer had taken its steps")
        self._steps[optimizer] += 1
        self._record.steps = max(self._steps.values())

    def _note_read(self) -> None:
        if (line := _line()) not in self._record.reads:
            self._record.reads.append(line)

    def _save(self) -> None:
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps(dataclasses.asdict(self._record)))
        partial.replace(self._path)


def _line() -> str:
    line = _lazuli.users_line(sys._getframe())
    return "" if line.startswith("<string>:") else line


def main() -> NoReturn:
    """Its arguments are `torch_lazuli.compiled.runner`'s."""
    settings, script, *arguments = sys.argv[1:]
    folder, target, devices, hosts, steps, is_module = json.loads(settings)
    plugin.compile_for(targets.Target(**target), devices, hosts)
    try:
        setup = plugin.prepare()
        _lazuli.try_plugin(_lazuli.Plugin(store=None, **setup._asdict()))
    except RuntimeError as error:
        Path(folder, "refusal.txt").write_text(str(error), encoding="utf-8")
        sys.exit(1)

    session = _Session(Path(folder), steps)
    session.install()
    sys.argv = [script, *arguments]
    try:
        if is_module:
            alive = runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(script))
            alive = runpy.run_path(script, run_name="__main__")
        session.launch_the_rest()
        del alive  # Only now, or the script's last tensors would be needed by no one.
    except SystemExit as exit:
        if not exit.code:
            session.launch_the_rest()
        elif isinstance(exit.code, int):
            session.end(ending="the script failed", status=exit.code)
        else:
            print(exit.code, file=sys.stderr)
            session.end(ending="the script failed", status=1)
    except BaseException as error:
        traceback.print_exc()
        is_interrupt = isinstance(error, KeyboardInterrupt)
        session.end(
            ending=f"the script raised {type(error).__name__}", status=130 if is_interrupt else 1
        )
    session.end(ending="the script ended")
