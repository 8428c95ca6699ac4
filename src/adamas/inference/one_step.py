"""One step of a model over sequences, with its state in the caller's hands."""

from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.data.numbers import check_out, numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.inference.predictor import Predictor
from adamas.nn.one_step import one_step
from adamas.training.inputs import pipelines
from adamas.training.inputs.array_checks import rows_of
from adamas.training.inputs.columns import as_raw_row, bound_inputs, refuse_unnamed_values
from adamas.training.inputs.ports import arrays_for, for_each, title
from adamas.training.inputs.source_kinds import Kind, is_plain, kind_of
from adamas.training.state import State

if TYPE_CHECKING:
    from adamas.inference.raw_step import RawRows


class OneStep:
    def __init__(self, state: State) -> None:
        network = one_step(state.network)
        self._predictor = Predictor(state, network, "step")
        self._inputs, self._outputs = network.inputs[:-1], network.outputs[:-1]
        self._size = network.inputs[-1].value.size
        self._is_plain = len(self._inputs) == len(self._outputs) == 1
        self._predictor.prepare(if_small=False)
        self._state = state
        self._raw_rows: RawRows | None = None

    def first_state(self, rows: int | None) -> Array:
        return np.zeros((self._size,) if rows is None else (rows, self._size), np.float32)

    def __call__(self, x: Any, state: Any, out: Any) -> tuple[Any, Array]:
        if self._is_plain and (both := self._predictor.quick((x, state), out)) is not None:
            return both[0], both[1]
        preprocessing = self._state.preprocessing
        if preprocessing.record is not None:
            x = as_raw_row(x, preprocessing)
            if (
                not is_plain(x, preprocessing)
                and kind_of(x, self._state.network, preprocessing) is Kind.TABLE
            ):
                return self._of_raw_rows(x, state, out)
            refuse_unnamed_values(x)
        return self._of_arrays(bound_inputs(self._state.network, preprocessing, x), state, out)

    def _of_raw_rows(self, rows: Any, state: Any, out: Any) -> tuple[Array, Array]:
        raw, preprocessing = self._raw_rows, self._state.preprocessing
        if raw is None or raw.pipeline is not preprocessing.pipeline:
            pipelines.check(network := self._state.network, preprocessing)
            assert preprocessing.pipeline
            from adamas.inference import raw_step  # It needs Polars.

            raw = self._raw_rows = raw_step.RawRows(preprocessing.pipeline, network.inputs, self._inputs)
        x, outs = raw(rows), None if out is None else self._outs(out)
        y, following = self(x if len(x) > 1 else x[0], state, None)
        y = raw.pipeline._in_own_units(y if following.ndim > 1 else y[None]).reshape(y.shape)
        if outs is None:
            return y, following
        check_out(outs[0], y.shape)
        check_out(outs[1], following.shape)
        outs[0][...], outs[1][...] = y, following
        return outs[0], outs[1]

    def _of_arrays(self, x: Any, state: Any, out: Any) -> tuple[Any, Array]:
        given = [*arrays_for("x", x, self._inputs), state]
        outs = None if out is None else self._outs(out)
        results = None if self._is_plain else self._predictor.quick(given, outs)
        *y, following = results or self._predictor(self._checked(given[:-1], state), None, outs)
        return y if len(y) > 1 else y[0], following

    def _outs(self, out: Any) -> list[Any]:
        if not isinstance(out, list | tuple) or len(out) != 2:
            raise AdamasError("out must be a pair: room for the output, and room for the next state.")
        return [*(for_each("out[0]", out[0], self._outputs) if len(self._outputs) > 1 else out[:1]), out[1]]

    def _checked(self, x: list[Any], state: Any) -> list[Any]:
        try:
            found = [
                rows_of(title("x", port, self._inputs), each, port.value.shape)
                for port, each in zip(self._inputs, x, strict=True)
            ]
        except AdamasError as error:
            raise AdamasError(f"{error} A step's inputs have no time axis.") from None
        first = self.first_state(None if all(is_bare for _, is_bare in found) else len(found[0][0]))
        state = first if state is None else numeric("state", state)
        if state.shape != first.shape:
            raise AdamasError(
                f"For this x, state must have shape {first.shape}, but has {state.shape}. "
                "Pass on the state that the last step gave, or None to begin."
            )
        return [*x, state]
