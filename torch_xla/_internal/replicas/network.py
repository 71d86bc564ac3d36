"""The stores at which replicas meet, and their Gloo connections: all that listens on a port."""

import contextlib
import datetime
import os
import socket
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from torch_xla._internal import place
from torch_xla._internal.replicas.watchdog import read_timeout

LOOPBACK = "127.0.0.1"

_NEVER = datetime.timedelta(days=1000)  # Gloo's timeout. The watchdog has the real one.


def local_listener() -> socket.socket:
    """A socket on a free port, which only this host can reach."""
    return socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)


def host_store(listener: socket.socket) -> Store:
    """A store that listens only where `listener` does."""
    return TCPStore(
        LOOPBACK,
        listener.getsockname()[1],
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=os.dup(listener.fileno()),
    )


def store_from_environment(where: place.Place) -> Store:
    """`torchrun`'s store, or else one that rank 0 hosts."""
    host, port = master_address()
    store = TCPStore(
        host,
        port,
        is_master=hosts_store(where),
        timeout=datetime.timedelta(seconds=min(max(read_timeout(), 60), _NEVER.total_seconds())),
        wait_for_workers=False,
        multi_tenant=True,
    )
    return PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def hosts_store(where: place.Place) -> bool:
    return where.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"


def master_address() -> tuple[str, int]:
    return os.environ.get("MASTER_ADDR") or LOOPBACK, int(os.environ.get("MASTER_PORT") or 12355)


def connect(store: Store, index: int, size: int, where: place.Place) -> Any:
    """A Gloo backend among those who call this with the same store."""
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    with _starting_patient_threads():
        options._devices = [_gloo_device(where)]
    options._timeout = _NEVER
    options._threads = 1
    return gloo(store, index, size, options)


@contextlib.contextmanager
def _starting_patient_threads() -> Iterator[None]:
    """Threads started within do not preempt others when they wake.

    Gloo's polling thread otherwise preempts a sender that holds a lock, and spins on that lock.
    """
    priority = os.sched_param(0)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A sandbox may refuse.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, priority)
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, priority)
        yield


def _gloo_device(where: place.Place) -> Any:
    """Listens on the interface that the user names, or else on the one that leads to the master."""
    gloo: Any = dist.ProcessGroupGloo
    if where.is_thread:
        return gloo.create_device(hostname=LOOPBACK)
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        return gloo.create_device(interface=interfaces.split(",")[0])
    if "MASTER_ADDR" not in os.environ:
        return gloo.create_default_device()
    if "LOCAL_WORLD_SIZE" in os.environ and where.local_size == where.size:
        return gloo.create_device(hostname=LOOPBACK)
    family, *_, address = socket.getaddrinfo(*master_address(), type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # This only chooses a route, and sends nothing.
        return gloo.create_device(hostname=probe.getsockname()[0])
