"""What a dry run has seen. Its fields are the keys of `lazuli compile --json`."""

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

# By their numbers in XLA's `PrimitiveType`.
_DTYPES = {
    **dict(enumerate(["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"], 1)),
    10: "f16",
    11: "f32",
    12: "f64",
    15: "c64",
    16: "bf16",
    18: "c128",
}
_NO_WORK = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|while|conditional|call|after-all|"
    r"add-dependency|opt-barrier|async-.*|.*-done"
)
_COLLECTIVE = re.compile(r"(all-.*?|reduce-scatter|collective-.*?)(-start)?")
_LIBRARY_OPS = ("fft", "triangular-solve", "cholesky")


@dataclass
class Program:
    """Counts are of its optimized form, where a loop's body counts once. Bytes are per device."""

    line: str
    """At which it was first launched."""
    kernels: int
    library_calls: dict[str, int]
    """By name and the dtype of the first operand."""
    collectives: dict[str, int]
    temporary_bytes: int
    runs: int = 0
    resident_bytes: int = 0
    """Of all tensors on the device, at the launch that needed most."""
    result_bytes: int = 0
    """Of its results that take no argument's memory."""

    @classmethod
    def of(
        cls, line: str, operations: Iterable[tuple[str, str, int]], temporaries: int
    ) -> "Program":
        kernels = 0
        calls: collections.Counter[str] = collections.Counter()
        collectives: collections.Counter[str] = collections.Counter()
        for opcode, target, dtype in operations:
            if _NO_WORK.fullmatch(opcode):
                continue
            if target or opcode in _LIBRARY_OPS:
                calls[f"{target or opcode} {_DTYPES.get(dtype, '')}".strip()] += 1
            elif collective := _COLLECTIVE.fullmatch(opcode):
                collectives[collective[1]] += 1
            else:
                kernels += 1
        return cls(line, kernels, dict(calls.most_common()), dict(collectives), temporaries)

    def add_run(self, resident: int, results: int) -> None:
        self.runs += 1
        if resident + results > self.resident_bytes + self.result_bytes:
            self.resident_bytes, self.result_bytes = resident, results

    @property
    def total_bytes(self) -> int:
        return self.resident_bytes + self.result_bytes + self.temporary_bytes


@dataclass
class Record:
    programs: list[Program] = field(default_factory=list)
    host_ops: dict[str, int] = field(default_factory=dict)
    """How often each op would have brought its operands to the host."""
    reads: list[str] = field(default_factory=list)
    """The lines that got a stand-in for a value."""
    steps: int = 0
    """Of the optimizer."""
    is_spmd: bool = False
    fraction: float = 0.75
    """The share of a device's memory that the plugin's allocator takes."""
    ending: str = "the script's process died"
    line: str = ""
    """Where the script did what ended the run, if it did."""

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Record":
        return cls(**{**data, "programs": [Program(**each) for each in data["programs"]]})

    @property
    def peak_bytes(self) -> int:
        return max((program.total_bytes for program in self.programs), default=0)
