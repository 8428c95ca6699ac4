"""Running Python in a fresh process."""

import math
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from adamas.bench.workers import ChildError, child_environment

ROOT = Path(__file__).parent.parent

_GRACE_SECONDS = 5


def run_python(
    arguments: Sequence[str], environment: Mapping[str, str], seconds: float = math.inf, *, echo: bool = False
) -> str:
    """The last line that the child prints. It gets no `MALLOC_*` variable but those in `environment`.

    With `echo`, the child prints straight to this process's output instead. It is stopped after `seconds`.
    """
    if seconds <= 0:
        raise ChildError("no time left to start")
    sys.stdout.flush()
    # Files, not pipes: a grandchild could hold a pipe open for ever.
    with TemporaryFile("w+", errors="replace") as output, TemporaryFile("w+", errors="replace") as errors:
        child = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=child_environment(environment),
            stdout=None if echo else output,
            stderr=None if echo else errors,
        )
        problem = _wait(child, seconds)
        output.seek(0)
        errors.seek(0)
        if problem:
            raise ChildError("\n".join([problem, *errors.read().splitlines()[-12:]]))
        return output.read().rstrip().rpartition("\n")[2]


def _wait(child: subprocess.Popen[bytes], seconds: float) -> str | None:
    """What went wrong, if anything."""
    try:
        status = child.wait(None if math.isinf(seconds) else seconds)
    except subprocess.TimeoutExpired:
        # Interrupted, Python says where it was, and pytest what has failed so far. Windows can only kill.
        with suppress(ValueError, subprocess.TimeoutExpired):
            child.send_signal(signal.SIGINT)
            child.wait(_GRACE_SECONDS)
        return f"no end after {seconds:.0f} s, its time limit"
    finally:
        child.kill()
    return f"exit status {status}" if status else None
