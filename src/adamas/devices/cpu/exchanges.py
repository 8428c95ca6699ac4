"""Exchanges between ranks, which a worker starts and waits for through a callback, as it would call a kernel.

Python runs here with cold caches, several times more slowly than usual, so all that can be is prepared once.
"""

import ctypes
from functools import partial

import numpy as np

from adamas.compiler.plan import Buffer, Exchange, Release, Swap
from adamas.devices.base import Array
from adamas.devices.cpu.builtins import allocate
from adamas.kernels.cpu.runtime.plan_task import SCALARS
from adamas.process_group import SINGLE_PROCESS, ProcessGroup, Start, Wait

_MAX_PREPARED = 4096
_KernelType = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_ssize_t))


class Exchanger:
    """The state of a program's exchanges. The callback that it makes stands in the tables as a kernel would.

    After a kernel's usual scalars, the callback takes an exchange's number and the addresses of its buffers.
    """

    def __init__(self, ranks: ProcessGroup) -> None:
        self._ranks, self._is_memory_shared = ranks, False
        self._private_arena: Array | None = None
        self._bucket_numbers: dict[Buffer, int] = {}
        self._exchanges: list[tuple[Exchange, int]] = []
        self._prepared: dict[tuple[int, ...], tuple[Start, Array | None]] = {}
        self._waits: dict[int, Wait] = {}

    def make_callback(self) -> object:
        """Set `address` to a new callback's. The caller keeps it, so that there is no cycle."""
        callback = _KernelType(self._call)
        self.address = ctypes.cast(callback, ctypes.c_void_p).value or 0
        return callback

    def register(self, exchange: Exchange) -> int:
        """Return the number by which the callback will know an exchange."""
        bucket = self._bucket_numbers.setdefault(exchange.bucket, len(self._bucket_numbers))
        self._exchanges.append((exchange, bucket))
        return len(self._exchanges) - 1

    def common_arena(self, size: int) -> Array:
        """Return the common arena for the next run. All ranks must ask for it together."""
        shared = self._ranks.common_memory(size)
        self._is_memory_shared = shared is not None
        if shared is not None:
            return shared
        if self._private_arena is None:
            self._private_arena = allocate(size)
        return self._private_arena

    def _call(self, arguments: "ctypes._Pointer[ctypes.c_ssize_t]") -> None:
        try:
            number = arguments[SCALARS]
            exchange, bucket = self._exchanges[number]
            if not exchange.starts:
                self._waits.pop(bucket)()
                return
            address = arguments[SCALARS + 1]
            is_swap = isinstance(exchange, Swap)
            rows = ctypes.c_int64.from_address(arguments[SCALARS + 2]).value if is_swap else 0
            key = number, address, rows, self._is_memory_shared
            if key not in self._prepared:
                if len(self._prepared) >= _MAX_PREPARED:
                    self._prepared.clear()
                self._prepared[key] = self._prepare(exchange, address, rows)
            start, missing_rows = self._prepared[key]
            if missing_rows is not None:
                missing_rows[...] = 0
            # Within a machine the same cores move the bytes, and to do so beside a kernel spoils its caches.
            self._waits[bucket] = start(exchange.overlaps and self._ranks.machines > 1)
        except BaseException:
            with (
                self._ranks.in_lockstep()
            ):  # No exception can pass through native code, so this ends the job.
                raise

    def _prepare(self, exchange: Exchange, address: int, batch_rows: int) -> tuple[Start, Array | None]:
        """Return the function that starts an exchange, and any rows past a short batch to be zeroed."""
        ranks = self._ranks
        if isinstance(exchange, Release):
            return (ranks if self._is_memory_shared else SINGLE_PROCESS).start_barrier, None
        memory = (ctypes.c_char * exchange.bucket.size).from_address(address)
        bucket = np.frombuffer(memoryview(memory), np.float32)
        if not isinstance(exchange, Swap):
            return partial(ranks.start_sum, bucket), None
        matrix = bucket.reshape(-1, exchange.width)
        per_batch_row = len(matrix) // exchange.rows[-1]
        full_cuts = [cut * per_batch_row for cut in exchange.rows]
        # All rows come back, so that a rank which has none of its own computes on zeros.
        cuts = full_cuts if exchange.returns else [min(cut, batch_rows * per_batch_row) for cut in full_cuts]
        missing_rows = matrix[cuts[-1] :]
        start: Start
        if self._is_memory_shared:
            start = ranks.start_barrier
            missing_rows = matrix[max(cuts[-1], full_cuts[ranks.rank]) : full_cuts[ranks.rank + 1]]
        elif exchange.lines:
            start = ranks.plan_all_to_all(matrix, cuts, exchange.lines, exchange.returns)
        else:
            start = ranks.plan_all_gather(matrix, cuts)
        return start, missing_rows if len(missing_rows) else None
