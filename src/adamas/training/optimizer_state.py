"""An optimizer's moments and step count for some weights, and tracing its update."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from adamas.devices.base import Array, Device
from adamas.errors import AdamasError
from adamas.graph.sparse import Entries
from adamas.graph.value import Value
from adamas.nn.optimizers import Optimizer, square_sum
from adamas.nn.weight_store import WeightStore
from adamas.nn.weights import Weight, weight_in
from adamas.tracing.step import CompiledStep, RecentItems, StepCounter, Trace
from adamas.training.divergence import require_sane_rate

_MAX_CACHED_STEPS = 8
_MAX_FLOAT32 = 3.4e38


class LearningRate(StepCounter):
    """Counts an optimizer's steps, and gives each one's learning rate and weight decay."""

    dtypes = ("float32", "float32")

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__()
        self._optimizer = optimizer
        self._scale = 1.0

    @property
    def scale(self) -> float:
        """The factor on the scheduled rate. It is 1 until a callback or the user sets the rate."""
        return self._scale

    @scale.setter
    def scale(self, scale: float) -> None:
        self._scale = scale
        self.forget_ahead()

    def compute(self, steps: range) -> list[Array]:
        optimizer, numbers = self._optimizer, np.arange(steps.start, steps.stop, dtype=np.int64)
        with np.errstate(over="ignore", invalid="ignore"):
            rates = optimizer.learning_rates(numbers) * self.scale
            decays = rates * (optimizer.weight_decay or 0)
            return [optimizer.corrected(rates, numbers).astype(np.float32), decays.astype(np.float32)]

    def get(self) -> float:
        """Return the rate of the next step."""
        return self._scheduled() * self.scale

    def set(self, rate: float) -> None:
        """Scale the schedule so that the next step has this rate."""
        scheduled = self._scheduled()
        if not scheduled or not rate / scheduled < _MAX_FLOAT32:
            raise AdamasError(
                f"The optimizer's own learning rate is {scheduled:g} at this step, "
                f"and cannot be scaled to {rate:g}. Give it a larger one."
            )
        self.scale = rate / scheduled

    def _scheduled(self) -> float:
        return float(self._optimizer.learning_rates(np.array([self.count]))[0])


class Gradient(Protocol):
    """A weight's gradient, which may cover only a part of it, such as the rows that were looked up."""

    @property
    def totals(self) -> Value:
        """The gradient of the part."""

    @property
    def square_sum(self) -> Value:
        """The squared norm of the whole gradient, for clipping."""

    def read(self, array: Value, /) -> Value:
        """Return that part of the weight, or of one of its moments."""

    def written(self, array: Value, part: Value, /) -> Value:
        """Return what to assign to the array so that the part is replaced."""


@dataclass(frozen=True)
class DenseGradient:
    totals: Value

    @property
    def square_sum(self) -> Value:
        return square_sum(self.totals)

    def read(self, array: Value) -> Value:
        return array

    def written(self, array: Value, part: Value) -> Value:
        return part


def gradient_for(weight: Weight, dense: Value) -> Gradient:
    """Return only the rows that were looked up if the weight is a sparse table, and else all of it."""
    return (Entries.of(dense) if weight.is_sparse else None) or DenseGradient(dense)


class OptimizerState:
    """What an optimizer remembers between steps. The moments are weights too, which a step assigns to."""

    def __init__(self, optimizer: Optimizer, weights: Iterable[Weight], device: Device) -> None:
        self.optimizer = optimizer
        self.learning_rate = LearningRate(optimizer)
        self.store = WeightStore(device, needs_locks=False)
        self.moments: dict[Weight, list[Weight]] = {}
        self.compiled_steps: RecentItems[CompiledStep] = RecentItems(_MAX_CACHED_STEPS)
        """The compiled training steps that use these moments, and so are freed with them."""
        self.is_partial = False
        """Whether this rank's moments are up to date only for its own strip of each sharded matrix."""
        self.keep_moments_of(weights)

    def keep_moments_of(self, weights: Iterable[Weight]) -> None:
        """Keep moments for exactly these weights. New ones start at zero."""
        if self.optimizer.moments:
            self.moments = {weight: self.moments.get(weight) or self._zeros_for(weight) for weight in weights}

    def _zeros_for(self, weight: Weight) -> list[Weight]:
        store, moments = self.store, []
        for place in range(self.optimizer.moments):
            name = f"moment {place} of {weight.name}"
            moments.append(weight_in(store, len(store.memory), name, weight.shape, trainable=False))
            store.memory.append(store.device.zeros(weight.shape))
        return moments

    def covering(self, weights: Sequence[Weight]) -> "OptimizerState":
        """Return this state if it has moments for all these weights, and otherwise a fresh one that does.

        A fresh state resets every moment, since bias correction uses one step count for all of them.
        """
        if not self.optimizer.moments or all(weight in self.moments for weight in weights):
            return self
        return OptimizerState(self.optimizer, dict.fromkeys([*weights, *self.moments]), self.store.device)

    def update(self, trace: Trace, gradients: Mapping[Weight, Gradient]) -> None:
        """Trace one step of the optimizer, which assigns to each of these weights and to its moments."""
        optimizer = self.optimizer
        rate, decay = trace.tick(self.learning_rate)
        require_sane_rate(trace, rate, decay)
        clipped = optimizer.clipped([(each.totals, each.square_sum) for each in gradients.values()])
        for (weight, gradient), totals in zip(gradients.items(), clipped, strict=True):
            arrays = [weight, *self.moments.get(weight, ())]
            value, *moments = (gradient.read(trace.read(array)) for array in arrays)
            updated = optimizer.update(optimizer.decayed(value, decay), totals, moments, rate)
            for array, part in zip(arrays, updated, strict=True):
                trace.assign(array, gradient.written(trace.read(array), part))

    def read(self) -> dict[Weight, list[Array]]:
        """Return host copies of each weight's moments."""
        if self.is_partial:
            raise AdamasError(
                "In mid-epoch this rank holds only its own part of the optimizer's state. Pickle or copy "
                "the model in a callback's on_epoch_end, or use model.save, or give fit a checkpoint."
            )
        return {weight: self.store.read(m.index for m in moments) for weight, moments in self.moments.items()}

    def load(self, moments: Mapping[Weight, Sequence[Array]], step: int, rate_scale: float) -> None:
        """Load saved moments, a step count and a rate scale. Compiled steps stay valid."""
        self.keep_moments_of(moments)
        for weight, arrays in moments.items():
            self.store.write({m.index: array for m, array in zip(self.moments[weight], arrays, strict=True)})
        self.learning_rate.count = step
        self.learning_rate.scale = rate_scale

    def move_to(self, device: Device, arrays: Iterable[Array]) -> None:
        """Move the moments to another device. `arrays` are their values."""
        self.store = self.store.replaced(device, arrays)
        self.compiled_steps.clear()
        for moments in self.moments.values():
            for moment in moments:
                moment.store = self.store
