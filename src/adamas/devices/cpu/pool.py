"""The process's one pool of helper threads. `adamas.kernels.cpu.runtime.scheduler` says how they share work.

A helper is a Python thread that stays in native code, where it needs no GIL, even to sleep or to wake up.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from adamas.devices.cpu import system
from adamas.devices.cpu.builtins import address_of, allocate, c_function, function_address, keep_for_ever
from adamas.devices.cpu.machine import host
from adamas.devices.cpu.objects import NativeFunction, load_if_possible
from adamas.kernels.cpu.runtime import scheduler
from adamas.kernels.cpu.runtime.scheduler import Pool
from adamas.kernels.language import Builder

_state = allocate(8 * (Pool.SLEEPERS + system.MAX_THREADS)).view(np.int64)
keep_for_ever(_state)  # Helpers still read it while Python shuts down.
ADDRESS = address_of(_state)

_serve: NativeFunction | None = None
_started = 1
_starting = threading.Lock()


def run(function: int, arguments: int, tasks: int, first_stage: int, threads: int) -> None:
    """Run a job's tasks on this thread and on up to `threads - 1` helpers, and wait until all are done.

    `function` and `arguments` are addresses, and `first_stage` is the number of tasks in the first stage.
    """
    if threads > _started:
        start_helpers(threads)
    run_job_function().call(ADDRESS, function, arguments, tasks, first_stage, threads)


@cache
def run_job_function() -> NativeFunction:
    """Return the scheduler's entry, which other generated code may call too."""
    return _load(scheduler.run_job)


def _load(generator: Callable[..., Builder]) -> NativeFunction:
    machine = host()
    function = NativeFunction(generator.__name__.encode(), machine, lambda: generator(x86=machine.is_x86))
    keep_for_ever(function)
    return function


def start_helpers(threads: int) -> None:
    """Start helpers until there are `threads` workers, counting the caller, or the system allows no more."""
    global _serve, _started
    if threads <= _started:
        return
    _serve = _serve or load_if_possible(lambda: _load(scheduler.serve))
    if _serve is None:
        return
    new_lock = c_function("PyThread_allocate_lock", ctypes.c_void_p)
    acquire_lock = c_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    with _starting:
        while _started < min(threads, system.MAX_THREADS):
            lock = new_lock()
            acquire_lock(lock, 1)
            # The number is used up first, so that after a Ctrl-C here no two helpers can have the same.
            worker = _started
            _started += 1
            try:
                threading.Thread(
                    target=_serve.call, args=(ADDRESS, worker, lock), name=f"adamas-{worker}", daemon=True
                ).start()
            except RuntimeError:  # Fewer workers give the same result.
                _started = worker
                c_function("PyThread_free_lock", None, ctypes.c_void_p)(lock)
                return
            _state[Pool.STARTED] = _started


def sleeping_helpers() -> int:
    """Return how many helpers are blocked, and so use no processor time."""
    return int(np.count_nonzero(_state[Pool.SLEEPERS :]))


def _reset() -> None:
    """Put the pool in its first state, with no helper and no job."""
    global _started, _starting
    _started, _starting = 1, threading.Lock()
    _state[:] = 0
    _state[Pool.STARTED] = _started
    _state[[Pool.YIELD, Pool.NAP, Pool.NAP_ARGUMENT]] = system.waiting_calls()
    _state[Pool.ACQUIRE_LOCK] = function_address("PyThread_acquire_lock")
    _state[Pool.RELEASE_LOCK] = function_address("PyThread_release_lock")


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)  # A child of fork has none of its parent's threads.
