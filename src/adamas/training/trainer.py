"""Trainers: updating weights from a user's own loop, or from a user's own step under `jit`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, NoReturn, Protocol, final

import numpy as np

from adamas.arguments import number, strict, whole_number
from adamas.data.batch_share import BatchShare
from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.value import Value, constant
from adamas.nn import optimizers
from adamas.nn.losses import LossSpec
from adamas.nn.optimizers import Optimizer
from adamas.nn.user_code import as_scalar, outside_user_code
from adamas.nn.weight_store import owners_of, refuse_while_tracing
from adamas.nn.weights import ACTIVE_TRACE, Weight
from adamas.tracing.recorder import active_recorder
from adamas.tracing.step import RecentItems, Trace
from adamas.training.divergence import require_finite_gradients
from adamas.training.inputs.columns import learn_columns
from adamas.training.inputs.opening import check_batch
from adamas.training.losses.added_losses import refuse_dropped_losses
from adamas.training.model_state import ModelState
from adamas.training.objective import MissingLossError, Objective, choose_objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.own_step.batch_trace import BatchTrace
from adamas.training.snapshot import Snapshot
from adamas.training.train_step import TrainStep
from adamas.training.update.gradients import gradient_for
from adamas.training.update.moments import weights_with_state

_MAX_CACHED_STEPS = 16  # There is one for each length of sequences.


class HasWeights(Protocol):
    @property
    def weights(self) -> list[Weight]: ...


@strict
class Trainer:
    """An optimizer with its own moments for some weights, which it updates in a function under `jit`.

    Args:
        models_or_weights: A model or a weight, or a list of either. Frozen weights are left alone.
        optimizer: An optimizer, or its name.

    Example:
        >>> slope = ad.Weight(0.0)
        >>> trainer = ad.Trainer(slope, ad.SGD(0.25))
        >>> @ad.jit
        ... def step(x, y):
        ...     trainer.minimize(((slope * x - y) ** 2).mean())
        >>> step(np.ones(4), np.full(4, 2.0))
        >>> float(slope)
        1.0
    """

    def __init__(
        self,
        models_or_weights: HasWeights | Weight | Iterable[HasWeights | Weight],
        optimizer: str | Optimizer = "adam",
    ) -> None:
        self._weights = list(dict.fromkeys(_weights_of(models_or_weights)))
        self._optimizer = optimizers.resolve(optimizer)
        self._optimizer_state: OptimizerState | None = None
        if not self._weights:
            raise AdamasError("A Trainer needs at least one weight, but was given none.")
        for owner in owners_of(self._weights):
            owner.provenance.will_be_trained()

    def minimize(self, loss: Value, *, rows: int | None = None) -> None:
        """Take one step down the gradient of `loss`. Call it in a function under `jit`.

        Only those of this trainer's weights that the loss reaches change, and the rest of the function
        sees their new values.

        Args:
            loss: One number, computed from the weights in the same function.
            rows: How many rows the loss is the mean of, if the batches of a group differ in size under
                `gradient_accumulation_steps`. By default each call counts equally, but `fit` knows the rows.
        """
        trace = ACTIVE_TRACE.get()
        if not isinstance(trace, Trace):
            raise AdamasError(
                "minimize works only in a function under adamas.jit, which must compute the loss too."
            )
        loss = as_scalar(loss, "minimize needs a loss that is one number, but got")
        rows = None if rows is None else whole_number("rows", rows)
        if recorder := active_recorder():
            refuse_dropped_losses(recorder, self._weights, loss)
        if not isinstance(trace, BatchTrace):
            self._minimize(trace, loss, rows or 1)
        elif trace.allows_training:
            self._minimize(trace, loss, rows or trace.rows)

    @outside_user_code
    def _minimize(self, trace: Trace, loss: Value, rows: int) -> None:
        # Reading the frozen weights too makes unfreezing one trace the function again.
        versions = {weight: trace.versions(weight) for weight in self._weights}
        weights = [weight for weight in self._weights if weight.trainable]
        (loss,) = expand([loss], training=False)
        totals = _gradients(loss, {weight: versions[weight] for weight in weights})
        if not totals:
            raise AdamasError(
                "The loss depends on none of this trainer's trainable weights. Compute it from the trainer's "
                "own models, in the same function, and check that they are not frozen. No gradient passes "
                "through argmax, a comparison or stop_gradient."
            )
        trace.is_training = True
        require_finite_gradients(trace, loss, totals)
        state = self._state_for(trace)
        with trace.assuming_finite():
            state.update(trace, {w: gradient_for(w, g) for w, g in totals.items()}, rows)

        def leave_average() -> bool:
            if state.shows_average:
                state.resume_training()
            return True

        # The fit loop leaves the average itself, once the fit can no longer be refused.
        if self._optimizer.use_ema and not isinstance(trace, BatchTrace) and leave_average():
            trace.guards.append(leave_average)

    def _state_for(self, trace: Trace) -> OptimizerState:
        """Return the optimizer's state, and have the function traced again if that is replaced."""
        state = self._current_state()
        trace.guards.append(lambda: self._optimizer_state is state)
        return state

    def _current_state(self) -> OptimizerState:
        """Return the optimizer's state, with moments for the trainable weights on their present device."""
        weights, device = weights_with_state(self._weights), self._weights[0].store.device
        state = self._optimizer_state or OptimizerState(self._optimizer, weights, device)
        if state.store.device.name != device.name:
            state.move_to(device)
        state = self._optimizer_state = state.covering(weights)
        return state

    @property
    def learning_rate(self) -> float:
        """The rate of the next update. Setting it rescales any schedule, and compiles nothing.

        Example:
            >>> trainer = ad.Trainer(ad.Weight(0.0), ad.Adam(0.01))
            >>> trainer.learning_rate /= 10
            >>> trainer.learning_rate
            0.001
        """
        _refuse_under_jit("learning_rate")
        return self._current_state().learning_rate.get()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        _refuse_under_jit("learning_rate")
        self._set_learning_rate(number("learning_rate", rate, 0))

    def _set_learning_rate(self, rate: float) -> None:
        self._current_state().learning_rate.set(rate)

    def flush(self) -> None:
        """Under `gradient_accumulation_steps`, update the weights from an unfinished group of batches.

        Call it when the data ends. The next batch then starts a new group.

        Example:
            >>> slope = ad.Weight(0.0)
            >>> trainer = ad.Trainer(slope, ad.SGD(0.25, gradient_accumulation_steps=4))
            >>> ad.jit(lambda y: trainer.minimize((slope - y) ** 2))(2.0)
            >>> float(slope), trainer.flush(), float(slope)
            (0.0, None, 1.0)
        """
        _refuse_under_jit("flush()")
        self._current_state().finish_group(is_checked=True)

    def averaged(self) -> AbstractContextManager[None]:
        """Return a block in which the weights hold their moving averages, to predict with or to save.

        The optimizer needs `use_ema=True`. After the block, training goes on as if it had not been there.

        Example:
            >>> slope = ad.Weight(0.0)
            >>> trainer = ad.Trainer(slope, ad.SGD(1.0, use_ema=True, ema_momentum=0.5))
            >>> climb = ad.jit(lambda: trainer.minimize(-slope))
            >>> climb(), climb()
            (None, None)
            >>> with trainer.averaged():
            ...     float(slope)
            1.5
            >>> float(slope)
            2.0
        """
        _refuse_under_jit("averaged()")
        if not self._optimizer.use_ema:
            raise AdamasError(
                "This trainer keeps no average of its weights. Give its optimizer use_ema=True."
            )
        return self._current_state().showing_average()

    def __reduce__(self) -> NoReturn:
        raise AdamasError(
            "A trainer cannot be pickled or copied. A model's pickle holds the optimizer's state of its last "
            "fit or of model.trainer(), so pickle the model, and then call model.trainer() again."
        )


