"""`model(x)`: using a model as a layer, tracing it under `jit` or `grad`, or running it on arrays at once."""

from functools import partial
from typing import Any

import numpy as np

from adamas.composition.nesting import call_on_values
from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.formats.buckets import bucket_for, sequence_inputs
from adamas.graph import draws
from adamas.graph.value import IN_USER_CODE, Value, as_value
from adamas.inference.padded import Padding
from adamas.inference.predictor import Predictor
from adamas.nn.user_code import outside_user_code
from adamas.nn.weights import ACTIVE_TRACE
from adamas.tracing.jit import compiled_by_shape
from adamas.tracing.tensors import Tensor
from adamas.tracing.trace import Trace
from adamas.tracing.trees import leaves_of, map_leaves
from adamas.training.forward import trace_call
from adamas.training.inputs.array_checks import row_shape_of
from adamas.training.inputs.columns import bind_inputs
from adamas.training.inputs.ports import arrays_per_port, check_row_counts, port_title
from adamas.training.model_state import ModelState
from adamas.training.own_step.batch_trace import BatchTrace


class ModelCall:
    def __init__(self, state: ModelState, predictor: Predictor) -> None:
        self._state, self._predictor = state, predictor
        self._compiled = compiled_by_shape(partial(_traced, state))

    def outputs(self, model: object, x: Any, training: bool | None) -> Any:
        """Return the model's output, or a list of several, of the same kind as `x`."""
        state, leaves = self._state, leaves_of(x)
        is_traced = ACTIVE_TRACE.get() is not None
        is_in_graph = IN_USER_CODE.get() and not is_traced
        if is_in_graph or any(isinstance(v, Value) and (v.has_rows or not is_traced) for v in leaves):
            # In a layer or a loss, even the outputs for an array must follow the weights.
            x = map_leaves(as_value, x) if is_in_graph else x
            values = call_on_values(model, state, x, training)
            return values if len(values) > 1 else values[0]
        if state.preprocessing.transforms_tables and any(map(is_table, leaves)):
            raise AdamasError(
                "model(x) skips any pipeline, so it takes transformed arrays. For a raw table, use predict."
            )
        x = bind_inputs(state.network, state.preprocessing, x)
        if is_traced:
            outputs = self._compiled(x, bool(training))
        elif training or any(isinstance(leaf, Tensor) for leaf in leaves):
            outputs = self._in_bucket(x, bool(training)) or self._compiled(x, bool(training))
        else:
            state.provenance.check_usable()
            outputs = self._predictor(x, None, None)
        return outputs if len(outputs) > 1 else outputs[0]

    def _in_bucket(self, x: Any, training: bool) -> list[Any] | None:
        """Return the outputs for sequences whose length is not among the first, if they can be padded."""
        network, ports = self._state.network, self._state.network.inputs
        if not sequence_inputs(network):
            return None
        if draws.found_in((port.value for port in network.outputs), training=training):
            return None  # What a traced function draws depends on the shape that it draws for.
        arrays = arrays_per_port("x", x, ports)
        for port, array in zip(ports, arrays, strict=True):
            if not isinstance(array, np.ndarray | Tensor) or not array.size:
                return None
            row_shape, _ = row_shape_of(port_title("x", port, ports), array.shape, port.value.shape)
            if row_shape != array.shape[1:]:  # It lacks an axis.
                return None
        check_row_counts(ports, [len(array) for array in arrays])
        row_shapes = [array.shape[1:] for array in arrays]
        is_first = self._state.first_lengths.includes("call", network, row_shapes)
        if is_first or not (padding := Padding.of(network, row_shapes)):
            return None
        return padding.cropped(self._compiled(padding.inputs(arrays), training, padding.bucket.size))


def _traced(state: ModelState, x: Any, training: bool, bucket_size: int | None = None) -> list[Value]:
    trace = ACTIVE_TRACE.get()
    assert isinstance(trace, Trace)
    state.provenance.check_usable()
    is_validation = isinstance(trace, BatchTrace) and not trace.allows_training
    bucket = None if bucket_size is None else outside_user_code(bucket_for)(state.network, bucket_size)
    return trace_call(trace, state, x, training and not is_validation, bucket.network if bucket else None)
