"""The loop over epochs."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

from adamas.devices.base import Array, Memory
from adamas.distributed import lockstep
from adamas.errors import DivergenceError
from adamas.training.checkpoints.checkpoint import Run
from adamas.training.checkpoints.resuming import Checkpoints
from adamas.training.fit_config import FitConfig
from adamas.training.inputs.feeds import Part
from adamas.training.pacing import Interruptions, Pace
from adamas.training.progress import Reporter
from adamas.training.reports.history import History
from adamas.training.snapshot import Snapshot
from adamas.training.state import Progress
from adamas.training.stepper import adopt


class Fit:
    """One call of `fit`. Making one changes nothing."""

    def __init__(
        self, model: Any, course: FitConfig, checkpoints: Checkpoints | None, reporter: Reporter
    ) -> None:
        """`model` is for the callbacks, and has `stop_training`."""
        self._model, self._course, self._checkpoints, self._reporter = model, course, checkpoints, reporter
        stepper = course.stepper
        self._state, self._board, self._ranks = stepper.state, stepper.metric_totals, stepper.ranks
        self._tables: dict[str, Array] | None = None
        self._data: dict[str, Memory] = {}
        self._history = History({name: [] for name in course.names})
        self._interruptions, self._pace = Interruptions(), Pace(stepper.batch, ranks=self._ranks.count)
        self._is_settled = False
        """Whether a checkpoint could be written now. While hooks run, some have and some have not."""
        self._has_begun_epoch = False

    def run(self, epochs: int) -> History:
        """However it ends, the weights are finite and belong to one step."""
        feed, stepper, began = self._course.feed, self._course.stepper, time.perf_counter()
        known = self._ranks.shared_error
        with self._state.changing(), self._interruptions, self._reporter, closing(feed):
            self._snapshot = Snapshot(self._state)
            try:
                self._begin()
                while len(self._history["loss"]) < epochs and not self._is_stopped():
                    self._epoch()
                self._check()
                self._is_settled = False
                last = {name: results[-1] for name, results in self._history.items() if results}
                for callback in self._course.callbacks:
                    callback.on_train_end(last)
                self._after_hooks(None)  # Ranks on unlike chips may have rounded their updates apart.
            except BaseException as error:
                with self._interruptions.held():  # A signal to all ranks may reach this one second.
                    if not self._state.has_all_moments:
                        self._ranks.share_error(error, known)
                        self._ranks.gather("stopping", None)
                        stepper.gather_moments()
                    if not isinstance(error, DivergenceError):
                        self._check()
                    if self._is_settled and isinstance(error, KeyboardInterrupt | SystemExit):
                        self._save()
                raise
        seconds = time.perf_counter() - began
        self._history.waited = feed.waited / seconds
        if feed.advice and epochs:
            self._reporter.waited(feed.waited, seconds, feed.advice)
        return self._history

    def _is_stopped(self) -> bool:
        return bool(self._model.stop_training) and not self._has_begun_epoch

    @contextmanager
    def _unbroken(self) -> Iterator[None]:
        """Neither a signal nor another thread comes in the middle, and a device's failure is undone."""
        with self._interruptions.held(), self._state.whole, self._snapshot.guarding():
            yield

    def _check(self) -> None:
        with self._unbroken():
            self._snapshot.check()

    def _after_hooks(self, version: int | None, added: dict[str, float] | None = None) -> dict[str, float]:
        """Any rank's callbacks may stop the fit. Gives the results that rank 0's added."""
        with self._interruptions.held():
            own = bool(self._model.stop_training), added or {}
            stops, results = zip(*lockstep.after_hooks(self._ranks, self._state, version, own), strict=True)
            if any(stops) and not own[0]:
                self._model.stop_training = True
        return dict(results[0])

    def _begin(self) -> None:
        state, course, checkpoints = self._state, self._course, self._checkpoints
        if self._ranks.count > 1:
            with self._interruptions.held(), state.whole:
                lockstep.follow_first(self._ranks, state)
                self._snapshot.take()
        with self._unbroken():
            adopt(state, course.stepper.optimizer)
            state.default_losses, state.preprocessing = (
                course.stepper.objective.loss_specs,
                course.preprocessing,
            )
            if not course.can_finish(state.progress) or course.feed.rows in (None, state.progress.rows_done):
                state.progress = self._next_epoch()
        self._model.stop_training = False
        for callback in course.callbacks:
            callback.model, callback.state = self._model, {}
        version = state.version
        for callback in course.callbacks:
            callback.on_train_begin({})
        self._after_hooks(version)
        if checkpoints and checkpoints.saved:
            self._resume(checkpoints)
        elif checkpoints and checkpoints.is_new:
            self._save()  # So that whatever stops the first epoch, a resumed fit starts from these weights.

    def _resume(self, checkpoints: Checkpoints) -> None:
        state, contents, saved = self._state, checkpoints.contents, checkpoints.saved
        assert contents is not None
        assert saved is not None
        with self._unbroken():
            state.write_weights(dict(zip(state.weights, contents.weights, strict=True)))
            state.take_up(saved.optimizer, saved.moments, saved.progress)
            state.seed = contents.seed
            self._snapshot.take()
        self._history = History(saved.run.history)
        self._model.stop_training, self._has_begun_epoch = saved.run.is_stopped, saved.progress.rows_done > 0
        for callback, own in zip(self._course.callbacks, saved.run.callbacks, strict=True):
            callback.state = own
        checkpoints.contents = checkpoints.saved = None  # They are as large as the weights and the moments.

    def _epoch(self) -> None:
        state, course, epoch = self._state, self._course, len(self._history["loss"])
        if not self._has_begun_epoch:
            self._is_settled, version = not course.callbacks, state.version
            for callback in course.callbacks:
                callback.on_epoch_begin(epoch, {})
            self._after_hooks(version)
        course.stepper.refresh()  # A callback may have changed a number that the loss reads.
        shuffle = (state.seed, state.progress.epoch) if course.shuffle else None
        self._reporter.start_epoch(epoch, state.progress.rows_done)
        with closing(course.feed.parts(shuffle, state.progress.rows_done, course.stepper.batch)) as parts:
            for part in parts:
                if part.tables is not self._tables:
                    self._tables, self._data = part.tables, course.stepper.share(part.tables)
                runs = self._pace.runs(0, len(part), self._granted)
                while True:
                    # Ranks that have agreed on a run are summing, and cannot hear of a signal.
                    with self._interruptions.held():
                        if (run := next(runs, None)) is None:
                            break
                        must_save = self._advance(part, run)
                    done = state.progress.rows_done
                    self._reporter.advance(done, self._board.means(state.progress.totals, done))
                    if must_save and done != course.feed.rows:
                        self._save()
        with self._interruptions.held(), state.whole:
            lockstep.common_rows(self._ranks, 0)
            with self._ranks.in_lockstep():
                course.stepper.level()
            course.stepper.gather_moments()
        self._end_epoch(epoch)

    def _granted(self, wanted: int) -> int:
        course = self._course
        return course.stepper.trimmed(lockstep.common_rows(self._ranks, wanted, course.feed.checksum))

    def _advance(self, part: Part, run: slice) -> bool:
        """Whether a checkpoint is due. For that and for snapshots, all go by rank 0's clock."""
        state, stepper, board = self._state, self._course.stepper, self._board
        rows, count = part.own(run, stepper.own), run.stop - run.start
        with self._interruptions.held(), state.whole:
            # Not round the gather: a rank that went back alone would spoil the others' moments.
            with self._snapshot.guarding():
                sums, details = stepper.run(self._data, rows, self._snapshot, count)
            due = self._snapshot.is_due, bool(self._checkpoints and self._checkpoints.is_due)
            if self._ranks.count == 1:
                totals = board.add(state.progress.totals, sums, details, part, rows)
            else:  # The sums are of all ranks already, but the details are each one's own.
                own = board.add(board.start(), sums * (self._ranks.rank == 0), details, part, rows)
                each, dues = zip(*self._ranks.gather("adding up results", (own, due)), strict=True)
                if any(due := dues[0]):
                    stepper.gather_moments()  # At once, since the others could not hear of an error.
                totals = board.merged(state.progress.totals, each)
            state.progress = replace(
                state.progress, rows_done=state.progress.rows_done + count, totals=totals
            )
            if due[0] and stepper.is_level:
                with self._snapshot.guarding():
                    self._snapshot.renew()
            self._is_settled = True
        return due[1] and stepper.is_level

    def _end_epoch(self, epoch: int) -> None:
        state, course = self._state, self._course
        self._board.check_cross_entropies(state.progress.totals, "training")
        logs = self._board.results(state.progress.totals, state.progress.rows_done)
        if validation := course.validation:
            with self._snapshot.guarding():
                own = validation.own_totals()
            with self._interruptions.held():
                each, checksums = zip(
                    *self._ranks.gather("validating", (own, validation.feed.checksum)), strict=True
                )
                lockstep.agree_on_batches(self._ranks, checksums, "validation")
            found = validation.merged(each)
            validation.metric_totals.check_cross_entropies(found[0], "validation")
            logs |= {
                f"val_{name}": result for name, result in validation.metric_totals.results(*found).items()
            }
        results = dict(logs)
        self._reporter.end_epoch(results)
        if course.callbacks:
            self._check()  # A hook may keep or save the weights.
        self._is_settled, version = not course.callbacks, state.version
        for callback in course.callbacks:
            callback.on_epoch_end(epoch, logs)
        added = {
            key: float(value)
            for key, value in logs.items()
            if isinstance(key, str) and isinstance(value, Real)
        }
        with self._interruptions.held():
            for name, result in (self._after_hooks(version, added) | results).items():
                self._history.setdefault(name, []).append(result)
            state.progress, self._has_begun_epoch = self._next_epoch(), False
            self._save()

    def _next_epoch(self) -> Progress:
        progress = self._state.progress
        epoch = progress.epoch + (progress.rows_done > 0)
        return replace(
            progress, epoch=epoch, rows_done=0, totals=self._board.start(), layout=self._course.layout
        )

    def _save(self) -> None:
        if self._checkpoints:
            states = [callback.state for callback in self._course.callbacks]
            run = Run(self._checkpoints.settings, self._history, states, bool(self._model.stop_training))
            with self._interruptions.held():
                self._check()
                self._checkpoints.write(self._state, run)
