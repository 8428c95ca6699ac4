"""The trainer that `Model.trainer` returns, which updates a model from a user's own loop."""

from dataclasses import replace
from typing import Any, final

import numpy as np

from adamas.arguments import strict
from adamas.data.batch_share import BatchShare
from adamas.errors import AdamasError
from adamas.nn.optimization.losses import LossSpec
from adamas.nn.optimization.optimizers import Optimizer
from adamas.nn.weight_store import refuse_while_tracing
from adamas.tracing.step import RecentItems
from adamas.tracing.trace import Trace
from adamas.training.inputs.columns import learn_columns
from adamas.training.inputs.opening import check_batch
from adamas.training.inputs.sized import sized
from adamas.training.model_state import ModelState
from adamas.training.objective import MissingLossError, Objective, choose_objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.snapshot import Snapshot
from adamas.training.train_step import TrainStep
from adamas.training.trainer import Trainer

_MAX_CACHED_STEPS = 16  # There is one for each bucket or exact length of sequences.


def trainer_losses(
    state: ModelState, loss: object, loss_weights: object, label_smoothing: object
) -> tuple[LossSpec, ...]:
    """Return the losses for `ModelTrainer.step`, or none if the user has said nothing and none is implied."""
    try:
        network, defaults = state.network, state.default_losses
        return choose_objective(network, defaults, loss, None, loss_weights, label_smoothing).loss_specs
    except MissingLossError:
        if (loss, loss_weights, label_smoothing) != (None, None, None):
            raise
        return ()


@final
class ModelTrainer(Trainer):
    """What `Model.trainer` returns: a `Trainer` that knows the model's losses, and shares `fit`'s moments."""

    def __init__(self, state: ModelState, loss_specs: tuple[LossSpec, ...], optimizer: Optimizer) -> None:
        self._state, self._loss_specs = state, loss_specs
        self._weights, self._optimizer, self._optimizer_state = state.weights, optimizer, None
        if loss_specs:
            self._objective = Objective(state.network, [replace(spec, metrics=()) for spec in loss_specs])
        self._steps: RecentItems[TrainStep] = RecentItems(_MAX_CACHED_STEPS)
        self._snapshot: Snapshot | None = None
        state.provenance.check_frozen()
        with state.store.exclusive():
            self._sync_with_model()
        state.provenance.take_ownership()
        self._version = state.store.version

    def _adopt_optimizer(self) -> OptimizerState:
        """Make this trainer's optimizer the model's. Trainers that take turns each keep their moments."""
        state, previous = self._state, self._optimizer_state
        with state.store.locked():
            if previous and state.optimizer != self._optimizer:
                if previous.store.device is not state.device:
                    previous.move_to(state.device)
                state.optimizer_state = previous
            state.optimizer_state = self._optimizer_state = state.optimizer_state_for(self._optimizer)
            return state.optimizer_state

    def _current_state(self) -> OptimizerState:
        # Merely reading this trainer's state must not replace that of another optimizer in the model.
        is_the_models = self._state.optimizer == self._optimizer
        return self._adopt_optimizer() if is_the_models else super()._current_state()

    def _set_learning_rate(self, rate: float) -> None:
        optimizer_state = self._adopt_optimizer()
        if self._state.step_variables.optimizer_states:  # The model's rate would move the step's other ones.
            optimizer_state.learning_rate.set(rate)
        else:
            self._state.set_learning_rate(rate)

    def _state_for(self, trace: Trace) -> OptimizerState:
        optimizer_state, state = self._adopt_optimizer(), self._state
        # Each call takes the model's optimizer back, as `step` does, if a fit or another trainer has had it.
        trace.guards.append(
            lambda: optimizer_state is state.optimizer_state or optimizer_state is self._adopt_optimizer()
        )
        return optimizer_state

    def _sync_with_model(self) -> None:
        """Follow whatever else has been done to the model: a move, new weights, another optimizer."""
        state = self._state
        if self._snapshot:
            self._snapshot.check()  # The last step may have left weights that a new snapshot must not keep.
        self._adopt_optimizer()
        if not self._loss_specs:
            return
        if state.network is not self._objective.network:
            self._objective = Objective(state.network, self._objective.loss_specs)
            self._steps.clear()
        state.default_losses = self._loss_specs
        self._snapshot = Snapshot(state)

    @strict
    def step(self, x: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Update the weights once from these rows, and return their mean loss before the update.

        Args:
            x: The inputs, of shape (rows, ...), as for `Model.fit`. The number of rows may vary.
            y: The targets, unless no loss reads any.
            sample_weight: A weight for each row. It is used as it is, since one batch does not show the
                scale of the data set's weights.

        Example:
            >>> trainer = ad.Sequential([ad.Input((3,)), ad.Dense(1)], seed=0).trainer(loss="mse")
            >>> trainer.step(np.eye(3), np.ones(3)) > trainer.step(np.eye(3), np.ones(3))
            True
        """
        refuse_while_tracing()
        if not self._loss_specs:
            raise AdamasError('Say which loss to use for step, as in model.trainer(loss="mse").')
        state = self._state
        preprocessing = learn_columns(state.network, state.preprocessing, x, y)
        objective = self._objective
        if state.network is not objective.network:  # Freezing makes a new one.
            objective = Objective(state.network, objective.loss_specs)
        batch = check_batch(objective, preprocessing, x, y, sample_weight, scale_weights=False)
        if not state.first_lengths.includes("step", state.network, [x.shape[1:] for x in batch.x]):
            batch = sized(batch)
        rows = len(batch)
        with state.store.exclusive():
            state.preprocessing = preprocessing
            if batch.objective.loss_specs != objective.loss_specs:  # The first targets settle the losses.
                settled = zip(batch.objective.loss_specs, self._loss_specs, strict=True)
                self._loss_specs = tuple(replace(spec, metrics=own.metrics) for spec, own in settled)
                self._objective = Objective(state.network, batch.objective.loss_specs)
            is_changed = state.store.version != self._version or objective is not self._objective
            if is_changed or state.optimizer_state is not self._optimizer_state:
                state.check_trainable()
                self._sync_with_model()
            snapshot, optimizer_state = self._snapshot, self._optimizer_state
            assert snapshot is not None
            assert optimizer_state is not None
            step = self._steps.get(key := (batch.spec, batch.objective.with_targets))
            if step is None or step.batch < rows or step.optimizer_state is not optimizer_state:
                step = TrainStep(state, batch.objective, optimizer_state, batch.spec, BatchShare(rows))
                self._steps[key] = step
            step.compile()
            with state.store.locked(), snapshot.restoring_on_failure():
                if optimizer_state.shows_average:
                    optimizer_state.resume_training()
                    snapshot.take()
                data = {name: state.device.lend(array) for name, array in batch.arrays.items()}
                results = step.run(data, np.arange(rows, dtype=np.int64), rows, snapshot)
                if snapshot.is_due:
                    snapshot.renew()
            self._version = state.store.version
        return float(results.sums[0, 0]) / rows
