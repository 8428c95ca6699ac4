"""Ending the process at a second Ctrl-C or SIGTERM, while the main thread cannot act on the first.

Python runs signal handlers only between bytecodes of the main thread, so a long native call holds them up.
Its C-level handler still writes each signal to the wakeup socket at once, and a thread reads that.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 1.0  # A block that ends this soon after the second signal may still save a checkpoint.
_DUPLICATE_SECONDS = 0.05  # A wrapper such as `timeout` may pass on a signal that its child got as well.
_NOT_WATCHED = nullcontext()
MIN_KILLABLE_WORK = 1_000_000_000
"""A native call of fewer operations ends so soon that it needs no watching."""


@dataclass
class _Block:
    """One `with` block of `exit_on_second_signal`."""

    earlier_wakeup: int = -1
    """The descriptor that an event loop was listening on, to which signals are passed on."""
    first_signal_time: float | None = None
    has_ended: threading.Event = field(default_factory=threading.Event)


class _Watchdog:
    def __init__(self) -> None:
        self.reader, self.writer = socket.socketpair()
        self.reader.settimeout(None)
        self.writer.setblocking(False)
        self.block = _Block()
        """The block that is being watched, or else the last one."""
        self.block.has_ended.set()
        threading.Thread(target=self._watch, name="adamas signal watchdog", daemon=True).start()

    def _watch(self) -> None:
        while message := self.reader.recv(1):
            block, number, now = self.block, message[0], time.monotonic()
            if block.earlier_wakeup >= 0:
                with suppress(OSError):
                    os.write(block.earlier_wakeup, message)
            if number not in _SIGNALS:
                continue
            if block.first_signal_time is None:
                block.first_signal_time = now
                continue
            is_duplicate = now - block.first_signal_time <= _DUPLICATE_SECONDS
            if not is_duplicate and not block.has_ended.wait(_GRACE_SECONDS):
                os._exit(128 + number)


@cache
def _watchdog() -> _Watchdog | None:
    """Return the process's watchdog, or None if the system allows no more threads or sockets."""
    with suppress(RuntimeError, OSError):
        return _Watchdog()
    return None


@contextmanager
def exit_on_second_signal() -> Iterator[None]:
    """Exit the process if two signals come during this block, and it is still running a second later."""
    watchdog = _watchdog() if threading.current_thread() is threading.main_thread() else None
    if watchdog is None or not watchdog.block.has_ended.is_set():
        yield
        return
    block, earlier = _Block(), None
    try:
        watchdog.block = block
        earlier = block.earlier_wakeup = signal.set_wakeup_fd(watchdog.writer.fileno())
        yield
    finally:
        block.has_ended.set()
        if earlier is not None:
            signal.set_wakeup_fd(earlier)


def killable(work: int) -> AbstractContextManager[None]:
    """Return `exit_on_second_signal()` if a native call of `work` operations is long enough to need it."""
    return exit_on_second_signal() if work >= MIN_KILLABLE_WORK else _NOT_WATCHED


def _forget_watchdog() -> None:
    """Drop the parent's watchdog in a child of fork, which must not report its own signals to it."""
    if _watchdog.cache_info().currsize and (watchdog := _watchdog()):
        if not watchdog.block.has_ended.is_set():
            signal.set_wakeup_fd(watchdog.block.earlier_wakeup)
        watchdog.reader.close()
        watchdog.writer.close()
    _watchdog.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_watchdog)
