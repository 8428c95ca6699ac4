"""The processes that decode images.

Most of the time for a small file goes in Python, so threads would queue for the interpreter's lock, and keep
it from the trainer. Processes also keep a decoder's crash, its warnings and Pillow's settings apart from the
program. They are plain subprocesses, because `multiprocessing` either forks or runs the user's script again.
They start when first needed, sleep on a pipe between calls, and end when that closes.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any, cast

from adamas.devices.cpu.system import thread_count

_READER = "adamas.data.images.pixels"
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; import {_READER} as reader; reader.serve()"
_FILES_WORTH_A_WORKER = 8
_BROKEN = (OSError, EOFError, ValueError, pickle.UnpicklingError)


class _Worker:
    def __init__(self) -> None:
        folders = [*map(str, sys.path), str(Path(__file__).parents[3])]
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _SERVE, *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C is for the parent to act on.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self.requests = cast(BufferedWriter, self.process.stdin)
        self.answers = cast(BufferedReader, self.process.stdout)
        _alive.add(self)

    def ask(self, *request: object) -> list[Any] | None:
        """The answer, or None if the process has died."""
        try:
            pickle.dump(request, self.requests, pickle.HIGHEST_PROTOCOL)
            self.requests.flush()
            return cast(list[Any], pickle.load(self.answers))
        except _BROKEN:
            self.stop()
            return None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.let_go()

    def let_go(self) -> None:
        # Beneath the buffers, whose locks another thread may hold.
        self.requests.raw.close()
        self.answers.raw.close()
        _alive.discard(self)


_alive: set[_Worker] = set()
_idle: deque[_Worker] = deque()


def for_each(
    function: str,
    paths: Sequence[str],
    arguments: tuple[object, ...],
    store: Callable[[int, Any], None],
    most: int,
) -> None:
    """Call `store(row, outcome)` for each path, from any thread. A worker gets up to `most` files at a time.

    The outcome is the reader's `function(path, *arguments)`, or a string with the cause of failure.
    """
    count = min(thread_count(), -(-len(paths) // min(most, _FILES_WORTH_A_WORKER)))
    batches = deque(_batches(len(paths), count, most))
    errors: list[BaseException] = []

    def drive() -> None:
        try:
            while (rows := _take(batches)) is not None:
                outcomes = _run(function, paths[rows.start : rows.stop], arguments)
                for row, outcome in zip(rows, outcomes, strict=True):
                    store(row, outcome)
        except BaseException as error:
            batches.clear()
            errors.append(error)

    threads = [threading.Thread(target=drive, name="adamas-images", daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.1)  # On Windows, Ctrl-C cannot end a wait that has no time limit.
    finally:
        batches.clear()
    if errors:
        raise errors[0]


def _batches(files: int, workers: int, most: int) -> Iterator[range]:
    """Smaller towards the end, so that the workers finish together."""
    start = 0
    while start < files:
        length = max(1, min(most, (files - start) // (2 * workers)))
        yield range(start, start + length)
        start += length


def _take(items: deque[Any]) -> Any:
    try:
        return items.popleft()
    except IndexError:
        return None


def _run(
    function: str, paths: Sequence[str], arguments: tuple[object, ...], again: bool = False
) -> list[Any]:
    worker = _start() if again else _take(_idle) or _start()
    if worker is None:
        return cast(list[Any], import_module(_READER).outcomes(function, paths, arguments))
    if (outcomes := worker.ask(function, paths, arguments)) is not None:
        _idle.append(worker)
        return outcomes
    if len(paths) > 1:
        return [outcome for path in paths for outcome in _run(function, [path], arguments)]
    # The worker may have been killed from outside, so a file is blamed only if it ends a fresh one too.
    return ["its decoder crashed or ran out of memory"] if again else _run(function, paths, arguments, True)


def _start() -> _Worker | None:
    """None where there is no interpreter to start, as in a frozen or embedded program."""
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
        return None
    with suppress(OSError):
        worker = _Worker()
        if worker.ask("read_header", [], ()) is not None:
            return worker
    return None


def _stop_all() -> None:
    while worker := _take(_idle):
        worker.stop()


def _disown() -> None:
    """A forked child must neither talk to its parent's workers nor hold their pipes open."""
    _idle.clear()
    for worker in list(_alive):
        worker.process.poll()  # Finds that it is no child of this process, which quiets Popen's finalizer.
        worker.let_go()


atexit.register(_stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
