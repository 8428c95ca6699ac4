"""Running Python in a fresh process."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent


class ChildError(Exception):
    """A child process failed; the message ends with what it last said."""


def run_python(arguments: Sequence[str], environment: Mapping[str, str]) -> str:
    """The last line that the child prints. It gets no `MALLOC_*` variable but those in `environment`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    child = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={**inherited, **environment},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if child.returncode:
        raise ChildError("\n".join([f"exit status {child.returncode}", *child.stderr.splitlines()[-12:]]))
    return child.stdout.rstrip().rpartition("\n")[2]
