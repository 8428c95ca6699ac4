"""Calling functions in another process, so that a crash or a hang there does not stop this one."""

import gc
import json
import math
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from threading import Thread
from time import monotonic
from typing import IO, Any

from adamas.errors import AdamasError

_POLL_SECONDS = 0.5  # On Windows, Ctrl-C does not interrupt a wait.
_LAST_LINES = 12


class ChildError(Exception):
    """A child process failed. The message is the `reason`, followed by the last lines that it printed."""

    def __init__(self, reason: str, output: Sequence[str] = ()) -> None:
        self.reason, self.output = reason, output[-_LAST_LINES:]
        super().__init__("\n".join([reason, *self.output]))

    @property
    def summary(self) -> str:
        """A short account of the failure, without a traceback."""
        return f"{self.reason}, after saying: {self.output[-1]}" if self.output else self.reason


class TimeLimitError(ChildError):
    """A child process was stopped at its time limit."""

    def __init__(self, seconds: float, output: Sequence[str] = ()) -> None:
        super().__init__(f"no end after {seconds:.0f} s, its time limit", output)


class _CallError(ChildError):
    """The function raised an exception, and the process lives on. An `AdamasError` has no traceback."""

    def __init__(self, message: str, frames: Sequence[str]) -> None:
        super().__init__("\n".join([f"{'an exception' if frames else 'an error'}: {message}", *frames]))
        self._message = message

    @property
    def summary(self) -> str:
        return self._message


def child_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment without its `MALLOC_*` settings, and with `variables` added."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    return {**inherited, **variables}


class Worker(AbstractContextManager["Worker"]):
    """A child process that runs functions. It starts at the first call, and restarts after a crash."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment or {}
        self._process: _WorkerProcess | None = None

    def call(self, function: Callable[..., Any], *arguments: object, timeout: float = math.inf) -> Any:
        """Return `function(*arguments)`, run in the child. The arguments and the result travel as JSON."""
        if timeout <= 0:
            raise ChildError("no time left to start")
        spec = sys.modules[function.__module__].__spec__  # It has the real name of a `__main__` module.
        assert spec is not None
        self._process = self._process or _WorkerProcess(self._environment)
        try:
            reply = self._process.request([spec.name, function.__name__, arguments], timeout)
        except BaseException:
            self.close()
            raise
        if "error" in reply:
            raise _CallError(reply["error"], reply["traceback"])
        return reply["result"]

    def close(self) -> None:
        """Kill the child, and any process that it has started."""
        if self._process:
            self._process.kill()
        self._process = None

    def __exit__(self, *_: object) -> None:
        self.close()


class _WorkerProcess:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._stderr = TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._child: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "adamas.bench.worker"],
            env=child_environment(environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            start_new_session=True,  # So that a compiler that it starts can be stopped with it.
        )
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        Thread(target=self._read_replies, args=(self._child.stdout,), daemon=True).start()

    def _read_replies(self, stdout: IO[bytes]) -> None:
        with stdout:
            for line in stdout:
                if line.startswith((b'{"result"', b'{"error"')):  # Python's start-up files may print too.
                    self._replies.put(line)

    def request(self, message: object, timeout: float) -> Any:
        deadline = monotonic() + timeout
        with suppress(OSError):  # If the child has died, the loop below finds out.
            self._child.stdin.write(json.dumps(message).encode() + b"\n")
            self._child.stdin.flush()
        while (status := self._child.poll()) is None and (remaining := deadline - monotonic()) > 0:
            with suppress(Empty):
                return json.loads(self._replies.get(timeout=min(remaining, _POLL_SECONDS)))
        self._stderr.seek(0)
        output = self._stderr.read().splitlines()
        if status is None:
            raise TimeLimitError(timeout, output)
        raise ChildError(f"exit status {status}", output)

    def kill(self) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
        self._child.wait()
        with suppress(OSError):
            self._child.stdin.close()
        self._stderr.close()


def _serve() -> None:
    """Be the child: read a line of JSON for each call, and write one in reply."""
    # Libraries print, and on Windows some hang as they load if a thread is reading the standard input. So the
    # protocol moves to private copies of both streams.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    pending: SimpleQueue[str] = SimpleQueue()
    Thread(target=_read_requests, args=(requests, pending), daemon=True).start()
    while True:
        module, function, arguments = json.loads(pending.get())
        try:
            reply = {"result": getattr(import_module(module), function)(*arguments)}
        except AdamasError as error:
            reply = {"error": str(error), "traceback": []}
        except Exception as error:
            first_line = traceback.format_exception_only(error)[0].strip().partition("\n")[0]
            reply = {"error": first_line, "traceback": traceback.format_exc().splitlines()[-30:]}
        gc.collect()  # Otherwise it might run in the timed part of the next call.
        print(json.dumps(reply), file=replies, flush=True)


def _read_requests(requests: Iterable[str], pending: SimpleQueue[str]) -> None:
    """Queue each request, and end this process when the pipe closes, as it does however the parent ends."""
    for request in requests:
        pending.put(request)
    os._exit(0)


if __name__ == "__main__":
    _serve()
