"""Ranks over mpi4py. No call blocks inside MPI, so that every wait can end."""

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
from operator import mul
from typing import Any, NoReturn, final

import numpy as np
from numpy.typing import NDArray

from adamas.distributed import launch, per_rank, shared_memory
from adamas.errors import AdamasError
from adamas.extras import require
from adamas.process_group import LEFT, SINGLE_PROCESS, Each, ProcessGroup, Start, Wait

_PATIENCE = 1800.0
_EAGER_SECONDS = 0.5  # A transfer moves only while both ends ask after it, so a short wait does not sleep.
_NAP_SECONDS = 2e-4
_SECONDS_BETWEEN_NUDGES = 1e-3  # Each takes a core from the kernels for a moment.
_LEAST_OVERLAPPING_BYTES = 1 << 16  # Less goes at once, and is not worth waking a thread.
_MOST_ELEMENTS = 1 << 28  # Before MPI 4, a count is a C int.
_give_way = getattr(os, "sched_yield", partial(time.sleep, 0))


def _patience() -> float:
    given = os.environ.get("ADAMAS_RANK_TIMEOUT") or str(_PATIENCE)
    with suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise AdamasError(f"ADAMAS_RANK_TIMEOUT must be a number of seconds above 0, but is {given[:40]!r}.")


def _say(why: str) -> None:
    for stream, text in ((sys.stdout, ""), (sys.stderr, f"{why}\n")):
        with suppress(OSError, ValueError):
            stream.write(text)
            stream.flush()


def join() -> ProcessGroup:
    patience, package = _patience(), require("mpi4py", "Running on several ranks")
    if "mpi4py.MPI" not in sys.modules:
        package.rc.initialize, package.rc.finalize = False, True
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
        _initialize(MPI, patience)
    count, announced = MPI.COMM_WORLD.Get_size(), launch.announced_count() or 1
    if count == 1 and announced > 1:
        raise AdamasError(
            f"The launcher started {announced} ranks, but MPI sees each alone, so each would do all the "
            "work. Use the mpiexec of the MPI library that mpi4py loads, or give srun --mpi=pmi2 or "
            "--mpi=pmix."
        )
    if count > 1 and MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise AdamasError("MPI was started for one thread, but Adamas needs MPI_THREAD_SERIALIZED or more.")
    return MpiProcessGroup(MPI, patience) if count > 1 else SINGLE_PROCESS


