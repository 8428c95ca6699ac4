"""The pool of processes that decode images.

Most of the time for a small file goes in Python, so threads would queue for the GIL, and keep it from the
trainer. Processes also isolate the program from a decoder's crashes and warnings, and from Pillow's settings.
They are plain subprocesses, because `multiprocessing` either forks or runs the user's script again. They
start when first needed, sleep on a pipe between calls, and end when it closes.
"""

import atexit
import math
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any, TypeVar, cast

from adamas.devices.cpu.system import thread_count

Item = TypeVar("Item")

_MAIN = "import sys; sys.path[:] = sys.argv[1:]; from adamas.data.images.pixels import serve; serve()"
_MIN_FILES_PER_WORKER = 8
_POLL_SECONDS = 0.1  # On Windows, Ctrl-C cannot end a wait that has no time limit.


class _Worker:
    """A process that runs `pixels.serve`."""

    def __init__(self) -> None:
        import_path = [*map(str, sys.path), str(Path(__file__).parents[3])]
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _MAIN, *import_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C is for the parent to act on.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._requests = cast(BufferedWriter, self.process.stdin)
        self._answers = cast(BufferedReader, self.process.stdout)
        _alive.add(self)

    def call(self, function: str, paths: Sequence[str], arguments: tuple[object, ...]) -> list[Any] | None:
        """Return what `pixels.read_each` returns in the process, or None if the process has died."""
        try:
            pickle.dump((function, paths, arguments), self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()
            return cast(list[Any], pickle.load(self._answers))
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            return None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.close_pipes()

    def close_pipes(self) -> None:
        # The raw files are closed, since another thread may hold the locks of the buffered ones.
        self._requests.raw.close()
        self._answers.raw.close()
        _alive.discard(self)


_alive: set[_Worker] = set()
_idle: deque[_Worker] = deque()


def map_files(
    function: str,
    paths: Sequence[str],
    arguments: tuple[object, ...],
    store: Callable[[int, Any], None],
    max_batch: int,
) -> None:
    """Read files in parallel, and call `store(index, result)` for each, in any order and from any thread.

    The result is that of `pixels.FUNCTION(path, *arguments)`, or else a string that says why it failed. A
    worker is given at most `max_batch` files at a time.
    """
    workers = min(thread_count(), math.ceil(len(paths) / min(max_batch, _MIN_FILES_PER_WORKER)))
    batches = deque(_batches(len(paths), workers, max_batch))
    errors: list[BaseException] = []

    def feed_a_worker() -> None:
        try:
            while (batch := _pop(batches)) is not None:
                results = _read_batch(function, paths[batch.start : batch.stop], arguments)
                for index, result in zip(batch, results, strict=True):
                    store(index, result)
        except BaseException as error:
            batches.clear()
            errors.append(error)

    threads = [
        threading.Thread(target=feed_a_worker, name="adamas-images", daemon=True) for _ in range(workers)
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(_POLL_SECONDS)
    finally:
        batches.clear()
    if errors:
        raise errors[0]


def _batches(files: int, workers: int, max_batch: int) -> Iterator[range]:
    """Cut the files into batches that shrink towards the end, so that the workers finish together."""
    start = 0
    while start < files:
        length = max(1, min(max_batch, (files - start) // (2 * workers)))
        yield range(start, start + length)
        start += length


def _pop(items: deque[Item]) -> Item | None:
    """Take the first item, or return None. Testing for one first would race with other threads."""
    try:
        return items.popleft()
    except IndexError:
        return None


def _read_batch(
    function: str, paths: Sequence[str], arguments: tuple[object, ...], is_retry: bool = False
) -> list[Any]:
    """Read files in a worker. If it dies, read them one by one, to find the file that is to blame."""
    worker = None if is_retry else _pop(_idle)
    worker = worker or _start_worker()
    if worker is None:
        from adamas.data.images.pixels import read_each  # It needs Pillow.

        return read_each(function, paths, arguments)
    results = worker.call(function, paths, arguments)
    if results is not None:
        _idle.append(worker)
        return results
    if len(paths) > 1:
        return [result for path in paths for result in _read_batch(function, [path], arguments)]
    if is_retry:
        return ["its decoder crashed or ran out of memory"]
    # The worker may have been killed from outside, so a file is blamed only if it ends a fresh one too.
    return _read_batch(function, paths, arguments, is_retry=True)


def _start_worker() -> _Worker | None:
    """Return a new worker, or None if no interpreter can be started, as in a frozen or embedded program."""
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
        return None
    with suppress(OSError):
        worker = _Worker()
        if worker.call("read_header", [], ()) is not None:
            return worker
    return None


@atexit.register
def _stop_all() -> None:
    while worker := _pop(_idle):
        worker.stop()


def _forget_workers() -> None:
    """Drop the parent's workers in a forked child, which must neither use them nor hold their pipes open."""
    _idle.clear()
    for worker in list(_alive):
        worker.process.poll()  # Popen learns that it is no child of this process, and will not warn of it.
        worker.close_pipes()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
