"""Every environment variable that has an effect. docs/environment.md is generated from this."""

from typing import NamedTuple


class Variable(NamedTuple):
    topic: str
    name: str
    default: str
    meaning: str
    """In Markdown."""


def _topic(topic: str, /, **variables: tuple[str, str]) -> list[Variable]:
    return [Variable(topic, name, *description) for name, description in variables.items()]


VARIABLES = [
    *_topic(
        "Running",
        LAZULI_PLAN=(
            "auto",
            "`auto` runs floats in loops and kernels, and gives XLA the integer work in which it "
            "gains. `xla` gives XLA all that it can take, compiled at first sight. `aten` runs op "
            "by op on PyTorch's kernels",
        ),
        LAZULI_COMPILE=("background", "`wait` makes `auto` tune a step at first sight"),
        LAZULI_DISABLE=(
            "",
            "Rewrites, `loops`, `epilogues`, `regions`, `kernels`, `winograd`, `packing`, "
            "`growing_caches`, `shared_heads`, `library_products`, `rolling`, `offloading`, "
            "`repeats` or `cudnn` "
            "to turn off, parted by commas",
        ),
        LAZULI_MEMORY=(
            "auto",
            "`device` treats the CPU as an accelerator, whose memory the host cannot touch",
        ),
        OMP_NUM_THREADS=("", "Threads per process. Unset, spawned replicas share the cores"),
        ATEN_CPU_CAPABILITY=(
            "",
            "`avx2` or `default` limits the vector instructions of PyTorch's kernels and of ours",
        ),
        XLA_USE_BF16=("0", "`1` [rounds](ops.md#mixed-precision) floats to bfloat16"),
        XLA_DOWNCAST_BF16=("0", "`1` rounds float32 to bfloat16, and float64 to float32"),
    ),
    *_topic(
        "Device",
        PJRT_DEVICE=("CPU", "`CPU`, `CUDA`, `TPU` or another [plugin](accelerators.md)'s name"),
        PJRT_SELECT_DEFAULT_DEVICE=("1", "With `0`, `PJRT_DEVICE` has to be set"),
        PJRT_LIBRARY_PATH=("", "The plugin's shared library, in place of the installed one"),
        PJRT_NPROC=("", "The size of XLA's thread pool. `spawn` sets it to a replica's share"),
        XLA_FLAGS=(
            "",
            "Flags for the compiler, each as `--name=value`. A mistake raises an error. "
            "Values that only XLA's own parser takes, such as `0`, `1` and `-ITEM`, are first "
            "tried in another process",
        ),
        TF_CPP_MIN_LOG_LEVEL=("2", "`1` shows the plugin's warnings, and `0` all of its log"),
    ),
    *_topic(
        "CUDA",
        CUDA_VISIBLE_DEVICES=("", "The GPUs that NVIDIA's driver shows"),
        GPU_NUM_DEVICES=("", "How many replicas `launch` and `spawn` start. Unset, one per GPU"),
        PJRT_ALLOCATOR_PREALLOCATE=("1", "`0` takes a GPU's memory as needed, not at the start"),
        PJRT_ALLOCATOR_FRACTION=("0.75", "The share of a GPU's memory that the plugin may take"),
        PJRT_ALLOCATOR_CUDA_ASYNC=("0", "`1` uses CUDA's own pool in place of XLA's"),
    ),
    *_topic(
        "TPU",
        TPU_LIBRARY_PATH=("", "The file `libtpu.so`, in place of the package `libtpu`'s"),
        TPU_ACCELERATOR_TYPE=("", "What `tpu.get_tpu_env()` reports, such as `v4-8`"),
        TPU_CHIPS_PER_HOST_BOUNDS=("", "The grid of a host's chips. Unset, `2,2,1` or `2,4,1`"),
        TPU_HOST_BOUNDS=("1,1,1", "The grid of the hosts"),
        TPU_PROCESS_BOUNDS=("", "The grid of the replicas. Unset, the product of those two"),
        TPU_WORKER_HOSTNAMES=("", "The hosts, with commas between, if there are several"),
        TPU_WORKER_ID=("", "This host's place among them. Unset, `GROUP_RANK`"),
    ),
    *_topic(
        "Caches",
        XLA_COMPILATION_CACHE_SIZE=("2048", "Entries in each in-memory cache"),
        XLA_PERSISTENT_CACHE_PATH=(
            "",
            "A folder that keeps compiled programs for later runs, as `xr.initialize_cache` does",
        ),
        XLA_PERSISTENT_CACHE_READ_ONLY=("0", "`1` adds nothing to that folder"),
    ),
    *_topic(
        "Debugging",
        LAZULI_CHECK_NANS=("0", "`1` runs op by op, and raises at the first op that makes a NaN"),
        LAZULI_VERIFY=(
            "0",
            "`1` tunes each step at first sight, repeats it on PyTorch's kernels, and raises where "
            "they differ",
        ),
        LAZULI_RECORD_DIR=("", "Set by `lazuli run`: the folder in which processes leave figures"),
        LAZULI_DRY_RUN=(
            "",
            "Set by `lazuli compile`, so that no process of the script runs for real",
        ),
        PT_XLA_DEBUG=("0", "`1` prints the cause and the frames of each new graph and execution"),
        PT_XLA_DEBUG_LEVEL=("", "`1` prints them for new graphs only; `2` for executions too"),
        PT_XLA_DEBUG_FILE=("", "Appends that output to this file, in place of standard error"),
        PT_XLA_DEBUG_MAX_FRAME=("8", "How many frames it shows"),
        XLA_METRICS_FILE=(
            "",
            "Appends the metrics report to this file, `STDOUT` or `STDERR` at each `sync()`",
        ),
        SAVE_GRAPH_FMT=("text", "The format of `debug.graph_saver`: `text`, `dot` or `stablehlo`"),
        MODELCMP_SAVEDIR=("", "Where `debug.model_comparator` saves, unless it is configured"),
        XLA_SAVE_TENSORS_FILE=(
            "",
            "Appends each launched graph to this file, with the rank added to its name, as in `.0`",
        ),
        XLA_SAVE_TENSORS_FMT=(
            "text",
            "`dot` writes it for Graphviz; `stablehlo` or `hlo` as StableHLO",
        ),
        XLA_IR_DEBUG=("0", "`1` adds source lines to a graph's text"),
        XLA_HLO_DEBUG=("0", "`1` adds source locations to StableHLO"),
    ),
    *_topic(
        "Replicas",
        CPU_NUM_DEVICES=("1", "The CPU's devices in a lone process, and the replicas of `spawn`"),
        XLA_USE_SPMD=("0", "`1` makes `xla:0` stand for all devices, as `xr.use_spmd()` does"),
        LAZULI_COLLECTIVE_TIMEOUT=("600", "Seconds before a collective that is not met raises"),
        ALLREDUCE_GRADIENTS_BUCKET_SIZE_MB=(
            "4",
            "The size of a bucket of gradients; `0` makes one",
        ),
        GLOO_SOCKET_IFNAME=("", "The network interface for collectives. `spawn` sets `lo`"),
        MASTER_ADDR=("", "The host at which replicas meet"),
        MASTER_PORT=("12355", "Its port"),
        RANK=("0", "This replica's rank. It and those below are set by `torchrun` or `spawn`"),
        WORLD_SIZE=("1", "The number of replicas"),
        LOCAL_RANK=("", "The rank on this host"),
        LOCAL_WORLD_SIZE=("", "The number of replicas on this host"),
        GROUP_RANK=("", "This host's index"),
        PJRT_LOCAL_PROCESS_RANK=("", "`LOCAL_RANK`, for scripts that read PyTorch/XLA's name"),
        PJRT_LOCAL_PROCESS_COUNT=("", "`LOCAL_WORLD_SIZE`, likewise"),
        TORCHELASTIC_USE_AGENT_STORE=("", "`True` if `torchrun`, not rank 0, hosts the meeting"),
    ),
    *_topic(
        "Building",
        LAZULI_BUILD_PYTHON=("", "The interpreter whose torch to build against"),
    ),
]
