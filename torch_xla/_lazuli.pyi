"""The C++ core. Importing it registers device "xla" with PyTorch, and starts nothing."""

import enum
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar

import torch
from torch._C._distributed_c10d import Store

Option = bool | int | float | str | list[int]

class Plugin:
    """What to load, and how to create its client.

    `store` serves the plugin's key-value callbacks, and joins the clients of several processes.
    `advice` ends the message if the plugin does not load, or finds no device. `flags` go with each
    compile, and XLA itself reads `parsed_flags`. If it `is_deviceless`, `options` describe a
    topology, and the process makes a dry run.
    """

    def __init__(
        self,
        path: str,
        options: dict[str, Option],
        store: Store | None,
        advice: str,
        flags: dict[str, str],
        parsed_flags: str,
        is_deviceless: bool,
    ) -> None: ...

def try_plugin(plugin: Plugin) -> None:
    """Starts it and lets it go. A mistake in its `parsed_flags` ends the process."""

def set_plugin_finder(finder: Callable[[], Plugin]) -> None:
    """`finder` is called when the device is first used. It may raise."""

def start() -> None:
    """Reads the settings and loads the plugin, as the first use of the device does."""

def is_started() -> bool: ...
def platform() -> str:
    """The plugin's own name for its hardware, such as "cpu". It starts the plugin."""

def api_version() -> tuple[int, int]:
    """The plugin's version of the PJRT C API. It starts the plugin."""

def device_kind() -> str: ...
def device_count() -> int:
    """The devices that this process can address, at most 64. It starts the plugin."""

def has_remote_devices() -> bool:
    """Whether the plugin has connected this process's devices to those of others."""

def device_attributes(index: int) -> dict[str, Option]:
    """The plugin's description of a device, with its "id" and "process_index"."""

def current_device() -> int:
    """This thread's, which is 0 at first."""

def set_device(index: int) -> None:
    """Starts nothing, so the index is checked against the plugin only when it is used."""

def resolve_index(index: int | None) -> int:
    """The current device for None, and 0 for the alias. It checks nothing."""

def set_device_alias(index: int) -> None:
    """Another index for xla:0. A process with several devices has none."""

def uses_device_memory() -> bool:
    """Whether tensors live in the plugin's buffers, which the host reaches only by transfers."""

def product_precision() -> int:
    """Of float32 products in device memory: 0, 1 or 2 for "default", "high" or "highest"."""

def choose_product_precision(level: int | None) -> None:
    """With None, `torch.set_float32_matmul_precision` counts again."""

def reload_settings() -> None:
    """Finishes all work, forgets all graphs and reads the `LAZULI_*` variables again."""

def launch() -> None:
    """Ends the step: queues all recorded work, and waits only for a compile that is due.

    That is the work of the current device, and of those that this thread has recorded for since.
    """

def wait(devices: list[int] = ...) -> None:
    """Waits for the queued work, and raises its error if there is one.

    Without `devices`, that of the current device and of all that this thread has recorded for.
    """

def compute(tensor: torch.Tensor) -> None:
    """Waits for a tensor's value, and raises the error that it may hold."""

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
def default_generator(index: int = ...) -> torch.Generator:
    """That of a device, by default the current one. It starts nothing."""

def seed_all(seed: int) -> None:
    """Seeds the default generator of every device. It starts nothing."""

