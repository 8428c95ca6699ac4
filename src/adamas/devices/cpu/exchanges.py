"""Exchanges between ranks, which a worker starts and waits for as it would call a kernel.

Python runs here with cold caches, several times more slowly than usual. So all that can be is prepared once.
"""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np

from adamas.compiler.plan import Buffer, Exchange, Release, Swap
from adamas.devices.base import Array
from adamas.kernels.cpu.driver import SCALARS
from adamas.process_group import SINGLE_PROCESS, ProcessGroup, Start, Wait

_MOST_PREPARED = 4096
_Kernel = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_ssize_t))


class _Transfers:
    """Apart from the callback's owner, which would otherwise wait for the garbage collector."""

    def __init__(self, ranks: ProcessGroup) -> None:
        self.exchanges: list[tuple[Exchange, int]] = []
        """Each with the number of its bucket."""
        self.is_common = False
        """Whether all ranks map the same common arena."""
        self._ranks = ranks
        self._prepared: dict[tuple[int, ...], tuple[Start, Array | None]] = {}
        self._waits: dict[int, Wait] = {}

    def call(self, arguments: "ctypes._Pointer[ctypes.c_ssize_t]") -> None:
        try:
            exchange, bucket = self.exchanges[number := arguments[SCALARS]]
            if not exchange.starts:
                self._waits.pop(bucket)()
                return
            is_swap = isinstance(exchange, Swap)
            rows = ctypes.c_int64.from_address(arguments[SCALARS + 2]).value if is_swap else 0
            address = arguments[SCALARS + 1]
            if (key := (number, address, rows, self.is_common)) not in self._prepared:
                if len(self._prepared) >= _MOST_PREPARED:
                    self._prepared.clear()
                self._prepared[key] = self._prepare(exchange, address, rows)
            start, absent = self._prepared[key]
            if absent is not None:
                absent[...] = 0
            # Within a machine the same cores move the bytes, and to do so beside a kernel spoils its caches.
            self._waits[bucket] = start(exchange.overlaps and self._ranks.machines > 1)
        except BaseException:
            with self._ranks.in_lockstep():  # No exception could pass through the native loop.
                raise

    def _prepare(self, exchange: Exchange, address: int, batch_rows: int) -> tuple[Start, Array | None]:
        """Also gives the rows that a short batch lacks, as far as they are this rank's to clear."""
        ranks, memory = self._ranks, (ctypes.c_char * exchange.bucket.size).from_address(address)
        if isinstance(exchange, Release):
            return (ranks if self.is_common else SINGLE_PROCESS).start_barrier, None
        bucket = np.frombuffer(memoryview(memory), np.float32)
        if not isinstance(exchange, Swap):
            return partial(ranks.start_sum, bucket), None
        matrix = bucket.reshape(-1, exchange.width)
        each = len(matrix) // exchange.rows[-1]
        # All rows return, so that a rank which only keeps in step computes on zeros.
        cuts = [cut * each for cut in exchange.rows]
        rows = cuts if exchange.returns else [min(cut, batch_rows * each) for cut in cuts]
        if self.is_common:
            start: Start = ranks.start_barrier
            absent = matrix[max(rows[-1], cuts[ranks.rank]) : cuts[ranks.rank + 1]]
        elif exchange.lines:
            start, absent = ranks.swapper(matrix, rows, exchange.lines, exchange.returns), matrix[rows[-1] :]
        else:
            start, absent = ranks.gatherer(matrix, rows), matrix[rows[-1] :]
        return start, absent if len(absent) else None


class Exchanger:
    """After a kernel's usual arguments come an exchange's number, and the addresses of its buffers."""

    def __init__(self, ranks: ProcessGroup, allocate: Callable[[int], Array]) -> None:
        self._ranks, self._allocate, self._transfers = ranks, allocate, _Transfers(ranks)
        self._kernel = _Kernel(self._transfers.call)
        self._buckets: dict[Buffer, int] = {}
        self._own_arena: Array | None = None
        self.address = ctypes.cast(self._kernel, ctypes.c_void_p).value or 0

    def number(self, exchange: Exchange) -> int:
        self._transfers.exchanges.append(
            (exchange, self._buckets.setdefault(exchange.bucket, len(self._buckets)))
        )
        return len(self._transfers.exchanges) - 1

    def arena(self, size: int) -> Array:
        """The common one, for the next run. All ranks ask for it together."""
        common = self._ranks.common_memory(size)
        self._transfers.is_common = common is not None
        if common is not None:
            return common
        if self._own_arena is None:
            self._own_arena = self._allocate(size)
        return self._own_arena
