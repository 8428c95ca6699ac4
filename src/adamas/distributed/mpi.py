"""The process group over mpi4py. Every collective is non-blocking, so that every wait can time out."""

import atexit
import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn, final

import numpy as np
from numpy.typing import NDArray

from adamas.devices import launcher
from adamas.distributed.messaging import MessagingGroup
from adamas.distributed.shared_memory import map_shared_memory
from adamas.errors import AdamasError
from adamas.extras import require
from adamas.process_group import SINGLE_PROCESS, ProcessGroup, Start, Wait

_DEFAULT_TIMEOUT_SECONDS = 1800.0
_SPIN_SECONDS = 0.5  # A transfer advances only while both ends poll it, so a short wait does not sleep.
_SLEEP_SHARE = 2e-4  # A longer wait sleeps between polls, for this share of the time that it has lasted.
_PROGRESS_INTERVAL_SECONDS = 1e-3  # Each poll in the background takes a core from the kernels for a moment.
_MIN_BACKGROUND_BYTES = 1 << 16  # A smaller transfer goes at once, and is not worth waking a thread.
_MAX_ELEMENTS = 1 << 28  # Before MPI 4, a count is a C int.
_FLOAT_BYTES = 4
_yield_core = getattr(os, "sched_yield", partial(time.sleep, 0))


def join() -> ProcessGroup:
    """Initialize MPI, unless the user has, and return the group of all the job's ranks."""
    timeout = _timeout()
    package = require("mpi4py", "Running on several ranks")
    if "mpi4py.MPI" not in sys.modules:
        package.rc.initialize = False
        package.rc.finalize = True
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise AdamasError(
            f"mpi4py found no MPI library ({str(error).splitlines()[0]}). "
            "Load your cluster's MPI module, or else: pip install mpich"
        ) from None
    if MPI.Is_finalized():
        raise AdamasError("MPI has been finalized in this process, and cannot start again.")
    if not MPI.Is_initialized():
        _initialize(MPI, timeout)
    if MPI.COMM_WORLD.Get_size() == 1:
        if (announced := launcher.announced_count() or 1) > 1:
            raise AdamasError(
                f"The launcher started {announced} ranks, but MPI sees each alone, so each would do all the "
                "work. Use the mpiexec of the MPI library that mpi4py loads, or give srun --mpi=pmi2 or "
                "--mpi=pmix."
            )
        return SINGLE_PROCESS
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise AdamasError("MPI was started for one thread, but Adamas needs MPI_THREAD_SERIALIZED or more.")
    return MpiProcessGroup(MPI, timeout)


def _timeout() -> float:
    text = os.environ.get("ADAMAS_RANK_TIMEOUT") or str(_DEFAULT_TIMEOUT_SECONDS)
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise AdamasError(f"ADAMAS_RANK_TIMEOUT must be a number of seconds above 0, but is {text[:40]!r}.")


