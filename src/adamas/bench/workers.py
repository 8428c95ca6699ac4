"""Calling functions in another process, which may crash or hang at no cost to this one."""

import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from threading import Thread
from time import monotonic
from typing import IO, Any

_POLL_SECONDS = 0.5  # On Windows, Ctrl-C does not end a wait.


class ChildError(Exception):
    """A child process failed. The first line says how, and the rest is what it last said."""


class TimeLimitError(ChildError):
    """It was stopped."""


def child_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """This process's, with no `MALLOC_*` variable but those given."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")} | {
        **environment
    }


class Worker:
    """Its process starts at the first call, and again at the first after one that crashed or was stopped."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._process: _Process | None = None

    def call(self, function: Callable[..., Any], *arguments: object, seconds: float = math.inf) -> Any:
        """The arguments and the result travel as JSON."""
        if seconds <= 0:
            raise ChildError("no time left to start")
        self._process = self._process or _Process(self._environment)
        try:
            answer = self._process.ask([function.__module__, function.__name__, arguments], seconds)
        except BaseException:
            self.close()
            raise
        if "error" in answer:
            raise ChildError(answer["error"])
        return answer["result"]

    def close(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None


class _Process:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._errors = TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._child: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "adamas.bench.child"],
            env=child_environment(environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # So that a compiler that it starts can be stopped with it.
        )
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        Thread(target=self._listen, args=(self._child.stdout,), daemon=True).start()

    def _listen(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                if line.startswith((b'{"result"', b'{"error"')):  # Python's start-up files may print too.
                    self._answers.put(line)

    def ask(self, request: object, seconds: float) -> Any:
        deadline = monotonic() + seconds
        with suppress(OSError):  # It has died, as the wait will find.
            self._child.stdin.write(json.dumps(request).encode() + b"\n")
            self._child.stdin.flush()
        while (status := self._child.poll()) is None and monotonic() < deadline:
            with suppress(Empty):
                return json.loads(self._answers.get(timeout=_POLL_SECONDS))
        self._errors.seek(0)
        said = self._errors.read().splitlines()[-12:]
        if status is None:
            raise TimeLimitError("\n".join([f"no end after {seconds:.0f} s, its time limit", *said]))
        raise ChildError("\n".join([f"exit status {status}", *said]))

    def kill(self) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
        self._child.wait()
        with suppress(OSError):
            self._child.stdin.close()
        self._errors.close()
