"""`max_different_graphs` of `torch_xla.compile`."""

import weakref

from torch_xla import _lazuli

# A loop may wrap its function, or enter its `with` block, anew each time, so the count lives here.
_graphs: weakref.WeakKeyDictionary[object, dict[int | None, set[int]]] = weakref.WeakKeyDictionary()


class GraphLimit:
    """Bounds the different graphs of a function, or of the block at a line of it."""

    def __init__(self, function: object, line: int | None, limit: int) -> None:
        self._seen = _graphs.setdefault(function, {}).setdefault(line, set())
        self._limit = limit

    def count_pending_graph(self) -> None:
        self._seen.add(hash(_lazuli.graph_text(None)))

    def check(self, name: str) -> None:
        if len(self._seen) > self._limit:
            raise RuntimeError(
                f"`{name}` has recorded {len(self._seen)} different graphs, but has "
                f"max_different_graphs={self._limit}. Its shapes or its branches change."
            )