def _initialize(mpi: Any, patience: float) -> None:
    """It lasts until every rank has come, and cannot be broken off, so a thread watches over it."""
    is_done, deadline = threading.Event(), time.monotonic() + patience

    def watch() -> None:
        misses = 0
        while not is_done.wait(0.5):
            misses = (misses + 1) * launch.has_lost_a_neighbour()
            if misses > 2 or time.monotonic() > deadline:
                what = "ended before it" if misses > 2 else f"took over {patience:g} s, and never"
                _say(f"Another rank {what} joined the job.")
                os._exit(1)

    threading.Thread(target=watch, name="adamas-join", daemon=True).start()
    try:
        try:
            start = ctypes.CDLL(mpi.__file__).MPI_Init_thread  # Unlike mpi4py, ctypes lets the thread run.
        except (OSError, AttributeError):
            mpi.Init_thread(mpi.THREAD_MULTIPLE)
        else:
            start(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    finally:
        is_done.set()


@final
class MpiProcessGroup(ProcessGroup):
    def __init__(self, mpi: Any, patience: float) -> None:
        self._mpi, self._patience, self._process = mpi, patience, os.getpid()
        self.rank, self.count = mpi.COMM_WORLD.Get_rank(), mpi.COMM_WORLD.Get_size()
        self._calling = threading.Lock()
        self._overlapping: list[Any] = []
        self._common: NDArray[Any] | None = None
        self._common_bytes = 0
        self._kinds: dict[tuple[int, int], Any] = {}
        self._has_overlapping = threading.Event()
        # Microsoft's MPI has no Idup. Once all ranks are known to be here, Dup does not block for long.
        self._wait([mpi.COMM_WORLD.Ibarrier()])
        self._comm = mpi.COMM_WORLD.Dup()  # Apart from any messages of the user's own.
        self.machines = len(set(self.swap(mpi.Get_processor_name().encode())))
        threading.Thread(target=self._keep_moving, name="adamas-sums", daemon=True).start()
        atexit.register(self._leave)

    def swap(self, message: bytes) -> list[bytes]:
        sizes = np.zeros(self.count, np.int64)
        self._wait([self._start(self._comm.Iallgather, np.array([len(message)], np.int64), sizes)])
        if sizes.sum() >= 2**31:
            self.refuse(f"The ranks have {sizes.sum():,} bytes to tell each other, and the limit is 2 GiB.")
        whole = np.empty(sizes.sum(), np.uint8)
        self._wait([self._start(self._comm.Iallgatherv, np.frombuffer(message, np.uint8), [whole, sizes])])
        return [part.tobytes() for part in np.split(whole, sizes.cumsum()[:-1])]

    def on_each(self, topic: str, work: Callable[[], Each]) -> list[Each]:
        return per_rank.on_each(self, topic, work)

    def broadcast(self, array: NDArray[Any]) -> None:
        self._wait([self._start(self._comm.Ibcast, piece) for piece in _pieces(array)])

    def start_sum(self, array: NDArray[Any], overlaps: bool = False) -> Wait:
        requests = [self._start(self._comm.Iallreduce, self._mpi.IN_PLACE, piece) for piece in _pieces(array)]
        return self._under_way(requests, overlaps * array.nbytes)

    def gatherer(self, matrix: NDArray[Any], rows: Sequence[int]) -> Start:
        counts = [(stop - start) * matrix.shape[1] for start, stop in pairwise(rows)]
        return self._starter(matrix, self._comm.Iallgatherv, self._mpi.IN_PLACE, [matrix, counts])

    def swapper(self, matrix: NDArray[Any], rows: Sequence[int], columns: Sequence[int], back: bool) -> Start:
        """MPI takes each block where it lies, in a contiguous float32 matrix."""
        rank, others = self.rank, [other != self.rank for other in range(self.count)]
        counts, width = [stop - start for start, stop in pairwise(rows)], columns[-1]
        kinds = [self._part_of_row(stop - start, width) for start, stop in pairwise(columns)]
        across = [4 * (rows[rank] * width + column) for column in columns[:-1]]
        own_rows = [matrix, [counts[rank] * is_other for is_other in others], across, kinds]
        # MPI refuses two buffers with one start. The first element never travels, so this one leaves it out.
        down = [4 * max(row * width + columns[rank] - 1, 0) for row in rows[:-1]]
        own_columns = [
            matrix.reshape(-1)[1:],
            list(map(mul, counts, others)),
            down,
            [kinds[rank]] * self.count,
        ]
        sent, got = (own_columns, own_rows) if back else (own_rows, own_columns)
        return self._starter(matrix, self._comm.Ialltoallw, sent, got)

    def start_barrier(self, overlaps: bool = False) -> Wait:
        return partial(self._wait, [self._start(self._comm.Ibarrier)])

    def common_memory(self, size: int) -> NDArray[Any] | None:
        if size > self._common_bytes and self.machines == 1:
            self._common, self._common_bytes = shared_memory.mapped(self, size), size
        return self._common

    def _starter(self, matrix: NDArray[Any], call: Callable[..., Any], *buffers: object) -> Start:
        return lambda overlaps: self._under_way([self._start(call, *buffers)], overlaps * matrix.nbytes)

    def _part_of_row(self, width: int, stride: int) -> Any:
        with self._calling:
            if (width, stride) not in self._kinds:
                run = self._mpi.FLOAT.Create_contiguous(width)
                self._kinds[width, stride] = run.Create_resized(0, 4 * stride).Commit()
                run.Free()
            return self._kinds[width, stride]

    def _under_way(self, requests: list[Any], overlapping_bytes: int) -> Wait:
        if overlapping_bytes >= _LEAST_OVERLAPPING_BYTES:
            with self._calling:
                self._overlapping += requests
                self._has_overlapping.set()
        return partial(self._wait, requests)

    def abort(self, why: str) -> NoReturn:
        _say(f"Rank {self.rank} ends the job. {why}")
        time.sleep(0.1)  # The launcher drops what it has not yet passed on.
        self._mpi.COMM_WORLD.Abort(1)
        os._exit(1)

    def _start(self, call: Callable[..., Any], *arguments: object) -> Any:
        if self._process != os.getpid():
            raise AdamasError("A process that was forked from a rank is not a rank itself.")
        with self._calling:
            return call(*arguments)

    def _wait(self, requests: list[Any]) -> None:
        began = time.monotonic()
        try:
            while True:
                with self._calling:
                    if self._mpi.Request.Testall(requests):
                        return
                if (waited := time.monotonic() - began) < _EAGER_SECONDS:
                    _give_way()
                elif waited < self._patience:
                    time.sleep(_NAP_SECONDS * min(waited, 50))
                else:
                    self.abort(f"It waited {self._patience:g} s for another rank (ADAMAS_RANK_TIMEOUT).")
        except BaseException as error:  # A collective cannot be withdrawn.
            self.abort(f"{error!r} came while it waited for the others.")

    def _keep_moving(self) -> None:
        """Most libraries advance a collective only inside a call."""
        while self._has_overlapping.wait():
            with self._calling:
                if self._mpi.Request.Testall(self._overlapping):
                    self._overlapping.clear()
                    self._has_overlapping.clear()
            time.sleep(_SECONDS_BETWEEN_NUDGES)

    def _leave(self) -> None:
        """Finalizing waits for all ranks, so whichever is still waiting for this one must hear of it."""
        if self._process != os.getpid() or self._mpi.Is_finalized():
            return
        error = getattr(sys, "last_value", None)
        if error is not None and error is not self.shared_error:
            self.abort(f"It failed with {type(error).__name__}.")
        self._patience = math.inf  # Rank 0 may have long work of its own left.
        while any(topic != LEFT for topic, _ in self.exchange(LEFT, None)):
            pass
        for kind in self._kinds.values():  # Or MPICH complains of a leak.
            kind.Free()


def _pieces(array: NDArray[Any]) -> list[NDArray[Any]]:
    flat = array.reshape(-1)
    return [flat[start : start + _MOST_ELEMENTS] for start in range(0, len(flat), _MOST_ELEMENTS)]