def _print_last_words(message: str) -> None:
    """Flush standard output and print an error, before an exit that flushes nothing."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        sys.stderr.write(f"{message}\n")
        sys.stderr.flush()


def _initialize(mpi: Any, timeout: float) -> None:
    """Call MPI_Init_thread under a watchdog, since it waits for every rank and cannot be interrupted."""
    is_done = threading.Event()
    deadline = time.monotonic() + timeout

    def watch() -> None:
        misses = 0
        while not is_done.wait(0.5):
            misses = misses + 1 if launcher.has_lost_a_neighbour() else 0
            if misses > 2 or time.monotonic() > deadline:
                what = "ended before it" if misses > 2 else f"took over {timeout:g} s, and never"
                _print_last_words(f"Another rank {what} joined the job.")
                os._exit(1)

    threading.Thread(target=watch, name="adamas-join", daemon=True).start()
    try:
        try:
            init_thread = ctypes.CDLL(mpi.__file__).MPI_Init_thread  # Unlike mpi4py, ctypes releases the GIL.
        except (OSError, AttributeError):
            mpi.Init_thread(mpi.THREAD_MULTIPLE)
        else:
            init_thread(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    finally:
        is_done.set()


@final
class MpiProcessGroup(MessagingGroup):
    def __init__(self, mpi: Any, timeout: float) -> None:
        self._mpi = mpi
        self._timeout = timeout
        self._pid = os.getpid()
        self.rank = mpi.COMM_WORLD.Get_rank()
        self.count = mpi.COMM_WORLD.Get_size()
        self._lock = threading.Lock()  # Only one thread at a time may call MPI.
        self._background_requests: list[Any] = []
        self._has_background_requests = threading.Event()
        self._common_memory: NDArray[Any] | None = None
        self._common_bytes = 0
        self._datatypes: dict[tuple[int, int], Any] = {}
        # Microsoft's MPI has no Idup. Once all ranks are known to be here, Dup does not block for long.
        self._wait([mpi.COMM_WORLD.Ibarrier()])
        self._comm = mpi.COMM_WORLD.Dup()  # This keeps our messages separate from the user's.
        self.machines = len(set(self.gather_bytes(mpi.Get_processor_name().encode())))
        threading.Thread(target=self._poll_in_background, name="adamas-sums", daemon=True).start()
        atexit.register(self._leave)

    def gather_bytes(self, message: bytes) -> list[bytes]:
        sizes = np.zeros(self.count, np.int64)
        self._wait([self._start(self._comm.Iallgather, np.array([len(message)], np.int64), sizes)])
        if sizes.sum() >= 2**31:
            self.refuse(f"The ranks have {sizes.sum():,} bytes to tell each other, and the limit is 2 GiB.")
        received = np.empty(sizes.sum(), np.uint8)
        self._wait([self._start(self._comm.Iallgatherv, np.frombuffer(message, np.uint8), [received, sizes])])
        return [part.tobytes() for part in np.split(received, sizes.cumsum()[:-1])]

    def broadcast(self, array: NDArray[Any]) -> None:
        self._wait([self._start(self._comm.Ibcast, chunk) for chunk in _chunks(array)])

    def start_sum(self, array: NDArray[Any], overlaps: bool = False) -> Wait:
        requests = [self._start(self._comm.Iallreduce, self._mpi.IN_PLACE, chunk) for chunk in _chunks(array)]
        return self._track(requests, array.nbytes, overlaps)

    def start_barrier(self, overlaps: bool = False) -> Wait:
        return partial(self._wait, [self._start(self._comm.Ibarrier)])

    def plan_all_gather(self, matrix: NDArray[Any], rows: Sequence[int]) -> Start:
        counts = [(stop - start) * matrix.shape[1] for start, stop in pairwise(rows)]
        return self._plan(matrix, self._comm.Iallgatherv, self._mpi.IN_PLACE, [matrix, counts])

    def plan_all_to_all(
        self, matrix: NDArray[Any], rows: Sequence[int], columns: Sequence[int], back: bool
    ) -> Start:
        # Each side lists a buffer and, for every rank, a count of rows, an offset and a strided datatype.
        # So MPI takes each block where it lies. A rank sends nothing to itself.
        rank, width = self.rank, columns[-1]
        heights = [stop - start for start, stop in pairwise(rows)]
        datatypes = [self._strided_type(stop - start, width) for start, stop in pairwise(columns)]
        own_rows = [
            matrix,
            [0 if other == rank else heights[rank] for other in range(self.count)],
            [_FLOAT_BYTES * (rows[rank] * width + column) for column in columns[:-1]],
            datatypes,
        ]
        # MPI refuses two buffers with one start. The first element never travels, so this one leaves it out.
        own_columns = [
            matrix.reshape(-1)[1:],
            [0 if other == rank else heights[other] for other in range(self.count)],
            [_FLOAT_BYTES * max(row * width + columns[rank] - 1, 0) for row in rows[:-1]],
            [datatypes[rank]] * self.count,
        ]
        sent, received = (own_columns, own_rows) if back else (own_rows, own_columns)
        return self._plan(matrix, self._comm.Ialltoallw, sent, received)

    def common_memory(self, size: int) -> NDArray[Any] | None:
        if size > self._common_bytes and self.machines == 1:
            self._common_memory = map_shared_memory(self, size)
            self._common_bytes = size
        return self._common_memory

    def abort(self, reason: str) -> NoReturn:
        _print_last_words(f"Rank {self.rank} ends the job. {reason}")
        time.sleep(0.1)  # The launcher drops output that it has not yet passed on.
        self._mpi.COMM_WORLD.Abort(1)
        os._exit(1)

    def _strided_type(self, width: int, stride: int) -> Any:
        """Return the MPI datatype of `width` adjacent floats in a row of `stride`."""
        with self._lock:
            if (width, stride) not in self._datatypes:
                block = self._mpi.FLOAT.Create_contiguous(width)
                self._datatypes[width, stride] = block.Create_resized(0, _FLOAT_BYTES * stride).Commit()
                block.Free()
            return self._datatypes[width, stride]

    def _plan(self, matrix: NDArray[Any], collective: Callable[..., Any], *buffers: object) -> Start:
        return lambda overlaps: self._track([self._start(collective, *buffers)], matrix.nbytes, overlaps)

    def _start(self, collective: Callable[..., Any], *arguments: object) -> Any:
        """Start a non-blocking collective, and return its request."""
        if self._pid != os.getpid():
            raise AdamasError("A process that was forked from a rank is not a rank itself.")
        with self._lock:
            return collective(*arguments)

    def _track(self, requests: list[Any], size: int, overlaps: bool) -> Wait:
        """Return a function that waits for the requests. Large ones that overlap are polled meanwhile."""
        if overlaps and size >= _MIN_BACKGROUND_BYTES:
            with self._lock:
                self._background_requests += requests
                self._has_background_requests.set()
        return partial(self._wait, requests)

    def _wait(self, requests: list[Any]) -> None:
        began = time.monotonic()
        try:
            while True:
                with self._lock:
                    if self._mpi.Request.Testall(requests):
                        return
                waited = time.monotonic() - began
                if waited < _SPIN_SECONDS:
                    _yield_core()
                elif waited < self._timeout:
                    time.sleep(_SLEEP_SHARE * min(waited, 50))
                else:
                    self.abort(f"It waited {self._timeout:g} s for another rank (ADAMAS_RANK_TIMEOUT).")
        except BaseException as error:  # A collective cannot be withdrawn.
            self.abort(f"{error!r} came while it waited for the others.")

    def _poll_in_background(self) -> None:
        """Poll the overlapping transfers, since most MPI libraries advance them only inside a call."""
        while self._has_background_requests.wait():
            with self._lock:
                if self._mpi.Request.Testall(self._background_requests):
                    self._background_requests.clear()
                    self._has_background_requests.clear()
            time.sleep(_PROGRESS_INTERVAL_SECONDS)

    def _leave(self) -> None:
        """Tell the other ranks that this one is exiting, or they and MPI_Finalize would wait for ever."""
        if self._pid != os.getpid() or self._mpi.Is_finalized():
            return
        uncaught = getattr(sys, "last_value", None)
        if uncaught is not None and uncaught is not self.shared_error:
            self.abort(f"It failed with {type(uncaught).__name__}.")
        self._timeout = math.inf  # Rank 0 may have long work of its own left.
        self.announce_end()
        for datatype in self._datatypes.values():  # Otherwise MPICH complains of a leak.
            datatype.Free()


def _chunks(array: NDArray[Any]) -> list[NDArray[Any]]:
    flat = array.reshape(-1)
    return [flat[start : start + _MAX_ELEMENTS] for start in range(0, len(flat), _MAX_ELEMENTS)]
