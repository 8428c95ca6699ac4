"""Running a command on several ranks, whether a launcher started them or `--ranks` did.

This is the commands' only way to `adamas.distributed`. Its imports are late, so that `--help` starts quickly.
"""

import json
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from adamas.cli.terminal import keep_quiet, tell
from adamas.devices import launcher, placement
from adamas.devices.cpu.system import others_idle
from adamas.errors import AdamasError

if TYPE_CHECKING:
    from adamas.auto.labelled import LabelledRows
    from adamas.auto.training_data import Sides
    from adamas.data.pipeline.pipeline import Pipeline
    from adamas.data.scanner import TableScanner
    from adamas.process_group import ProcessGroup

Result = TypeVar("Result")

_ARGUMENTS_FILE = "arguments.json"
_job_folder: Path | None = None
"""In a rank that `start_ranks` started, where it finds its command line and leaves its exit status."""


class Job:
    """The ranks that run one command, which may be a single process. All must make the same calls."""

    def __init__(self, group: "ProcessGroup") -> None:
        self._group = group
        self.size, self.is_first = group.count, group.rank == 0

    def describe_device(self, device: str) -> str:
        return device if self.size == 1 else f"{self.size} ranks (rank 0 on {device})"

    def broadcast(self, topic: str, work: Callable[[], Result]) -> Result:
        """Run `work` on rank 0, and return its result on every rank."""
        return self._group.on_first(topic, work)

    def read_on_first(self, read: Callable[[], Result]) -> Result | None:
        """Run `read` on rank 0, with all of the cores. The other ranks wait, and get None."""
        results: list[Result] = []
        with others_idle():
            self._group.on_first("reading the data", lambda: results.append(read()))
        return results[0] if results else None

    def split_on_first(self, split: "Callable[[], Sides]") -> "Sides":
        """Run `split` on rank 0, since a split goes by all of the rows, and give every rank both sides."""
        from adamas.distributed.shard_exchange import broadcast_store

        train, validation = self.read_on_first(split) or (None, None)
        return broadcast_store(train, self._group), broadcast_store(validation, self._group)

    def check_preparation(self, arguments: object, folder: Path, overwrite: bool) -> None:
        """Raise unless all ranks have the same arguments, and can write shards to the same folder."""
        from adamas.distributed.shards import check_destination

        self._group.agree("starting to prepare shards", {"arguments": repr(arguments)})
        check_destination(folder, overwrite, self._group)

    def scanner(self, sources: Sequence[str], pipeline: "Pipeline | None") -> "TableScanner":
        """Return a scanner that shares the files out among the ranks, as far as the pipeline allows."""
        from adamas.data.pipeline.pipeline import core_of
        from adamas.distributed.division import Division
        from adamas.distributed.pipelines import division_for
        from adamas.distributed.scanner import SharedScanner

        if pipeline is None:
            return SharedScanner(Division(self._group))
        division = division_for(core_of(pipeline), sources, self._group)
        if division.first_takes_all and self.size > 1:
            tell("A Window looks across rows, so rank 0 reads all the files.")
        return SharedScanner(division)

    def write_shards(self, rows: "LabelledRows", pipeline: "Pipeline", folder: Path, overwrite: bool) -> None:
        """Fit the pipeline on every rank's rows if it is not fitted yet, and write them all as shards."""
        from adamas.data.pipeline.pipeline import core_of, pipeline_of
        from adamas.distributed import pipelines, shards
        from adamas.distributed.scanner import FilteredPortion

        portion = FilteredPortion(rows.all_rows, rows.table, rows.original_row, self._group)
        if not pipeline.is_fitted:
            pipeline = pipeline_of(pipelines.fit(core_of(pipeline), portion))
        shards.write_table(portion, pipeline, folder, overwrite)


@contextmanager
def joined(topic: str) -> Iterator[Job]:
    """Join the job. An error on any rank ends the block on all, and only rank 0 prints messages."""
    from adamas.distributed import starting
    from adamas.distributed.world import world

    try:
        group = world()
    except AdamasError:
        # Each machine's first rank reports, since another machine may have what this one lacks.
        if placement.local_rank().rank:
            keep_quiet()
        raise
    if group.rank:
        keep_quiet()
    if group.count > 1 and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with group.together(topic):
        if _job_folder and group.rank == 0:  # Only from here on can all ranks hear of a signal.
            starting.follow_starter(_job_folder)
        yield Job(group)


def must_start_ranks(count: int | None) -> bool:
    """Return whether `--ranks` asks this process to start others, and not to do the work itself."""
    if count is None or _job_folder:
        return False
    if count < 1:
        raise AdamasError(f"--ranks must be at least 1, but is {count}.")
    if launcher.is_launched():
        raise AdamasError(
            "--ranks starts ranks itself, but mpiexec or srun has started them already. Leave out one or "
            "the other."
        )
    return count > 1


def start_ranks(count: int) -> int:
    """Run this command line on that many ranks, and return their exit status."""
    from adamas.distributed import starting

    with tempfile.TemporaryDirectory(prefix="adamas-", ignore_cleanup_errors=True) as folder:
        # The arguments go in a file, since a launcher takes ":" for its own, and limits their number.
        Path(folder, _ARGUMENTS_FILE).write_text(json.dumps(sys.argv[1:]))
        safe_path = [] if str(Path.cwd()) in sys.path else ["-P"]
        command = [sys.executable, *safe_path, "-m", "adamas.cli.rank_main", folder]
        status = starting.run_ranks(count, command, Path(folder))
        return max([int(file.stem) for file in Path(folder).glob("*.status")], default=status)


def run_as_started_rank(main: Callable[[], None], folder: Path) -> None:
    """Run the command line that `start_ranks` left in the folder.

    A failing exit status goes into the folder and not to the launcher, which would print a report on it.
    """
    global _job_folder
    _job_folder = folder
    sys.argv[1:] = json.loads((folder / _ARGUMENTS_FILE).read_text())
    try:
        main()
    except SystemExit as end:
        if not isinstance(end.code, int):
            raise
        if end.code:
            (folder / f"{end.code}.status").touch()
