"""`model.step`: advancing a sequence by one time, with the state in the caller's hands."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.data.numbers import check_out, numeric
from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.graph.value import Shape
from adamas.inference.predictor import Predictor
from adamas.nn.one_step import StepBuilder
from adamas.training.inputs.array_checks import as_rows
from adamas.training.inputs.columns import as_raw_row, bind_inputs, refuse_unnamed_values
from adamas.training.inputs.pipelines import check_preprocessing
from adamas.training.inputs.ports import arrays_per_port, per_port, port_title
from adamas.training.inputs.source_kinds import SourceKind, is_plain_arrays, source_kind
from adamas.training.model_state import ModelState

if TYPE_CHECKING:
    from adamas.inference.raw_step import RawRows

_FIRST_CAPACITY = 64
_MAX_POSITIONS = 2**24  # The state counts them in float32.


def _capacity_for(length: int) -> int:
    """A cache doubles when it is full, so that few sizes are compiled."""
    return max(_FIRST_CAPACITY, 1 << (length - 1).bit_length())


class OneStep:
    """Predicts with the network rewritten for a single time. The state is its last input and last output."""

    def __init__(self, model: ModelState) -> None:
        self._model = model
        self._layout = layout = StepBuilder(model.network)
        network = layout.network()
        self._predictors: dict[int, Predictor] = {}
        self._predictor = self._predictor_for(_FIRST_CAPACITY if layout.entry_size else 0)
        self._inputs, self._outputs = network.inputs[:-1], network.outputs[:-1]
        self._is_direct = len(self._inputs) == len(self._outputs) == 1 and not layout.has_position
        """Whether a call's arguments and results are just those of the predictor."""
        self._raw_rows: RawRows | None = None

    def _predictor_for(self, capacity: int) -> Predictor:
        if capacity not in self._predictors:
            predictor = Predictor(self._model, lambda whole: StepBuilder(whole, capacity or 2).network())
            self._predictors[capacity] = predictor
        return self._predictors[capacity]

    def initial_state(self, rows: int | None, length: int = 1) -> Array:
        """Return zeros with room for `length` steps, and compile the step for them."""
        self._check_limit(length)
        capacity = _capacity_for(length) if self._layout.entry_size else 0
        state = self._zeros(() if rows is None else (rows,), capacity)
        self._predictor_for(capacity).prepare(only_if_small=False)
        return state

    def _zeros(self, rows: Shape, capacity: int) -> Array:
        shape = *rows, self._layout.state_size + capacity * self._layout.entry_size
        require_on_host(4 * math.prod(shape), "The state", "Take fewer steps or rows.")
        return np.zeros(shape, np.float32)

    def _capacity_of(self, state: Array) -> int:
        """Return how many entries a state has room for, rounded up to a number that a cache can have."""
        layout, size = self._layout, state.shape[-1] if state.ndim else 0
        return _capacity_for((size - layout.state_size) // layout.entry_size) if layout.entry_size else 0

    def _check_limit(self, length: float) -> None:
        if length > (limit := min(self._layout.reader.limit, _MAX_POSITIONS)):
            raise AdamasError(
                f"The sequence would have {length:,.0f} steps, but there are only {limit:,} positions. "
                "Begin a new one with state=None, and step through the last part of this one again."
            )

    def __call__(self, x: Any, state: Any, out: Any) -> tuple[Any, Array]:
        if self._is_direct and (results := self._predictor.quick((x, state), out)) is not None:
            return results[0], results[1]
        self._model.provenance.check_usable()
        network, preprocessing = self._model.network, self._model.preprocessing
        if preprocessing.record is not None:
            x = as_raw_row(x, preprocessing)
            is_arrays = is_plain_arrays(x, preprocessing)
            if not is_arrays and source_kind(x, network, preprocessing) is SourceKind.TABLE:
                return self._step_raw_rows(x, state, out)
            refuse_unnamed_values(x)
        return self._step_arrays(bind_inputs(network, preprocessing, x), state, out)

    def _step_raw_rows(self, rows: Any, state: Any, out: Any) -> tuple[Array, Array]:
        raw_rows = self._current_raw_rows()
        x = raw_rows(rows)
        outs = None if out is None else self._listed_outs(out)
        y, next_state = self(x if len(x) > 1 else x[0], state, None)
        y = raw_rows.unscale(y if next_state.ndim > 1 else y[None]).reshape(y.shape)
        if outs is None:
            return y, next_state
        check_out(outs[0], y.shape)
        check_out(outs[1], next_state.shape)
        outs[0][...] = y
        outs[1][...] = next_state
        return outs[0], outs[1]

    def _current_raw_rows(self) -> "RawRows":
        network, preprocessing = self._model.network, self._model.preprocessing
        if self._raw_rows is None or self._raw_rows.pipeline is not preprocessing.pipeline:
            check_preprocessing(network, preprocessing)
            assert preprocessing.pipeline
            from adamas.inference import raw_step  # It needs Polars.

            self._raw_rows = raw_step.RawRows(preprocessing.pipeline, network, self._inputs)
        return self._raw_rows

    def _step_arrays(self, x: Any, state: Any, out: Any) -> tuple[Any, Array]:
        inputs = arrays_per_port("x", x, self._inputs)
        outs = None if out is None else self._listed_outs(out)
        results: list[Array] | None
        if self._layout.has_position:
            results = self._step_by_position(inputs, self._checked_state(inputs, state), outs)
        else:
            results = None if self._is_direct else self._predictor.quick([*inputs, state], outs)
        *y, next_state = results or self._predictor([*inputs, self._checked_state(inputs, state)], None, outs)
        return y if len(y) > 1 else y[0], next_state

    def _step_by_position(self, inputs: list[Any], state: Array, outs: list[Any] | None) -> list[Array]:
        """Check each row's position, make room for its entry in the cache, and put the entry there."""
        size, capacity, rows = self._layout.state_size, self._capacity_of(state), state.shape[:-1]
        positions = [0 if math.isnan(n) else n for n in state[..., 0].reshape(-1).tolist()]
        if any(n < 0 or n % 1 or 0 < capacity < n for n in positions):
            raise AdamasError("This is no state that step has given. Pass on the last one, or None to begin.")
        self._check_limit(length := max(positions, default=0) + 1)
        if 0 < capacity < length:
            state, smaller = self._zeros(rows, capacity := 2 * capacity), state
            state[..., : smaller.shape[-1]] = smaller
            if outs and np.shape(outs[-1]) != state.shape:
                raise AdamasError(
                    f"The state is full after {length - 1:,.0f} steps, and out has no room for a larger one. "
                    "Begin with model.initial_state(length=...), or leave out `out`."
                )
        next_state = np.empty(state.shape, np.float32) if outs is None else outs[-1]
        check_out(next_state, state.shape)
        predictor, arguments = self._predictor_for(capacity), [*inputs, state]
        own_outs = outs and [*outs[:-1], np.empty((*rows, size + self._layout.entry_size), np.float32)]
        *y, new = predictor.quick(arguments, own_outs) or predictor(arguments, None, own_outs)
        if next_state is not state:
            next_state[...] = state
        next_state[..., :size] = new[..., :size]
        for row, position in zip(np.ndindex(rows), positions, strict=True):
            start = size + int(position) * self._layout.entry_size
            next_state[row][start : start + self._layout.entry_size] = new[row][size:]
        return [*y, next_state]

    def _listed_outs(self, out: Any) -> list[Any]:
        if not isinstance(out, list | tuple) or len(out) != 2:
            raise AdamasError("out must be a pair: room for the output, and room for the next state.")
        for_outputs = per_port("out[0]", out[0], self._outputs) if len(self._outputs) > 1 else [out[0]]
        return [*for_outputs, out[1]]

    def _checked_state(self, inputs: list[Any], state: Any) -> Array:
        try:
            checked = [
                as_rows(port_title("x", port, self._inputs), given, port.value.shape)
                for port, given in zip(self._inputs, inputs, strict=True)
            ]
        except AdamasError as error:
            raise AdamasError(f"{error} A step's inputs have no time axis.") from None
        is_one_row = all(is_bare for _, is_bare in checked)
        rows = () if is_one_row else (len(checked[0][0]),)
        if state is None:
            return self._zeros(rows, _FIRST_CAPACITY)
        array = numeric("state", state)
        shape = *rows, self._layout.state_size + self._capacity_of(array) * self._layout.entry_size
        if array.shape != shape:
            raise AdamasError(
                f"For this x, state must have shape {shape}, but has {array.shape}. "
                "Pass on the state that the last step gave, or None to begin."
            )
        return array
