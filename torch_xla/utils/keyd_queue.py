"""Bounded queues between threads, which can be closed."""

import collections
import threading
from collections.abc import Hashable
from typing import Any


class QueueBase:
    """Once it is closed for writing, a `get` that would wait gives None."""

    def __init__(self, maxsize: int = 1024) -> None:
        self._maxsize = maxsize
        self._changed = threading.Condition()
        self._has_writers = self._has_readers = True

    def max_size(self) -> int:
        return self._maxsize

    def close_write(self) -> None:
        """Nothing more will come."""
        with self._changed:
            self._has_writers = False
            self._changed.notify_all()

    def close(self) -> None:
        """Nor is anything more wanted, so `put` drops its item."""
        with self._changed:
            self._has_readers = False
            self.close_write()


class Queue(QueueBase):
    """First in, first out."""

    def __init__(self, maxsize: int = 1024) -> None:
        super().__init__(maxsize)
        self._items: collections.deque[Any] = collections.deque()

    def put(self, item: Any) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: len(self._items) < self._maxsize or not self._has_readers
            )
            if self._has_readers:
                self._items.append(item)
                self._changed.notify_all()

    def get(self) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._items or not self._has_writers)
            self._changed.notify_all()
            return self._items.popleft() if self._items else None


class KeydQueue(QueueBase):
    """Items are taken by their keys. One that is waited for gets in even if the queue is full."""

    def __init__(self, maxsize: int = 1024) -> None:
        super().__init__(maxsize)
        self._items: dict[Hashable, Any] = {}
        self._wanted: list[Hashable] = []

    def put(self, key: Hashable, item: Any) -> None:
        def may_go_on() -> bool:
            return len(self._items) < self._maxsize or key in self._wanted or not self._has_readers

        with self._changed:
            self._changed.wait_for(may_go_on)
            if self._has_readers:
                self._items[key] = item
                self._changed.notify_all()

    def get(self, key: Hashable) -> Any:
        with self._changed:
            self._wanted.append(key)
            self._changed.notify_all()
            self._changed.wait_for(lambda: key in self._items or not self._has_writers)
            self._wanted.remove(key)
            self._changed.notify_all()
            return self._items.pop(key, None)
