"""`Trainer`: updating weights in a user's own step."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from operator import add
from typing import NoReturn, Protocol

from adamas.arguments import number, strict, whole_number
from adamas.errors import AdamasError
from adamas.graph import primitives
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.value import Value, constant
from adamas.nn.optimization import optimizers
from adamas.nn.optimization.optimizers import Optimizer
from adamas.nn.user_code import as_scalar, outside_user_code
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import ACTIVE_TRACE, Weight
from adamas.tracing.recorder import active_recorder
from adamas.tracing.trace import Trace
from adamas.training.divergence import require_finite_gradients
from adamas.training.losses.added_losses import refuse_dropped_losses
from adamas.training.optimizer_state import OptimizerState
from adamas.training.own_step.batch_trace import BatchTrace
from adamas.training.update.gradients import gradient_for
from adamas.training.update.moments import weights_with_state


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
