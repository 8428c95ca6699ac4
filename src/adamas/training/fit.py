"""The fit loop.

    for each epoch:                        _run_epoch
        for each chunk of the feed:        _train_on_chunk
            for each run of the chunk:     _run_steps
        validate, and call the callbacks   _end_epoch

Python has no loop over batches. A *run* is one native call that makes a `FitStep` for each of many batches,
and takes about a tenth of a second. Between runs, the loop reports progress, handles signals, and takes any
snapshot or checkpoint that is due. A *snapshot* is a copy in memory to roll back to if training diverges, and
a *checkpoint* is a file to resume from. In a single process, the `strategy` does next to nothing.

An epoch's last batch ends any group of accumulated gradients. If the optimizer averages the weights, the
model holds that average except while an epoch's steps run, so validation, callbacks and files all see it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

from adamas.devices.base import Array, Memory
from adamas.errors import DivergenceError
from adamas.nn.weight_store import refuse_while_tracing
from adamas.training.callbacks import Callback
from adamas.training.checkpoints.checkpoint import FitRecord
from adamas.training.checkpoints.resuming import Checkpoints
from adamas.training.fit_config import FitConfig
from adamas.training.fit_setup import FitArguments, prepare_fit
from adamas.training.fit_step import FitStep
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.sized import in_sized_batches, is_sized_for
from adamas.training.model_state import EpochProgress, ModelState
from adamas.training.optimizer_state import OptimizerState
from adamas.training.pacing import Interruptions, Pace
from adamas.training.progress import Reporter, make_reporter
from adamas.training.reports.history import History
from adamas.training.shared_inputs import mark_models_behind_pipelines
from adamas.training.snapshot import Snapshot
from adamas.training.strategy import Due, Strategy


def fit(model: Any, state: ModelState, arguments: FitArguments, strategy: Strategy) -> History:
    """Train the model's state. `model` itself is for the callbacks, which may set its `stop_training`."""
    refuse_while_tracing()
    with strategy.sharing_errors(), prepare_fit(state, arguments, strategy) as (config, checkpoints):
        reporter = make_reporter(arguments.verbose, arguments.epochs, config.data.feed.rows)
        if arguments.epochs or checkpoints.saved:
            state.provenance.take_ownership()
        loop = _FitLoop(model, config, checkpoints, strategy, reporter if strategy.is_first else Reporter())
        return loop.run(arguments.epochs)


