"""Running a step in segments, between which ranks add up their sums through pinned host memory."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from adamas.compiler.plan import Buffer, Exchange
from adamas.devices.gpu.runtime import Allocation, Call, Runtime
from adamas.process_group import ProcessGroup


class SegmentedStep:
    """Calling this queues one step. The device runs the next segment while the host sends a bucket."""

    def __init__(
        self,
        runtime: Runtime,
        ranks: ProcessGroup,
        items: Sequence[Call | Exchange],
        arena: Allocation,
        start: int,
    ) -> None:
        """Record the calls between exchanges. `start` is where the plan's buffers begin in the arena."""
        self._runtime, self._ranks, self._arena, self._start = runtime, ranks, arena, start
        self._segments: list[Callable[[], None] | Exchange] = []
        for _, run in groupby(items, type):
            neighbours = list(run)
            calls = [each for each in neighbours if isinstance(each, Call)]
            self._segments += (
                [runtime.record(calls)] if calls else [e for e in neighbours if isinstance(e, Exchange)]
            )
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

        for segment in self._segments:
            if not isinstance(segment, Exchange):
                segment()
                send()
                continue
            place = self._arena, self._start + segment.bucket.offset, self._pinned[segment.bucket]
            if segment.starts:
                arriving.append((segment, runtime.download(*place)))
            else:
                send()
                waits.pop(segment.bucket)()
                runtime.write(*place)
