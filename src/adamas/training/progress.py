"""Telling the user how training goes, on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Mapping

from adamas.errors import AdamasError

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BETWEEN_FRAMES = 0.08
_LONG_WAIT_SHARE = 0.1
_LONG_WAIT_SECONDS = 0.5


class Reporter:
    """Says nothing."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def start_epoch(self, epoch: int, rows_done: int) -> None:
        pass

    def advance(self, rows_done: int, results: Mapping[str, float]) -> None:
        pass

    def end_epoch(self, results: Mapping[str, float]) -> None:
        pass

    def waited(self, seconds: float, in_all: float, advice: str) -> None:
        pass


def reporter(verbose: object, epochs: int, rows: int | None, rank: int = 0) -> Reporter:
    if verbose not in (0, 1, 2, "auto"):
        raise AdamasError(f"verbose must be True, False, or 2 for plain lines, but is {verbose!r}.")
    if rank or not verbose or sys.stderr is None:
        return Reporter()
    return (_Bar if verbose != 2 and sys.stderr.isatty() else _Lines)(epochs, rows)


def _clock(seconds: float) -> str:
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{whole:02}" if minutes >= 60 else f"{minutes}:{whole:02}"


def _scores(results: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {result:#.4g}" for name, result in results.items() if isinstance(result, float))


class _Lines(Reporter):
    """A line for each epoch, and for each half minute of a long one."""

    def __init__(self, epochs: int, rows: int | None) -> None:
        self.epochs, self.rows = epochs, rows
        """Rows that are not known beforehand are taken to be as many as the last epoch's."""
        self.is_counted = rows is not None
        self.epoch = self.rows_done = self.rows_seen = 0
        self.began = self.last_line = self.last_advance = time.perf_counter()
        self.training_seconds = 1e-9

    def start_epoch(self, epoch: int, rows_done: int) -> None:
        self.epoch = epoch + 1
        self.rows_done, self.last_advance = rows_done, time.perf_counter()

    def advance(self, rows_done: int, results: Mapping[str, float]) -> None:
        now = time.perf_counter()
        self.rows_seen += rows_done - self.rows_done
        self.training_seconds += now - self.last_advance
        self.rows_done, self.last_advance = rows_done, now
        self.show(results)

    def show(self, results: Mapping[str, float]) -> None:
        if self.last_advance - self.last_line >= _SECONDS_BETWEEN_LINES and self.rows_done != self.rows:
            done = f"{100 * self.rows_done // self.rows}%" if self.rows else f"{self.rows_done:,} rows"
            self.write(f"{self.title()}  {done}  {_scores(results)}  {self.speed()}")

    def end_epoch(self, results: Mapping[str, float]) -> None:
        self.rows = self.rows if self.is_counted else self.rows_done
        self.write(f"{self.title()}  {_scores(results)}  {self.speed()}")

    def waited(self, seconds: float, in_all: float, advice: str) -> None:
        is_long = seconds > _LONG_WAIT_SECONDS and seconds / in_all > _LONG_WAIT_SHARE
        print(
            f"Training waited for data {seconds / in_all:.1%} of its time.",
            *[advice] * is_long,
            file=sys.stderr,
        )

    def title(self) -> str:
        return f"epoch {self.epoch:>{len(str(self.epochs))}}/{self.epochs}"

    def speed(self) -> str:
        elapsed, rate = (
            time.perf_counter() - self.began,
            f"{self.rows_seen / self.training_seconds:,.0f} samples/s",
        )
        if self.rows is None or self.rows_done > self.rows:
            return rate
        rows_left = (self.epochs - self.epoch + 1) * self.rows - self.rows_done
        when = (
            f"{_clock(rows_left * elapsed / max(self.rows_seen, 1))} left"
            if rows_left
            else f"{_clock(elapsed)} in all"
        )
        return f"{rate}  {when}"

    def write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self.last_line = time.perf_counter()


class _Bar(_Lines):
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

    def show(self, results: Mapping[str, float]) -> None:
        if self.last_advance - self.last_line >= _SECONDS_BETWEEN_FRAMES:
            status = f"{_scores({'loss': results['loss']})}  {self.speed()}"
            self.bar.update(
                self.task,
                total=self.rows,
                completed=self.rows_done,
                description=self.title(),
                status=status,
                refresh=True,
            )
            self.last_line = self.last_advance

    def write(self, line: str) -> None:
        self.bar.console.print(line, markup=False, highlight=False, soft_wrap=True)
