"""`model(x)`: using a model as a layer, tracing it under `jit` or `grad`, or running it on arrays at once."""

from functools import partial
from typing import Any

from adamas.composition.nesting import call_on_values
from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.graph.value import IN_USER_CODE, Value, as_value
from adamas.inference.predictor import Predictor
from adamas.nn.weights import ACTIVE_TRACE
from adamas.tracing.jit import jit
from adamas.tracing.tensors import Tensor
from adamas.tracing.trace import Trace
from adamas.tracing.trees import leaves_of, map_leaves
from adamas.training.forward import trace_call
from adamas.training.inputs.columns import bind_inputs
from adamas.training.model_state import ModelState
from adamas.training.own_step.batch_trace import BatchTrace


class ModelCall:
    def __init__(self, state: ModelState, predictor: Predictor) -> None:
        self._state, self._predictor = state, predictor
        self._compiled = jit(partial(_traced, state))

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
        if training or is_traced or any(isinstance(leaf, Tensor) for leaf in leaves):
            outputs = self._compiled(x, bool(training))
        else:
            state.provenance.check_usable()
            outputs = self._predictor(x, None, None)
        return outputs if len(outputs) > 1 else outputs[0]


def _traced(state: ModelState, x: Any, training: bool) -> list[Value]:
    trace = ACTIVE_TRACE.get()
    assert isinstance(trace, Trace)
    state.provenance.check_usable()
    is_validation = isinstance(trace, BatchTrace) and not trace.allows_training
    return trace_call(trace, state, x, training and not is_validation)
