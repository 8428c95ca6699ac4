"""Exchanges between ranks, which a worker starts and waits for as it would call a kernel."""

import ctypes
from collections.abc import Callable

import numpy as np

from adamas.compiler.plan import Buffer, Exchange, Gather, Swap
from adamas.devices.base import Array
from adamas.kernels.cpu.driver import SCALARS
from adamas.ranks.group import Ranks

_Kernel = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_ssize_t))


class Exchanger:
    """After a kernel's usual arguments come an exchange's number, and the addresses of its buffers."""

    def __init__(self, ranks: Ranks) -> None:
        # The callback must not refer to this object, which would then wait for the garbage collector.
        exchanges: list[Exchange] = []
        waits: dict[Buffer, list[Callable[[], None]]] = {}

        def call(arguments: "ctypes._Pointer[ctypes.c_ssize_t]") -> None:
            with ranks.in_lockstep():  # No exception could pass through the native loop.
                exchange = exchanges[arguments[SCALARS]]
                if exchange.starts:
                    addresses = arguments[SCALARS + 1 : SCALARS + 1 + len(exchange.buffers)]
                    waits[exchange.bucket] = _start(ranks, exchange, addresses)
                else:
                    for wait in waits.pop(exchange.bucket, ()):  # No gather comes before a run's first step.
                        wait()

        self._exchanges, self._waits, self._kernel = exchanges, waits, _Kernel(call)
        self.address = ctypes.cast(self._kernel, ctypes.c_void_p).value or 0

    def number(self, exchange: Exchange) -> int:
        self._exchanges.append(exchange)
        return len(self._exchanges) - 1

    def finish(self) -> None:
        """Wait for what a run's last step has left under way."""
        while self._waits:
            for wait in self._waits.popitem()[1]:
                wait()


def _floats(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.float32)


def _start(ranks: Ranks, exchange: Exchange, addresses: list[int]) -> list[Callable[[], None]]:
    bucket, *others = (_floats(at, each.size) for at, each in zip(addresses, exchange.buffers, strict=True))
    # Within a machine the same cores move the bytes, and to do so between kernels' turns only spoils caches.
    overlaps = exchange.overlaps and ranks.machines > 1
    if isinstance(exchange, Gather):
        return [ranks.start_gather(bucket.reshape(exchange.lines[-1], -1), exchange.lines, overlaps)]
    if not isinstance(exchange, Swap):
        return [ranks.start_sum(bucket, overlaps)]

    present = ctypes.c_int64.from_address(addresses[-1]).value
    rows = [min(cut, present) * exchange.positions for cut in exchange.rows]
    depth, (start, stop) = exchange.rows[-1] * exchange.positions, rows[ranks.rank : ranks.rank + 2]
    strip, all_slopes = bucket.reshape(depth, -1), others[0].reshape(depth, -1)
    inputs = others[1].reshape(-1, exchange.lines[-1])[: stop - start]
    all_slopes[start:stop] = others[2].reshape(-1, all_slopes.shape[1])[: stop - start]
    strip[rows[-1] :] = all_slopes[rows[-1] :] = 0
    return [
        ranks.start_gather(all_slopes, rows, overlaps),
        ranks.start_swap(inputs, strip, rows, exchange.lines, overlaps),
    ]