class _FitLoop:
    def __init__(
        self, model: Any, config: FitConfig, checkpoints: Checkpoints, strategy: Strategy, reporter: Reporter
    ) -> None:
        self._model = model
        self._config = config
        self._checkpoints = checkpoints
        self._strategy = strategy
        self._reporter = reporter
        self._step = config.step
        self._feed = config.data.feed
        self._state = config.step.state
        self._history = History({name: [] for name in config.result_names})
        self._interruptions = Interruptions()
        self._pace = Pace(self._step.batch, ranks=self._step.share.ranks)
        self._host_data: dict[str, Array] | None = None
        self._device_data: dict[str, Memory] = {}
        self._can_checkpoint = False
        """False while only some of the callbacks have run."""
        self._is_in_resumed_epoch = False

    def run(self, epochs: int) -> History:
        """Train until the history has `epochs` entries. However the fit ends, the weights are finite."""
        feed, began = self._feed, time.perf_counter()
        with self._interruptions, self._reporter, closing(feed):
            self._snapshot = Snapshot(self._state)
            try:
                self._begin()
                while self._epochs_done < epochs and not self._is_stopped():
                    self._run_epoch(self._epochs_done)
                self._end()
            except BaseException as error:
                self._clean_up_after(error)
                raise
        seconds = time.perf_counter() - began
        self._history.waited = feed.waited / seconds
        if feed.advice and epochs:
            self._reporter.waited(feed.waited, seconds, feed.advice)
        return self._history

    @property
    def _epochs_done(self) -> int:
        return len(self._history[self._config.result_names[0]])

    def _is_stopped(self) -> bool:
        return bool(self._model.stop_training) and not self._is_in_resumed_epoch

    def _begin(self) -> None:
        """Give the model this fit's optimizer and losses, start the callbacks, and resume if asked to."""
        state, config = self._state, self._config
        with self._interruptions.deferred(), state.store.locked():
            if self._strategy.synchronize():
                self._snapshot.take()
        with self._atomic():
            self._step.begin()
            state.preprocessing = config.data.preprocessing
            if state.preprocessing.record:
                mark_models_behind_pipelines(state)
            # Continue an epoch that an earlier fit left unfinished, if it is known to have rows left.
            if not config.can_finish(state.progress) or self._feed.rows in (None, state.progress.rows_done):
                state.progress = self._next_epoch()
        self._model.stop_training = False
        for callback in config.callbacks:
            callback.model, callback.state = self._model, {}
        self._run_callbacks(lambda callback: callback.on_train_begin({}))
        if self._checkpoints.saved:
            self._resume()
        elif self._checkpoints.is_new:
            self._save_checkpoint()  # A fit that dies in its first epoch resumes from these weights.

    def _resume(self) -> None:
        self._checkpoints.catch_up(self._config, self._begin_epoch)
        with self._atomic():
            record = self._checkpoints.restore()
            self._snapshot.take()
        self._history = History(record.history)
        self._model.stop_training = record.is_stopped
        self._is_in_resumed_epoch = self._state.progress.rows_done > 0
        for callback, saved in zip(self._config.callbacks, record.callbacks, strict=True):
            callback.state = saved

    def _begin_epoch(self, epoch: int) -> None:
        self._run_callbacks(lambda callback: callback.on_epoch_begin(epoch, {}))

    def _run_epoch(self, epoch: int) -> None:
        state, config = self._state, self._config
        if not self._is_in_resumed_epoch:
            self._can_checkpoint = not config.callbacks
            self._begin_epoch(epoch)
        self._step.compile()  # A callback may have changed a number that the loss reads.
        with self._interruptions.deferred():
            self._strategy.agree_on_step()
        self._update_optimizers(OptimizerState.resume_training)
        if not state.progress.rows_done:  # An interrupted fit or a trainer may have left a group open.
            self._update_optimizers(OptimizerState.finish_group)
        self._reporter.start_epoch(epoch, state.progress.rows_done)
        shuffle = (state.seed, state.progress.epoch) if config.shuffle else None
        with closing(self._feed.epoch(shuffle, state.progress.rows_done, self._step.share)) as chunks:
            for examples in chunks:
                if is_sized_for(examples, self._feed.spec):
                    self._train_on_chunk(self._step, examples)
                    continue
                for part in in_sized_batches(examples, self._step.batch, self._feed.size_rule):
                    self._train_on_chunk(self._step.for_examples(part), part)
        with self._interruptions.deferred(), state.store.locked():
            self._strategy.finish_epoch()
            self._update_optimizers(OptimizerState.finish_group)
            self._update_optimizers(OptimizerState.show_average)
        self._end_epoch(epoch)

    def _train_on_chunk(self, step: FitStep, examples: Examples) -> None:
        state = self._state
        if examples.arrays is not self._host_data:  # Data in memory goes to the device once for all epochs.
            self._host_data = examples.arrays
            self._device_data = {name: state.device.share(array) for name, array in examples.arrays.items()}
        runs = self._pace.runs(0, len(examples), lambda n: self._strategy.next_rows(n, self._feed.checksum))
        while True:
            # Once ranks have agreed on a run, a signal that stopped one would leave the others waiting.
            with self._interruptions.deferred():
                run = next(runs, None)
                if run is None:
                    return
                due = self._run_steps(step, examples, run)
            done = state.progress.rows_done
            self._reporter.advance(done, self._step.metric_totals.means(state.progress.totals, done))
            if due.checkpoint and done != self._feed.rows:
                self._update_optimizers(OptimizerState.show_average)  # The file is a model to use, too.
                self._save_checkpoint()
                self._update_optimizers(OptimizerState.resume_training)

    def _run_steps(self, step: FitStep, examples: Examples, run: slice) -> Due:
        """Train on the batches of `run` in one native call, and return what was due at its end."""
        state, snapshot = self._state, self._snapshot
        rows, count = examples.share_of(run, step.share), run.stop - run.start
        with state.store.locked():
            with snapshot.restoring_on_failure():
                results = step.run(self._device_data, rows, count, snapshot)
            due = Due(snapshot.is_due, self._checkpoints.is_due)
            totals, due = self._strategy.add_results(step, results, examples, rows, due)
            state.progress = replace(
                state.progress, rows_done=state.progress.rows_done + count, totals=totals
            )
            if due.snapshot:
                with snapshot.restoring_on_failure():
                    snapshot.renew()
            self._can_checkpoint = True
        return due

    def _end_epoch(self, epoch: int) -> None:
        """Validate, run the callbacks, add the results to the history, and write a checkpoint."""
        state, callbacks, metric_totals = self._state, self._config.callbacks, self._step.metric_totals
        metric_totals.check_cross_entropies(state.progress.totals, "training")
        results = metric_totals.results(state.progress.totals, state.progress.rows_done) | self._validate()
        self._reporter.end_epoch(results)
        if callbacks:
            self._check_finite()  # A callback may keep or save the weights.
        self._can_checkpoint = not callbacks
        logs, version = dict(results), self._step.version
        for callback in callbacks:
            callback.on_epoch_end(epoch, logs)
        numbers = {k: float(v) for k, v in logs.items() if isinstance(k, str) and isinstance(v, Real)}
        with self._interruptions.deferred():
            for name, result in (self._sync_after_callbacks(version, numbers) | results).items():
                self._history.setdefault(name, []).append(result)
            state.progress = self._next_epoch()
            self._is_in_resumed_epoch = False
            self._save_checkpoint()

    def _validate(self) -> dict[str, Any]:
        validation = self._config.validation
        if validation is None:
            return {}
        with self._snapshot.restoring_on_failure():
            local = self._strategy.score_local_rows(validation)
        with self._interruptions.deferred():
            shares = self._strategy.merge_validation(validation, local)
        scored = validation.merge(shares)
        validation.metric_totals.check_cross_entropies(scored.totals, "validation")
        return {f"val_{name}": result for name, result in validation.metric_totals.results(*scored).items()}

    def _end(self) -> None:
        self._update_optimizers(OptimizerState.show_average)
        self._check_finite()
        self._can_checkpoint = False
        last_results = {name: results[-1] for name, results in self._history.items() if results}
        for callback in self._config.callbacks:
            callback.on_train_end(last_results)
        # This always copies the first rank's weights, since different CPUs may round updates differently.
        self._sync_after_callbacks(None, {})

    def _clean_up_after(self, error: BaseException) -> None:
        with self._interruptions.deferred():  # A signal to all ranks may reach this one during the clean-up.
            self._strategy.on_error(error)
            if not isinstance(error, DivergenceError):
                self._check_finite()
            self._update_optimizers(OptimizerState.show_average)
            if self._can_checkpoint and isinstance(error, KeyboardInterrupt | SystemExit):
                self._save_checkpoint()

    def _run_callbacks(self, hook: Callable[[Callback], None]) -> None:
        version = self._step.version
        for callback in self._config.callbacks:
            hook(callback)
        self._sync_after_callbacks(version, {})

    def _sync_after_callbacks(self, version: object, logs: dict[str, float]) -> dict[str, float]:
        """Make all ranks agree on what their callbacks did. See `Strategy.after_callbacks`."""
        with self._interruptions.deferred():
            wants_to_stop = bool(self._model.stop_training)
            must_stop, logs = self._strategy.after_callbacks(version, wants_to_stop, logs)
            if must_stop and not wants_to_stop:
                self._model.stop_training = True
        return logs

    def _next_epoch(self) -> EpochProgress:
        """Return the progress at the start of a new epoch. One that saw no rows keeps its number."""
        progress = self._state.progress
        epoch = progress.epoch + 1 if progress.rows_done else progress.epoch
        return EpochProgress(epoch, 0, self._step.metric_totals.start(), self._config.layout)

    @contextmanager
    def _atomic(self) -> Iterator[None]:
        """Hold off signals and other threads, and roll back to the snapshot if the device fails."""
        with (
            self._interruptions.deferred(),
            self._state.store.locked(),
            self._snapshot.restoring_on_failure(),
        ):
            yield

    def _update_optimizers(self, change: Callable[[OptimizerState], None]) -> None:
        """Make a change to each optimizer that accumulates gradients or averages the weights."""
        for each in self._step.optimizer_states:
            if each.optimizer.use_ema or each.optimizer.gradient_accumulation_steps:
                with self._atomic():
                    change(each)

    def _check_finite(self) -> None:
        with self._atomic():
            self._snapshot.check()

    def _save_checkpoint(self) -> None:
        if self._checkpoints.path:
            callback_states = [callback.state for callback in self._config.callbacks]
            is_stopped = bool(self._model.stop_training)
            with self._interruptions.deferred():
                self._check_finite()
                settings = self._checkpoints.latest_settings(self._config)
                self._checkpoints.write(FitRecord(settings, self._history, callback_states, is_stopped))
