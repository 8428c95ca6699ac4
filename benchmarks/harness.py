"""What the benchmarks share: their command lines, fresh processes, and alternating rounds."""

import argparse
import math
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from adamas.bench.worker import ChildError, TimeLimitError, Worker, child_environment

ROOT = Path(__file__).parent.parent
QUOTABLE_ROUNDS = 5
TOO_FEW_ROUNDS = "Fewer than five rounds: too few to quote."

_GRACE_SECONDS = 5


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def new_parser(command: str, description: str) -> argparse.ArgumentParser:
    """Return a parser that has the option --rounds."""
    parser = argparse.ArgumentParser(
        f"python -m benchmarks.{command}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--rounds", type=positive_integer, default=QUOTABLE_ROUNDS, metavar="N", help="default: %(default)s"
    )
    return parser


def warn_if_too_few(rounds: int) -> None:
    if rounds < QUOTABLE_ROUNDS:
        print(TOO_FEW_ROUNDS)


def new_worker(environment: Mapping[str, str]) -> Worker:
    """Return a worker that can call functions of this package."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    return Worker({"PYTHONPATH": path, **environment})


def call_in_fresh_process(
    name: str, function: Callable[..., Any], *arguments: object, environment: Mapping[str, str] | None = None
) -> Any:
    """Return `function(*arguments)` from a new process. If it fails, exit with a message about `name`."""
    # A worker is killed at the end, so it cannot delete its own temporary files.
    with TemporaryDirectory() as scratch, new_worker({"TMPDIR": scratch, **(environment or {})}) as worker:
        try:
            return worker.call(function, *arguments)
        except ChildError as error:
            sys.exit(f"{name} failed with {error}")


def alternate(names: Iterable[str], rounds: int, measure: Callable[[str], Any]) -> dict[str, list[Any]]:
    """Collect `measure(name)` for each name in each round. Every other round is reversed, to cancel drift."""
    results: dict[str, list[Any]] = {name: [] for name in names}
    for index in range(rounds):
        for name in reversed(results) if index % 2 else results:
            results[name].append(measure(name))
    return results


def run_python(
    arguments: Sequence[str], environment: Mapping[str, str], timeout: float = math.inf, *, echo: bool = False
) -> str:
    """Run Python with these arguments, and return the last line that it prints.

    With `echo`, it prints straight to this process's output instead. It raises `ChildError` if Python fails.
    """
    if timeout <= 0:
        raise ChildError("no time left to start")
    sys.stdout.flush()
    # These are files and not pipes, since a grandchild could hold a pipe open for ever.
    with TemporaryFile("w+", errors="replace") as stdout, TemporaryFile("w+", errors="replace") as stderr:
        child = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=child_environment(environment),
            stdout=None if echo else stdout,
            stderr=None if echo else stderr,
        )
        status = _wait(child, timeout)
        stdout.seek(0)
        stderr.seek(0)
        if status is None:
            raise TimeLimitError(timeout, stderr.read().splitlines())
        if status:
            raise ChildError(f"exit status {status}", stderr.read().splitlines())
        return stdout.read().rstrip().rpartition("\n")[2]


def _wait(child: subprocess.Popen[bytes], timeout: float) -> int | None:
    """Return the child's exit status, or None if it had to be stopped."""
    try:
        return child.wait(None if math.isinf(timeout) else timeout)
    except subprocess.TimeoutExpired:
        # When interrupted, Python says where it was, and pytest what has failed. Windows can only kill.
        with suppress(ValueError, subprocess.TimeoutExpired):
            child.send_signal(signal.SIGINT)
            child.wait(_GRACE_SECONDS)
        return None
    finally:
        child.kill()
