"""A dry run's record, for people and for programs."""

import dataclasses
import json
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from torch_lazuli.compiled.record import Program, Record
from torch_lazuli.targets import Target
from torch_lazuli.wording import counted, listed, printable, share, size

FORMAT_VERSION = 1


@dataclass
class Report:
    subject: str
    target: Target
    devices: int
    """In each host."""
    hosts: int
    record: Record

    @property
    def limit(self) -> int:
        return int(self.target.memory * self.record.fraction)

    def as_json(self) -> str:
        data = dataclasses.asdict(self.record)
        for entry, program in zip(data["programs"], self.record.programs, strict=True):
            entry["total_bytes"] = program.total_bytes
        head = {"format": "lazuli-compile", "version": FORMAT_VERSION, "subject": self.subject}
        target = {"target": self.target.description, "devices": self.devices, "hosts": self.hosts}
        memory = {
            "memory_bytes": self.target.memory,
            "limit_bytes": self.limit,
            "peak_bytes": self.record.peak_bytes,
        }
        words = {"verdict": self._verdict(), "notes": list(self._notes())}
        return json.dumps(head | target | memory | words | data, indent=2)

    def as_text(self) -> str:
        record = self.record
        place = f" at {record.line}" if record.line else ""
        hosts = f" in each of {self.hosts} hosts" if self.hosts > 1 else ""
        sections = [
            [
                f"{self.subject}, compiled for {self.devices} x {self.target.description}{hosts}",
                f"  {counted(len(record.programs), 'program')}, and "
                f"{counted(record.steps, 'step')} of an optimizer.",
                f"  The dry run ended{place}, because {record.ending}.",
            ],
            _wrapped(self._verdict()),
            *(list(_program(number, each)) for number, each in enumerate(record.programs, 1)),
            [line for note in self._notes() for line in _wrapped(note, "Note: ")],
        ]
        return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)

    def _verdict(self) -> str:
        peak, memory = self.record.peak_bytes, self.target.memory
        if not self.record.programs:
            return 'Nothing was compiled: the script launched no work on device "xla".'
        facts = (
            f"Each device needs at least {size(peak)}. The allocator may take {size(self.limit)}, "
            f"which is {share(self.limit, memory)} of {size(memory)}."
        )
        if peak > memory:
            return f"It does not fit. {facts}"
        if peak > self.limit:
            return f"It does not fit, unless PJRT_ALLOCATOR_FRACTION is raised. {facts}"
        so_far = " so far" if self.record.line and not self.record.steps else ""
        return f"It may fit{so_far}. {facts}"

    def _notes(self) -> Iterator[str]:
        record = self.record
        if record.programs:
            yield (
                "Memory is a lower bound: the workspaces of cuDNN and cuBLAS, the buffers of NCCL "
                "and fragmentation are not known without the device. There, autotuning may also "
                "give products to cuBLAS that are counted as kernels here."
            )
        if record.line and not record.steps:
            yield "No optimizer had stepped, so its state and its update are not counted."
        if self.hosts > 1 and record.is_spmd:
            yield (
                "SPMD over several hosts can be compiled, but not run. To train on several, give "
                "each GPU a process and use fully_shard."
            )
        if self.devices * self.hosts > 1 and record.programs and not record.is_spmd:
            yield "The script does not call use_spmd(), so the figures are those of one replica."
        if record.host_ops:
            yield f"These ops would run on the host: {_counts(record.host_ops)}."
        if record.reads:
            yield f"No value was computed for the reads at {listed(record.reads, 5)}."


def _program(number: int, program: Program) -> Iterator[str]:
    place = f", first launched at {program.line}" if program.line else ""
    yield f"Program {number}{place}: {counted(program.runs, 'run')}"
    yield f"  Kernels        {program.kernels:,}"
    yield from _wrapped(_counts(program.library_calls) or "none", "  Library calls  ")
    if program.collectives:
        yield from _wrapped(_counts(program.collectives), "  Collectives    ")
    yield (
        f"  Memory         {size(program.total_bytes)}: {size(program.resident_bytes)} of tensors, "
        f"{size(program.result_bytes)} of new results, "
        f"{size(program.temporary_bytes)} of temporaries"
    )


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} x {name}" for name, count in counts.items())


def _wrapped(text: str, lead: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        100,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