def errors_raised() -> int: ...
def read_launched(tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the CPU, which waits for no step that was launched after the tensor's."""

def holds_error(tensor: torch.Tensor) -> bool: ...
def tensor_id(tensor: torch.Tensor) -> int:
    """A number that tensors have in common if, and only if, they share a storage."""

def graph_text(tensors: list[torch.Tensor] | None) -> str:
    """The pending ops that these tensors, or else all, depend on, one per line."""

def graph_dot(tensors: list[torch.Tensor] | None) -> str: ...
def stablehlo_text(tensors: list[torch.Tensor] | None) -> str: ...
def memory_info(index: int = ...) -> tuple[int, int, int]:
    """Bytes in use, their peak, and the limit, of a device or else the current one.

    Under SPMD too, `index` is that of a real device. Devices that share the host's memory all
    give the figures of the process.
    """

def reserved_memory(index: int) -> tuple[int, int]:
    """Bytes in use or kept for reuse, and their peak. What a plugin keeps is not counted."""

def reset_peak_memory(index: int) -> None: ...
def release_idle_memory() -> None: ...
def to_read_only_dlpack(tensor: torch.Tensor) -> object:
    """A versioned capsule of the tensor's present values. In host memory it is no copy."""

def set_autocast_rule_runner(runner: Callable[..., object]) -> None:
    """Names `autocast_rules.run`, for the ops of other packages that have a rule for the CPU."""

def keep_unused_results(enabled: bool) -> bool:
    """Has this thread's steps compute even what nothing reads or holds. Gives the old setting."""

def ops_recorded() -> int:
    """How many ops have been recorded, on all devices."""

def set_spmd(enabled: bool) -> None:
    """Whether xla:0 stands for all devices. It finishes all work, and keeps all tensors."""

def is_spmd() -> bool: ...

class Sharding:
    """How a storage, seen as a contiguous array of `shape`, is spread over the devices.

    Dimension d is cut in `tiles[d]` parts of the same size, rounded up. `devices` lists, for each
    tile in row-major order, the devices that hold it. Both are empty if every device holds all.
    """

    shape: list[int]
    tiles: list[int]
    devices: list[int]
    is_marked: bool
    """False if XLA's partitioner chose it."""

def mark_sharding(tensor: torch.Tensor, tiles: list[int], devices: list[int]) -> None:
    """Has the storage spread so from now on, whatever is written to it. It replaces any mark.

    The tensor must be contiguous, and cover its storage. `clone` and `empty_like` pass a mark on.
    """

def clear_sharding(tensor: torch.Tensor) -> None:
    """Removes the mark of the tensor's storage, and has every device hold all of it."""

def sharding_of(tensor: torch.Tensor) -> Sharding | None:
    """The storage's mark, or else how it lies once its step, if that was launched, has run.

    Without a mark, `shape` is that of the op that made it, in memory order and less any 1s. None
    for an unmarked storage that is pending, or that no program has used yet.
    """

def shards_of(tensor: torch.Tensor) -> tuple[Sharding, list[torch.Tensor]]:
    """Computes the storage, and copies to the CPU what each device holds, padded with zeros."""

class Module:
    """StableHLO text or an `HloModuleProto`, from arrays to arrays. It compiles at once."""

    def __init__(self, program: str | bytes) -> None: ...
    def __call__(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        """Runs it on the current device, and waits. The caller checks the inputs' types."""

def enter_iteration(is_first: bool) -> None:
    """This thread's ops, and their gradients, are one iteration of a loop until it is left."""

def leave_iteration() -> None: ...
def while_loop(
    body: Callable[[list[torch.Tensor]], list[torch.Tensor]],
    state: list[torch.Tensor],
    varies_draws: bool,
) -> list[torch.Tensor]:
    """Records a loop that replaces `state` by `body(state)` while its first tensor, a bool, holds.

    Its second is an int64, by which an iteration gets its own random numbers if it `varies_draws`.
    `body` is called once, on tensors with no data, and may write only to those and to its own. What
    no body can hold raises NotImplementedError, and then nothing is recorded. It bypasses autograd.
    """

def cond(
    predicate: torch.Tensor,
    if_true: Callable[[], list[torch.Tensor]],
    if_false: Callable[[], list[torch.Tensor]],
) -> list[torch.Tensor]:
    """The same for a branch. `if_false` is called first."""

def draw_as_in(iterations: list[int]) -> None:
    """This thread then draws what a body would in these iterations of nested `while_loop`s."""

class Routine:
    """The ops of a function, with the numbers and values that they read when it was called."""

    @staticmethod
    def capture(
        device: int,
        examples: list[torch.Tensor],
        forward: Callable[[list[torch.Tensor]], list[torch.Tensor]],
        backward: Callable[[list[torch.Tensor]], list[torch.Tensor]],
    ) -> tuple[Routine, Routine | None]:
        """Calls `forward` on tensors like `examples`, and `backward` on tensors like its results.

        The second routine takes the arguments of both, and is None if `backward` gives nothing.
        """

    @property
    def may_draw(self) -> bool: ...
    def equals(self, other: Routine) -> bool:
        """Whether they have the same ops, numbers and values. It may have to read those."""

    def __call__(self, arguments: list[torch.Tensor]) -> list[torch.Tensor]:
        """Records its ops again, inside the function of a loop, a branch or a routine."""

def export_pending(tensors: list[torch.Tensor] | None) -> tuple[str, list[torch.Tensor]]:
    """The pending ops behind these tensors, or else all, as one pure function; its arguments."""

def placeholder(example: torch.Tensor) -> torch.Tensor:
    """It has the dense layout of `example` and no data, like all that is computed from it."""

def value_id(tensor: torch.Tensor) -> int:
    """A number that tensors have in common while their storages hold the very same contents."""

def compile_uncached(program: str | bytes, flags: dict[str, str]) -> None:
    """Compiles what `Module` takes, for the sake of what these flags of XLA's make it do."""

def export_function(
    function: Callable[[list[torch.Tensor]], list[torch.Tensor]], examples: list[torch.Tensor]
) -> tuple[str, bool]:
    """What `function` records for tensors laid out as `examples`, as one pure function.

    The tensors have no data, and nothing runs. An op that cannot be part of it raises
    NotImplementedError. The bool tells if there is one more result: whether all checks passed.
    """

def lowered_ops() -> list[str]: ...
def set_compile_flags(flags: dict[str, str]) -> None:
    """Finishes all work, forgets all graphs, and gives these flags to each later compile."""

def cached_programs() -> int: ...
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

    def take(self) -> list[tuple[str, str, str, float, float, int, int]]:
        """Category, name, detail, start, end, thread and job of each span since the last call."""

def plugin_has_profiler() -> bool:
    """False before the device's first use."""

class PluginProfiler:
    """A session of the plugin's own profiler. The levels are those of XLA's `ProfileOptions`."""

    def __init__(self, host_level: int, device_level: int, /) -> None: ...
    def stop(self) -> bytes:
        """A serialized `XSpace`, which zero bytes may follow."""

def graph_hash(tensors: list[torch.Tensor]) -> tuple[int, int]:
    """The high and low half of a hash of the pending ops that these tensors depend on."""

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
    SUM_SCATTER = ...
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
    """Carries out a group's collectives in order. `addresses` are its ranks within `backend`.

    With `on_devices`, the plugin connects the members' devices, no two of which may be the same.
    Reductions, broadcasts and gathers then run there as StableHLO programs, and only the members'
    agreement on each call goes through `backend`. Tensors must be in device memory for that.
    """

    def __init__(
        self,
        backend: object,
        ranks: list[int],
        addresses: list[int],
        index: int,
        tag: int,
        on_devices: bool = False,
        /,
    ) -> None: ...
    def record(self, calls: list[CollectiveCall]) -> None:
        """Launches the step with these calls at its end, and does not wait for them."""

    def abandon(self, message: str) -> None:
        """Fails its collectives, pending and future."""

    def disconnect(self) -> None:
        """Ends its thread, and lets go of `backend`."""

    def progress(self) -> tuple[int, str, float | None, str]:
        """Collectives reached, the latest, its seconds if under way, and any connection error."""

def note_reduction() -> None:
    """After a backward pass, begins the work that must round alike on all replicas."""

def enter_optimizer() -> None: ...
def leave_optimizer() -> None: ...
def dismiss_kernel_threads() -> None:
    """Ends this thread's OpenMP workers, which a forked child would wait for in vain."""

class Executable:
    def temporary_bytes(self) -> int:
        """What it needs on each device beside its arguments and results."""

    def operations(self) -> list[tuple[str, str, int]]:
        """The optimized program's opcodes, call targets, and first operands' `PrimitiveType`s."""

def set_dry_run_listener(listener: Callable[[str | None], None]) -> None:
    """It gets None after each job, or else what the script does that ends the dry run."""

def take_dry_run_log() -> tuple[list[tuple[Executable, int, int]], list[str]]:
    """The programs that were launched since the last call, and the ops that would run on the host.

    With each program come the bytes of all tensors on a device, and of the results that it adds.
    """

def is_known(tensor: torch.Tensor) -> bool:
    """Whether a dry run has its values. It ends the step, as a read does."""
