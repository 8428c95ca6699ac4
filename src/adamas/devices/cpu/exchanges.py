"""Sums over ranks, which a worker starts and waits for as it would call a kernel."""

import ctypes
from collections.abc import Callable

import numpy as np

from adamas.kernels.cpu.driver import SCALARS
from adamas.ranks.group import Ranks

_Kernel = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_ssize_t))


class Exchanger:
    """After a kernel's usual arguments come a bucket's address, its bytes, and the `Exchange`'s flags."""

    def __init__(self, ranks: Ranks) -> None:
        waits: dict[int, Callable[[], None]] = {}

        def call(arguments: "ctypes._Pointer[ctypes.c_ssize_t]") -> None:
            address, size, starts, overlaps = arguments[SCALARS : SCALARS + 4]
            with ranks.in_lockstep():  # No exception could pass through the native loop.
                if starts:
                    bucket = np.frombuffer((ctypes.c_char * size).from_address(address), np.float32)
                    waits[address] = ranks.start_sum(bucket, bool(overlaps))
                else:
                    waits.pop(address)()

        self._kernel = _Kernel(call)
        self.address = ctypes.cast(self._kernel, ctypes.c_void_p).value or 0
