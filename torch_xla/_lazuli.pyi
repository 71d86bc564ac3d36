"""The C++ core. Importing it registers device "xla" with PyTorch, and starts nothing."""

import enum
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar

import torch

def set_plugin_finder(finder: Callable[[], str]) -> None:
    """`finder` gives the path of the PJRT plugin when the device is first used, or raises."""

def start() -> None:
    """Reads the settings and loads the plugin, as the first use of the device does."""

def is_started() -> bool: ...
def device_kind() -> str: ...
def reload_settings() -> None:
    """Finishes all work, forgets all graphs and reads the `LAZULI_*` variables again."""

def launch() -> None:
    """Ends the step: queues all recorded work, and waits only for a compile that is due."""

def wait() -> None:
    """Waits for the queued work, and raises its error if there is one."""

def wait_for_compiles() -> None: ...
def shut_down() -> bool:
    """Drains execution and abandons compiles. True if one is still running in the plugin."""

def set_eager_mode(enabled: bool) -> None:
    """Whether each op is launched as soon as it is recorded."""

def is_eager_mode() -> bool: ...
def enter_step(full_graph: bool, name: str) -> None:
    """Until `leave_step`, this thread's graphs compile at first sight and are not cut by guess.

    With `full_graph`, whatever needs a cut raises instead. Steps nest, and suspend eager mode.
    """

def leave_step() -> None: ...

class Replay:
    """The ops that `function(inputs)` records, kept so that they can be queued again."""

    @staticmethod
    def capture(
        function: Callable[[list[torch.Tensor]], list[torch.Tensor]], inputs: list[torch.Tensor]
    ) -> tuple[list[torch.Tensor], Replay | None]:
        """The function's results, and a replay if the ops tell all that it does to `inputs`."""

    def __call__(self, inputs: list[torch.Tensor]) -> list[torch.Tensor] | None:
        """The results for new inputs; None if their layouts or aliasing have changed."""

def set_narrowing(for_float32: torch.dtype, for_float64: torch.dtype) -> None:
    """The dtypes to which the values of float32 and float64 tensors are rounded from now on."""

def resize_storage(storage: torch.UntypedStorage, size: int) -> None: ...
def default_generator() -> torch.Generator: ...
def tensor_id(tensor: torch.Tensor) -> int:
    """A number that tensors have in common if, and only if, they share a storage."""

def graph_text(tensors: list[torch.Tensor] | None) -> str:
    """The pending ops that these tensors, or else all, depend on, one per line."""

def stablehlo_text(tensors: list[torch.Tensor] | None) -> str: ...
def memory_info() -> tuple[int, int, int]:
    """Bytes in use, their peak, and the limit."""

def lowered_ops() -> list[str]: ...
def use_disk_cache(folder: str, read_only: bool) -> None: ...
def counters() -> dict[str, int]: ...
def increment_counter(name: str, amount: int) -> None: ...
def metrics() -> dict[str, tuple[str, int, float, list[tuple[float, float]]]]:
    """Per name: the unit ("ns", "bytes" or "count"), count, sum and the latest (time, value)s."""

def clear_counters() -> None: ...
def clear_metrics() -> None: ...
def figures() -> dict[str, Any]:
    """Where the time has gone: the fields of `torch_lazuli.live.figures.Figures`, but the rank."""

def reset_figures() -> None: ...
def note_loader_wait(start: float) -> None:
    """This thread has been waiting for a batch since `time.monotonic()` was `start`."""

def is_stalled() -> bool:
    """Whether the thread that records has kept away from the device for a millisecond."""

def note_whereabouts(lines: str) -> None:
    """Where that thread is now, to be kept with its stall."""

def users_line(frame: FrameType) -> str:
    """`file:line` of the user's code in `frame` or its callers; empty if there is none."""

class Recording:
    """Collects what all threads do while it lives."""

    MAX_SPANS: ClassVar[int]

    def take(self) -> list[tuple[str, str, str, float, float, int]]:
        """Category, name, detail, start, end and thread of each span since the last call."""

class CutReport:
    """A graph that has just been launched."""

    cause: str
    op: str
    """The op that needed its data, if that was the cause."""
    is_new: bool
    difference: str
    """From the nearest earlier graph, if it is new and there is one."""

    def identity(self) -> tuple[int, int, int, int]:
        """The high and low words of its hash, and its numbers of inputs and outputs."""

    def footprint(self) -> tuple[int, int, int, int]:
        """Bytes of inputs, outputs, inputs that outputs replace, and peak intermediates."""

    def as_text(self) -> str: ...
    def as_dot(self) -> str: ...
    def as_stablehlo(self) -> str: ...

def observe_cuts(observer: Callable[[CutReport], None] | None) -> None:
    """Has `observer` called after each cut, on the thread that made it."""

class Kind(enum.Enum):
    SUM = ...
    PRODUCT = ...
    MIN = ...
    MAX = ...
    AND = ...
    OR = ...
    XOR = ...
    BROADCAST = ...
    GATHER = ...
    ALL_TO_ALL = ...

class CollectiveCall:
    """Device tensors of one dtype. What comes back for `inputs` is dealt out to `outputs`."""

    def __init__(
        self,
        kind: Kind,
        name: str,
        inputs: list[torch.Tensor],
        outputs: list[torch.Tensor],
        root: int = 0,
        scale: float = 1.0,
    ) -> None: ...

class Channel:
    """Carries out a group's collectives in order. `addresses` are its ranks within `backend`."""

    def __init__(
        self, backend: object, ranks: list[int], addresses: list[int], index: int, tag: int, /
    ) -> None: ...
    def record(self, calls: list[CollectiveCall]) -> None:
        """Launches the step with these calls at its end, and does not wait for them."""

    def progress(self) -> tuple[int, str, float | None, str]:
        """Collectives reached, the latest, its seconds if under way, and any connection error."""

def abandon_collectives(message: str) -> None:
    """Fails all collectives, pending and future."""

def note_reduction() -> None:
    """After a backward pass, begins the work that must round alike on all replicas."""

def enter_optimizer() -> None: ...
def leave_optimizer() -> None: ...
def dismiss_kernel_threads() -> None:
    """Ends this thread's OpenMP workers, which a forked child would wait for in vain."""
