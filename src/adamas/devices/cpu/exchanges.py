"""Exchanges between ranks, which a worker starts and waits for as it would call a kernel.

Python runs here with cold caches, several times more slowly than usual. So all that can be is prepared once.
"""

import ctypes
from collections.abc import Sequence
from functools import partial

import numpy as np

from adamas.compiler.plan import Buffer, Exchange, Gather, Swap
from adamas.devices.base import Array
from adamas.kernels.cpu.driver import SCALARS
from adamas.ranks.group import Ranks, Start, Wait

_Kernel = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_ssize_t))


class _Transfer:
    """An exchange, from its start to its end."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._waits: list[Wait] = []
        self._starts: list[Start] = []
        self._absent: list[Array] = []
        self._prepared_for: object = None

    def start(self, exchange: Exchange, places: list[int]) -> None:
        if isinstance(exchange, Swap):
            places[-1] = ctypes.c_int64.from_address(places[-1]).value
        if (exchange, places) != self._prepared_for:
            self._prepare(exchange, places)
            self._prepared_for = exchange, places
        for rows in self._absent:
            rows[...] = 0
        # Within a machine the same cores move the bytes, and to do so beside a kernel only spoils its caches.
        overlaps = exchange.overlaps and self._ranks.machines > 1
        self._waits = [start(overlaps) for start in self._starts]

    def end(self) -> None:
        """No gather comes before a run's first step, so there may be nothing to wait for."""
        while self._waits:
            self._waits.pop()()

    def _prepare(self, exchange: Exchange, places: Sequence[int]) -> None:
        ranks, bucket, self._absent = self._ranks, _floats(places[0], exchange.bucket), []
        if isinstance(exchange, Gather):
            self._starts = [ranks.gatherer(bucket.reshape(exchange.lines[-1], -1), exchange.lines)]
        elif isinstance(exchange, Swap):
            depth = exchange.rows[-1] * exchange.positions
            inputs, slopes = bucket.reshape(depth, -1), _floats(places[1], exchange.slopes).reshape(depth, -1)
            rows = [min(cut, places[2]) * exchange.positions for cut in exchange.rows]
            self._absent = [inputs[rows[-1] :], slopes[rows[-1] :]] * (rows[-1] < depth)
            self._starts = [ranks.gatherer(slopes, rows), ranks.gatherer(inputs, rows, exchange.lines)]
        else:
            self._starts = [partial(ranks.start_sum, bucket)]


class Exchanger:
    """After a kernel's usual arguments come an exchange's number, and the addresses of its buffers."""

    def __init__(self, ranks: Ranks) -> None:
        # The callback must not refer to this object, which would then wait for the garbage collector.
        exchanges: list[tuple[Exchange, _Transfer]] = []

        def call(arguments: "ctypes._Pointer[ctypes.c_ssize_t]") -> None:
            try:
                exchange, transfer = exchanges[arguments[SCALARS]]
                if exchange.starts:
                    transfer.start(exchange, arguments[SCALARS + 1 : SCALARS + 1 + len(exchange.buffers)])
                else:
                    transfer.end()
            except BaseException:
                with ranks.in_lockstep():  # No exception could pass through the native loop.
                    raise

        self._ranks, self._exchanges, self._kernel = ranks, exchanges, _Kernel(call)
        self._transfers: dict[Buffer, _Transfer] = {}
        self.address = ctypes.cast(self._kernel, ctypes.c_void_p).value or 0

    def number(self, exchange: Exchange) -> int:
        self._exchanges.append(
            (exchange, self._transfers.setdefault(exchange.bucket, _Transfer(self._ranks)))
        )
        return len(self._exchanges) - 1

    def finish(self) -> None:
        """Wait for what a run's last step has left under way."""
        for transfer in self._transfers.values():
            transfer.end()


def _floats(address: int, buffer: Buffer) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * buffer.size).from_address(address)), np.float32)
