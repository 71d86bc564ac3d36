"""Where this process, or this thread, stands among the replicas."""

import dataclasses
import os
import threading


@dataclasses.dataclass(frozen=True)
class Place:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    host: int = 0
    is_thread: bool = False  # Whether the replicas are threads of one process.

    @property
    def device(self) -> int:
        """The index of this replica's device."""
        return self.rank if self.is_thread else 0

    def variables(self) -> dict[str, str]:
        """What `torchrun`, and PyTorch/XLA's `spawn`, would put in the environment."""
        numbers = {
            "RANK": self.rank,
            "WORLD_SIZE": self.size,
            "LOCAL_RANK": self.local_rank,
            "LOCAL_WORLD_SIZE": self.local_size,
            "GROUP_RANK": self.host,
            "PJRT_LOCAL_PROCESS_RANK": self.local_rank,
            "PJRT_LOCAL_PROCESS_COUNT": self.local_size,
        }
        return {name: str(number) for name, number in numbers.items()}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.place: Place | None = None  # Dynamo in torch 2.11 would read a class's default.


_LONE = Place()
_fixed: Place | None = None
_thread = _Thread()


def current() -> Place:
    """This thread's place if it is a replica of its own, and otherwise its process's."""
    return of_thread() or of_process()


def of_thread() -> Place | None:
    return _thread.place


def of_process() -> Place:
    """The place that was fixed, or else the one that a launcher has put in the environment."""
    if _fixed is not None:
        return _fixed
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return _LONE
    return of_rank(_number("RANK", 0), _number("WORLD_SIZE", 1))


def of_rank(rank: int, size: int) -> Place:
    """The rest comes from the environment. If that is silent, there is one host."""
    if not 0 <= rank < size:
        raise ValueError(f"RANK={rank} does not fit WORLD_SIZE={size}.")
    local_size = _number("LOCAL_WORLD_SIZE", size) or size
    local_rank = _number("LOCAL_RANK", rank % local_size)
    return Place(rank, size, local_rank, local_size, _number("GROUP_RANK", rank // local_size))


def fix(place: Place) -> None:
    """From now on the environment, which libraries rewrite, has no say."""
    global _fixed
    _fixed = place


def set_for_thread(place: Place | None) -> None:
    _thread.place = place


def _number(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal():
        raise ValueError(f"{name}={text} is not a whole number.")
    return int(text)
