"""Asks the servers of `server.py` for profiles."""

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator
from typing import NamedTuple

from torch_xla._internal.profiling.server import LONGEST_LINE, Request

Address = tuple[str, int]


class Profile(NamedTuple):
    host_name: str
    notes: list[str]
    is_empty: bool
    space: bytes


def parse_addresses(text: str) -> list[Address]:
    addresses = []
    for part in text.split(","):
        host, _, port = part.strip().removeprefix("grpc://").rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError(f"Expected addresses such as 'localhost:9012', but got {text!r}.")
        addresses.append((host.strip("[]"), int(port)))
    return list(dict.fromkeys(addresses))


def fetch(
    addresses: list[Address], request: Request, timeout: float, interval: float
) -> list[Profile]:
    """Profiles of one stretch of time. It tries until all servers answer, or `timeout` is over."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _fetch_once(addresses, request, max(timeout, 1))
        except RuntimeError:
            if time.monotonic() + interval >= deadline:
                raise
        time.sleep(interval)


def _fetch_once(addresses: list[Address], request: Request, timeout: float) -> list[Profile]:
    with contextlib.ExitStack() as stack:
        connections, profiles = {}, []
        for address in addresses:
            with _blaming(address):
                connection = stack.enter_context(socket.create_connection(address, timeout))
                connection.sendall(json.dumps(request._asdict()).encode() + b"\n")
            connection.settimeout((request.delay_ms + request.duration_ms) / 1000 + timeout)
            connections[address] = connection
        for address, connection in connections.items():
            with _blaming(address):
                profiles.append(_receive(connection))
        return profiles


def _receive(connection: socket.socket) -> Profile:
    with connection.makefile("rb") as stream, contextlib.suppress(KeyError, TypeError, ValueError):
        head = json.loads(stream.readline(LONGEST_LINE))
        if "refusal" in head:
            raise ConnectionError(head["refusal"])
        if len(space := stream.read()) == head["size"]:
            name = os.path.basename(head["host_name"])
            return Profile(name, head["notes"], head["is_empty"], space)
    raise ConnectionError("The process has ended, or its server is not start_server()'s.")


@contextlib.contextmanager
def _blaming(address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = str(error)
        if isinstance(error, ConnectionRefusedError):
            reason = "Nothing listens there. start_server() listens on the loopback address alone."
        raise RuntimeError(f"Cannot profile {address[0]}:{address[1]}. {reason}") from error
