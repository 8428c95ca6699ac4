"""Refusing to use Polars in a forked process, where it would wait for ever for its parent's threads.

This module imports no Polars, and is imported with `adamas.data`, so that it sees every fork. A process that
forks before Polars has started its threads is unaffected.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from adamas.errors import AdamasError

_THREADS = Path("/proc/self/task")
_POOL_THREAD = re.compile(rb"polars-\d|async-executor")
_was_used = _has_threads = _is_unusable = False


def check_polars_usable() -> None:
    """Call this before computing anything with Polars."""
    global _was_used
    if _is_unusable:
        raise AdamasError(
            "Tables and pipelines cannot be used in this process, because it was forked after Polars had "
            'started its threads. Start workers with multiprocessing.get_context("spawn"), or pass them the '
            "arrays that pipeline.arrays(table) gives."
        )
    _was_used = True


def _has_pool_threads() -> bool:
    """Polars cannot be asked without starting them. Where threads cannot be listed, any use counts."""
    if not _THREADS.is_dir():
        return _was_used
    for thread in _THREADS.iterdir():
        with suppress(OSError):  # The thread has ended.
            if _POOL_THREAD.match((thread / "comm").read_bytes()):
                return True
    return False


def _before_fork() -> None:
    global _has_threads
    _has_threads = _has_threads or ("polars" in sys.modules and _has_pool_threads())


def _in_child() -> None:
    global _is_unusable
    _is_unusable = _has_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
