"""Telling the user how training goes, on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Mapping
from itertools import islice

from adamas.errors import AdamasError

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BETWEEN_FRAMES = 0.08
# A fit that waits for data longer than both of these is given advice.
_LONG_WAIT_SHARE = 0.1
_LONG_WAIT_SECONDS = 0.5


class Reporter:
    """The calls through which a fit reports its progress. This base class prints nothing."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def start_epoch(self, epoch: int, rows_done: int) -> None:
        """Begin an epoch, counted from 0. `rows_done` is not 0 if the fit resumes in the middle of it."""

    def advance(self, rows_done: int, results: Mapping[str, float]) -> None:
        """Report the epoch's rows and results so far."""

    def end_epoch(self, results: Mapping[str, float]) -> None:
        """Report the epoch's final results."""

    def waited(self, seconds: float, total_seconds: float, advice: str) -> None:
        """Report how long the fit waited for data."""


def make_reporter(verbose: object, epochs: int, rows: int | None) -> Reporter:
    """Return the reporter for the `verbose` argument of `fit`. `rows` is an epoch's length, if known."""
    if verbose not in (0, 1, 2, "auto"):
        raise AdamasError(f"verbose must be True, False, or 2 for plain lines, but is {verbose!r}.")
    if not verbose or sys.stderr is None:
        return Reporter()
    if verbose != 2 and sys.stderr.isatty():
        return _BarReporter(epochs, rows)
    return _LineReporter(epochs, rows)


def _format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def _format_results(results: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {result:#.4g}" for name, result in results.items() if isinstance(result, float))


class _LineReporter(Reporter):
    """Prints a line for each epoch, and for each half minute of a long one."""

    def __init__(self, epochs: int, rows: int | None) -> None:
        self.epochs = epochs
        self.rows = rows
        """An epoch's length. If that is not known in advance, it is taken to be the last epoch's."""
        self.knows_rows = rows is not None
        self.epoch = 0
        self.rows_done = 0
        self.rows_in_all_epochs = 0
        self.start_time = self.last_output_time = self.last_advance_time = time.perf_counter()
        self.training_seconds = 1e-9

    def start_epoch(self, epoch: int, rows_done: int) -> None:
        self.epoch = epoch + 1
        self.rows_done = rows_done
        self.last_advance_time = time.perf_counter()

    def advance(self, rows_done: int, results: Mapping[str, float]) -> None:
        now = time.perf_counter()
        self.rows_in_all_epochs += rows_done - self.rows_done
        self.training_seconds += now - self.last_advance_time
        self.rows_done = rows_done
        self.last_advance_time = now
        self.show(results, now - self.last_output_time)

    def show(self, results: Mapping[str, float], seconds_since_output: float) -> None:
        if seconds_since_output >= _SECONDS_BETWEEN_LINES and self.rows_done != self.rows:
            done = f"{100 * self.rows_done // self.rows}%" if self.rows else f"{self.rows_done:,} rows"
            self.write(f"{self.title()}  {done}  {_format_results(results)}  {self.speed()}")

    def end_epoch(self, results: Mapping[str, float]) -> None:
        if not self.knows_rows:
            self.rows = self.rows_done
        self.write(f"{self.title()}  {_format_results(results)}  {self.speed()}")

    def waited(self, seconds: float, total_seconds: float, advice: str) -> None:
        line = f"Training waited for data {seconds / total_seconds:.1%} of its time."
        if seconds > _LONG_WAIT_SECONDS and seconds / total_seconds > _LONG_WAIT_SHARE:
            line += f" {advice}"
        print(line, file=sys.stderr)

    def title(self) -> str:
        return f"epoch {self.epoch:>{len(str(self.epochs))}}/{self.epochs}"

    def speed(self) -> str:
        """Return the rate of training, and the time that is left if that can be estimated."""
        rate = f"{self.rows_in_all_epochs / self.training_seconds:,.0f} samples/s"
        if self.rows is None or self.rows_done > self.rows:
            return rate
        elapsed = time.perf_counter() - self.start_time
        rows_left = (self.epochs - self.epoch + 1) * self.rows - self.rows_done
        if not rows_left:
            return f"{rate}  {_format_duration(elapsed)} in all"
        return f"{rate}  {_format_duration(rows_left * elapsed / max(self.rows_in_all_epochs, 1))} left"

    def write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self.last_output_time = time.perf_counter()


class _BarReporter(_LineReporter):
    """Draws a bar for the current epoch, below a line for each finished one."""

    def __init__(self, epochs: int, rows: int | None) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        super().__init__(epochs, rows)
        columns = ("{task.description}", BarColumn(), "{task.fields[status]}")
        self.bar = Progress(
            *columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
        )
        self.task = self.bar.add_task("", total=rows, status="")

    def __enter__(self) -> None:
        self.bar.start()

    def __exit__(self, *_: object) -> None:
        self.bar.stop()

    def show(self, results: Mapping[str, float], seconds_since_output: float) -> None:
        if seconds_since_output >= _SECONDS_BETWEEN_FRAMES:
            shown = {"loss": results["loss"]} if "loss" in results else dict(islice(results.items(), 2))
            self.bar.update(
                self.task,
                total=self.rows,
                completed=self.rows_done,
                description=self.title(),
                status=f"{_format_results(shown)}  {self.speed()}",
                refresh=True,
            )
            self.last_output_time = self.last_advance_time

    def write(self, line: str) -> None:
        self.bar.console.print(line, markup=False, highlight=False, soft_wrap=True)
