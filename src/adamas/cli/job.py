"""Running a command on several ranks, whether a launcher started them or `--ranks` did."""

import json
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from adamas.cli.terminal import keep_quiet
from adamas.distributed import launch, placement, starting
from adamas.errors import AdamasError

if TYPE_CHECKING:
    from adamas.process_group import ProcessGroup

_ARGUMENTS = "arguments.json"
_folder: Path | None = None
"""Where a rank that `start` started finds its command line, and leaves its exit status."""


@contextmanager
def joined(topic: str) -> "Iterator[ProcessGroup]":
    """An error on any rank ends the block on all, and only rank 0 says anything."""
    from adamas.distributed.world import world

    try:
        ranks = world()
    except AdamasError:
        if placement.local_place().rank:  # What one machine lacks, another may have.
            keep_quiet()
        raise
    if ranks.rank:
        keep_quiet()
    if ranks.count > 1 and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with ranks.together(topic):
        if _folder and ranks.rank == 0:  # Only now can all ranks hear of a signal.
            starting.follow_starter(_folder)
        yield ranks


def whereabouts(device: str, count: int) -> str:
    return device if count == 1 else f"{count} ranks (rank 0 on {device})"


def must_start(count: int | None) -> bool:
    """Whether `--ranks` leaves this process only the starting of others. Call it within `joined`."""
    if count is None or _folder:
        return False
    if count < 1:
        raise AdamasError(f"--ranks must be at least 1, but is {count}.")
    if launch.is_launched():
        raise AdamasError(
            "--ranks starts ranks itself, but mpiexec or srun has started them already. Leave out one or "
            "the other."
        )
    return count > 1


def start(count: int) -> int:
    """Run this command line on that many ranks, and give their exit status."""
    with tempfile.TemporaryDirectory(prefix="adamas-", ignore_cleanup_errors=True) as folder:
        # A launcher takes an argument ":" for its own, and has a limit on their number.
        Path(folder, _ARGUMENTS).write_text(json.dumps(sys.argv[1:]))
        safe_path = [] if str(Path.cwd()) in sys.path else ["-P"]
        status = starting.run_ranks(
            count, [sys.executable, *safe_path, "-m", "adamas.cli.rank", folder], Path(folder)
        )
        return max([int(file.stem) for file in Path(folder).glob("*.status")], default=status)


@contextmanager
def as_started(folder: Path) -> Iterator[None]:
    """Round a rank's command. Its exit status goes past the launcher, which would print a report on it."""
    global _folder
    _folder, sys.argv[1:] = folder, json.loads((folder / _ARGUMENTS).read_text())
    try:
        yield
    except SystemExit as end:
        if not isinstance(end.code, int):
            raise
        if end.code:
            (folder / f"{end.code}.status").touch()
