"""The trace on which a fit records a user's step."""

from collections.abc import Sequence
from typing import Any

from adamas.graph.value import ANY, Shape, Value, as_float, name_of
from adamas.nn.weights import Weight
from adamas.tracing.counters import StepCounter
from adamas.tracing.random_keys import RandomKeys
from adamas.tracing.trace import Trace
from adamas.training.forward import ORDER
from adamas.training.inputs.free_form import Nesting
from adamas.training.inputs.spec import LOSS_WEIGHTS, SAMPLE_WEIGHTS, InputSpec, input_name, target_name
from adamas.training.model_state import ModelState
from adamas.training.optimizer_state import LearningRate


class BatchTrace(Trace):
    """A trace in which all random numbers follow from one key, which the fit supplies for each step."""

    def __init__(self, state: ModelState, rows: int, *, allows_training: bool) -> None:
        """Without `allows_training`, models run as in inference, and assignments and updates do nothing."""
        super().__init__()
        self.rows, self.allows_training = rows, allows_training
        self.key_count = 0
        self.rates: list[LearningRate] = []
        self.rates_of_model: list[LearningRate] = []
        """The rates of the trainers that update the fitted model."""
        self._fitted = state.index_of
        self.declare(ORDER)
        if allows_training:
            super().tick(state.random_keys)  # It counts the steps.

    def key(self, number: int) -> Value:
        return self.input(f"key {number}", (), "uint32", per_step=True)

    def tick(self, counter: StepCounter) -> list[Value]:
        if isinstance(counter, LearningRate):
            self.rates.append(counter)
        if not isinstance(counter, RandomKeys):
            return super().tick(counter)
        self.key_count += 1
        return [self.key(self.key_count - 1)]

    def assign(self, weight: Weight, value: Value) -> None:
        if self.allows_training:
            super().assign(weight, value)
            if weight in self._fitted and weight.trainable:
                self.rates_of_model += self.rates[-1:]

    def gathered(self, name: str, row_shape: Shape, dtype: str) -> Value:
        """Return a step's rows of one of the data's arrays, as `jit` would pass them."""
        table = self.input(name, (ANY, *row_shape), dtype)
        rows = Value("gather", (table, ORDER), (self.rows, *row_shape), dtype)
        return rows if dtype == "bool" else as_float(rows)

    def batch(self, spec: InputSpec, nestings: Sequence[Nesting]) -> tuple[Any, Any, Value | None]:
        """Return a step's `x`, `y` and weights."""
        x, y = (
            nesting.nested([self.gathered(name(number), *each) for number, each in enumerate(types)])
            for nesting, name, types in zip(
                nestings, (input_name, target_name), (spec.inputs, spec.targets), strict=True
            )
        )
        weights = LOSS_WEIGHTS if spec.has_class_weights else SAMPLE_WEIGHTS
        has_weights = spec.has_class_weights or spec.has_sample_weights
        return x, y, self.gathered(name_of(weights), (), "float32") if has_weights else None
