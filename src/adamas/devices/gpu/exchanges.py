"""A step that is cut where ranks add up their sums, which go through pinned host memory."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from adamas.compiler.plan import Buffer, Exchange
from adamas.devices.gpu.runtime import Allocation, Call, Runtime
from adamas.process_group import ProcessGroup


class CutStep:
    """Calling it queues a step. The device goes on with the next piece while the host sends a bucket."""

    def __init__(
        self,
        runtime: Runtime,
        ranks: ProcessGroup,
        items: Sequence[Call | Exchange],
        arena: Allocation,
        start: int,
    ) -> None:
        """`start` is where the plan's buffers begin in the arena."""
        self._runtime, self._ranks, self._arena, self._start = runtime, ranks, arena, start
        self._pieces: list[Callable[[], None] | Exchange] = []
        for _, run in groupby(items, type):
            own = list(run)
            calls = [each for each in own if isinstance(each, Call)]
            self._pieces += [runtime.record(calls)] if calls else [e for e in own if isinstance(e, Exchange)]
        buckets = {item.bucket for item in items if isinstance(item, Exchange)}
        self._pinned = {bucket: runtime.pinned(bucket.size) for bucket in buckets}

    def __call__(self) -> None:
        runtime = self._runtime
        arriving: list[tuple[Exchange, Callable[[], None]]] = []
        waits: dict[Buffer, Callable[[], None]] = {}

        def send() -> None:
            while arriving:
                exchange, wait = arriving.pop(0)
                wait()
                bucket = self._pinned[exchange.bucket].view(np.float32)
                waits[exchange.bucket] = self._ranks.start_sum(bucket, exchange.overlaps)

        for piece in self._pieces:
            if not isinstance(piece, Exchange):
                piece()
                send()
                continue
            place = self._arena, self._start + piece.bucket.offset, self._pinned[piece.bucket]
            if piece.starts:
                arriving.append((piece, runtime.download(*place)))
            else:
                send()
                waits.pop(piece.bucket)()
                runtime.write(*place)
