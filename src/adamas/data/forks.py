"""Refusing to use Polars in a forked process, where it would wait for ever for its parent's threads.

This module imports no Polars, and is imported with `adamas`, so that it sees every fork. A process that
forks before Polars has started its threads is unaffected.
"""

# pathlib would add a third to the time of `import adamas`.
# ruff: noqa: PTH112, PTH123, PTH208

import os
import re
import sys
from contextlib import suppress

from adamas.errors import AdamasError

_THREADS = "/proc/self/task"
_POOL_THREAD = re.compile(rb"polars-\d|async-executor")
_was_used = _has_threads = _is_unusable = False


def check_polars_usable() -> None:
    """Raise if this process was forked after Polars had started. Call it before computing with Polars."""
    global _was_used
    if _is_unusable:
        raise AdamasError(
            "Tables and pipelines cannot be used in this process, because it was forked after Polars had "
            'started its threads. Start workers with multiprocessing.get_context("spawn"), or pass them the '
            "arrays that pipeline.arrays(table) gives."
        )
    _was_used = True


def _has_pool_threads() -> bool:
    """Return whether Polars has started its threads. Asking Polars would start them.

    Where the system cannot list threads, any use of a table counts.
    """
    if not os.path.isdir(_THREADS):
        return _was_used
    for thread in os.listdir(_THREADS):
        with suppress(OSError), open(f"{_THREADS}/{thread}/comm", "rb") as name:  # It may have ended.
            if _POOL_THREAD.match(name.read()):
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