def _refuse_under_jit(member: str) -> None:
    if ACTIVE_TRACE.get() is not None:
        raise AdamasError(
            f"A trainer's {member} would be used once, while the function is traced, and not at each call. "
            "Use it outside the function."
        )


def _gradients(loss: Value, versions: Mapping[Weight, Sequence[Value]]) -> dict[Weight, Value]:
    """Return the gradient of each weight that the loss reaches, before an assignment to it or after."""
    sources = [value for values in versions.values() for value in values]
    by_source = dict(zip(sources, gradients(loss, sources), strict=True))
    totals = {}
    for weight, values in versions.items():
        if parts := [by_source[value] for value in values if by_source[value] != _zeros(weight)]:
            totals[weight] = reduce(add, parts)
    return totals


def _zeros(weight: Weight) -> Value:
    return primitives.broadcast(constant(0), weight.shape)


def _weights_of(given: object) -> list[Weight]:
    if isinstance(given, Weight):
        return [given]
    if isinstance(weights := getattr(given, "weights", None), list):
        return _weights_of(weights)
    if isinstance(given, list | tuple) or (isinstance(given, Iterable) and not hasattr(given, "__getitem__")):
        return [weight for each in given for weight in _weights_of(each)]
    raise AdamasError(
        f"A Trainer takes models or weights, or a list of them, but got a {type(given).__name__}. "
        "Make a weight of an array with adamas.Weight."
    )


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
