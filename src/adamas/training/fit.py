"""The loop over epochs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np

from adamas.devices.base import Array
from adamas.errors import AdamasError, DivergenceError
from adamas.training.inference import Evaluation
from adamas.training.objective import Habits
from adamas.training.pacing import Interruptions, Pace
from adamas.training.report import Reporter
from adamas.training.snapshot import Snapshot
from adamas.training.state import Progress
from adamas.training.trainer import Trainer


class History(dict[str, list[float]]):
    """A float for each epoch under `loss` and each metric's name, and under `val_loss` and so on."""

    @property
    def history(self) -> "History":
        """Itself, where Keras keeps it."""
        return self


def fit(
    trainer: Trainer, epochs: int, shuffle: bool, validation: Evaluation | None, reporter: Reporter
) -> History:
    state, names = trainer.state, trainer.objective.names
    history = History({name: [] for name in (*names, *(f"val_{name}" for name in names if validation))})

    def means() -> dict[str, float]:
        progress = state.progress
        return {name: total / progress.rows_done for name, total in zip(names, progress.totals, strict=True)}

    with state.changing(), Interruptions() as interruptions, reporter:

        @contextmanager
        def unbroken() -> Iterator[None]:
            with interruptions.held(), state.whole:
                yield

        snapshot, pace = Snapshot(state), Pace(trainer.batch)
        with _protected(snapshot, unbroken):
            with unbroken():
                _adopt(trainer, shuffle)
            for _ in range(epochs):
                order = _order(trainer, shuffle)
                reporter.start_epoch(state.progress.rows_done)
                for run in pace.runs(state.progress.rows_done, trainer.rows):
                    with unbroken():
                        _advance(trainer, order[run], snapshot)
                    reporter.advance(run.stop, means())

                results = means()
                state.progress = _next_epoch(state.progress, len(names))
                if validation:
                    results |= {f"val_{name}": result for name, result in validation().items()}
                for name, result in results.items():
                    history[name].append(result)
                reporter.end_epoch(results)
    return history


@contextmanager
def _protected(snapshot: Snapshot, unbroken: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """However the block ends, the weights are finite and belong to one step."""

    def check() -> None:
        with unbroken():
            snapshot.check()

    try:
        try:
            yield
        except AdamasError:
            raise
        except BaseException:
            check()
            raise
        check()
    except DivergenceError:
        raise
    except AdamasError as error:
        with unbroken():
            snapshot.recover(error)


def _adopt(trainer: Trainer, shuffle: bool) -> None:
    """Keep an equal optimizer's moments, and an interrupted epoch that this fit can finish."""
    state, progress = trainer.state, trainer.state.progress
    if trainer.optimizer != state.optimizer:
        state.moments, state.optimizer = trainer.new_moments(), trainer.optimizer
        progress = replace(progress, optimizer_step=0)
    layout = (trainer.rows, trainer.batch, shuffle, trainer.objective.loss.name, trainer.objective.names)
    if layout != progress.layout or progress.rows_done == trainer.rows:
        progress = replace(_next_epoch(progress, len(trainer.objective.names)), layout=layout)
    state.progress, state.habits = progress, Habits.of(trainer.objective)


def _next_epoch(progress: Progress, scores: int) -> Progress:
    return replace(
        progress, epoch=progress.epoch + (progress.rows_done > 0), rows_done=0, totals=(0.0,) * scores
    )


def _order(trainer: Trainer, shuffle: bool) -> Array:
    order = np.arange(trainer.rows, dtype=np.int64)
    if shuffle:
        np.random.default_rng([trainer.state.seed, 1, trainer.state.progress.epoch]).shuffle(order)
    return order


def _advance(trainer: Trainer, order: Array, snapshot: Snapshot) -> None:
    state, before = trainer.state, trainer.state.progress
    arrays, totals = trainer.arrays(order, before)
    trainer.program.run({**state.weights, **state.moments, **arrays}, len(order))
    state.version = object()
    finite = np.isfinite(totals[0])
    if not finite.all():
        bad = int(finite.argmin())
        snapshot.go_back(f"the loss was {totals[0, bad]} at step {before.step + bad + 1}")
    # One step at a time, in float64, so that the sums do not depend on how the epoch was cut into runs.
    sums = np.column_stack([before.totals, totals]).cumsum(axis=1)[:, -1]
    steps = totals.shape[1]
    state.progress = replace(
        before,
        step=before.step + steps,
        optimizer_step=before.optimizer_step + steps,
        rows_done=before.rows_done + len(order),
        totals=tuple(sums.tolist()),
    )
    snapshot.renew_if_due()
