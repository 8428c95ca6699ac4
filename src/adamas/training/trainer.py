"""One update at a time, for users' own loops."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, final

import numpy as np

from adamas.arguments import strict
from adamas.devices.base import Memory
from adamas.errors import AdamasError
from adamas.graph.value import name_of
from adamas.nn.losses import LossSpec
from adamas.nn.optimizers import Optimizer
from adamas.training.inputs.columns import with_columns
from adamas.training.inputs.examples import examples
from adamas.training.inputs.source_kinds import as_batch
from adamas.training.inputs.spec import SAMPLE_WEIGHTS, InputSpec
from adamas.training.objective import Objective
from adamas.training.snapshot import Snapshot
from adamas.training.state import Progress, State
from adamas.training.stepper import Stepper, adopt

_MOST_STEPPERS = 16  # There is one for each length of sequences.


@final
class Trainer:
    """What `Model.trainer` gives. Making one makes its optimizer the model's."""

    def __init__(
        self, state: Callable[[], State], loss_specs: tuple[LossSpec, ...], optimizer: Optimizer
    ) -> None:
        """`state` gives the model's present one, since moving a model replaces it."""
        self._present, self._goals, self._optimizer = state, loss_specs, optimizer
        self._state = state()
        self._device = self._state.device
        self._steppers: dict[InputSpec, Stepper] = {}
        self._objective = Objective(
            self._state.network, [replace(loss_spec, metrics=()) for loss_spec in loss_specs]
        )
        self._own: tuple[dict[str, Memory], Progress] | None = None
        self._state.require("Training", held=optimizer.moments, copied=1 + optimizer.moments)
        with self._state.changing():
            self._catch_up(self._state)
        self._version = self._state.version

    def __reduce__(self) -> NoReturn:
        raise AdamasError(
            "A trainer cannot be pickled or copied. Pickle its model, which holds the optimizer's state, and "
            "then call model.trainer() again."
        )

    def _catch_up(self, state: State) -> None:
        """With whatever else has been done to the model: a move, new weights, another optimizer."""
        is_in_place = self._own is not None and state is self._state and state.device is self._device
        if is_in_place:
            self._snapshot.check()  # The last step may have left weights that a new snapshot must not keep.
        else:
            self._steppers.clear()
        with state.whole:
            if self._own and is_in_place and state.optimizer != self._optimizer:
                # Trainers that take turns would otherwise wipe each other's moments at every step.
                (state.moments, own), state.optimizer = self._own, self._optimizer
                state.progress = replace(
                    state.progress, optimizer_step=own.optimizer_step, rate_scale=own.rate_scale
                )
            adopt(state, self._optimizer)
            state.default_losses = self._goals
        self._state, self._device, self._own = state, state.device, (state.moments, state.progress)
        self._snapshot: Snapshot = Snapshot(state)

    @strict
    def step(self, x: Any, y: Any, sample_weight: Any = None) -> float:
        """Update the weights once from these rows, and give their mean loss before the update.

        Sample weights are used as they are, since one batch does not show the data set's scale.
        """
        state = self._present()
        if state.network is not self._objective.network:  # Freezing makes a new one.
            self._objective, self._steppers = Objective(state.network, self._objective.loss_specs), {}
        preprocessing = with_columns(state.network, state.preprocessing, x, y)
        batch = examples(self._objective, *as_batch(state.network, preprocessing, x, y), sample_weight)
        tables, rows, form = batch.arrays, len(batch), batch.form
        if batch.weights is not None:
            tables[name_of(SAMPLE_WEIGHTS)] = batch.weights.astype(np.float32)
        with state.changing():
            state.preprocessing = preprocessing
            if state.version != self._version:
                self._catch_up(state)
            stepper = self._steppers.get(form)
            if stepper is None or stepper.batch < rows:
                if len(self._steppers) >= _MOST_STEPPERS:
                    del self._steppers[next(iter(self._steppers))]
                stepper = self._steppers[form] = Stepper(state, batch.objective, self._optimizer, form, rows)
            stepper.refresh()
            with state.whole, self._snapshot.guarding():
                lent = {name: state.device.lend(array) for name, array in tables.items()}
                totals, _ = stepper.run(lent, np.arange(rows, dtype=np.int64), self._snapshot)
                if self._snapshot.is_due:
                    self._snapshot.renew()
            self._own = state.moments, state.progress
        self._version = state.version
        return float(totals[0, 0]) / rows
