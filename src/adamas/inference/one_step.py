"""`model.step`: advancing a sequence by one time, with the recurrent state in the caller's hands."""

from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.data.numbers import check_out, numeric
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.inference.predictor import Predictor
from adamas.nn.one_step import one_step
from adamas.training.inputs.array_checks import as_rows
from adamas.training.inputs.columns import as_raw_row, bind_inputs, refuse_unnamed_values
from adamas.training.inputs.pipelines import check_preprocessing
from adamas.training.inputs.ports import arrays_per_port, per_port, port_title
from adamas.training.inputs.source_kinds import SourceKind, is_plain_arrays, source_kind
from adamas.training.model_state import ModelState

if TYPE_CHECKING:
    from adamas.inference.raw_step import RawRows


class OneStep:
    """Predicts with the network rewritten for a single time. The state is its last input and last output."""

    def __init__(self, model: ModelState) -> None:
        self._model = model
        self._predictor = Predictor(model, one_step)
        self._predictor.prepare(only_if_small=False)
        network = self._predictor.network
        self._inputs, self._outputs = network.inputs[:-1], network.outputs[:-1]
        self._state_size = network.inputs[-1].value.size
        self._has_single_ports = len(self._inputs) == len(self._outputs) == 1
        self._raw_rows: RawRows | None = None

    def initial_state(self, rows: int | None) -> Array:
        return np.zeros((self._state_size,) if rows is None else (rows, self._state_size), np.float32)

    def __call__(self, x: Any, state: Any, out: Any) -> tuple[Any, Array]:
        if self._has_single_ports and (results := self._predictor.quick((x, state), out)) is not None:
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

            self._raw_rows = raw_step.RawRows(preprocessing.pipeline, network.inputs, self._inputs)
        return self._raw_rows

    def _step_arrays(self, x: Any, state: Any, out: Any) -> tuple[Any, Array]:
        inputs = arrays_per_port("x", x, self._inputs)
        outs = None if out is None else self._listed_outs(out)
        results = None if self._has_single_ports else self._predictor.quick([*inputs, state], outs)
        *y, next_state = results or self._predictor([*inputs, self._checked_state(inputs, state)], None, outs)
        return y if len(y) > 1 else y[0], next_state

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
        initial = self.initial_state(None if is_one_row else len(checked[0][0]))
        array = initial if state is None else numeric("state", state)
        if array.shape != initial.shape:
            raise AdamasError(
                f"For this x, state must have shape {initial.shape}, but has {array.shape}. "
                "Pass on the state that the last step gave, or None to begin."
            )
        return array
