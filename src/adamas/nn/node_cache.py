"""Caching what an analysis found out about nodes, so that running it at each layer takes linear time."""

from typing import Generic, TypeVar

from adamas.graph.value import Value

Result = TypeVar("Result")

_MAX_ENTRIES = 20_000


class NodeCache(Generic[Result]):
    """Results by node. It is keyed by digest, so it keeps no graph alive, and it empties itself when full."""

    def __init__(self) -> None:
        self._results: dict[bytes, Result] = {}

    def get(self, node: Value) -> Result | None:
        return self._results.get(node.digest)

    def put(self, node: Value, result: Result) -> None:
        if len(self._results) >= _MAX_ENTRIES:
            self._results.clear()
        self._results[node.digest] = result
