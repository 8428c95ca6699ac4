"""`model(x)`: using a model as a layer, tracing it under `jit` or `grad`, or running it on arrays at once."""

from functools import partial
from typing import Any

from adamas.composition.nesting import call_on_values
from adamas.errors import AdamasError
from adamas.graph.value import Value
from adamas.inference.predictor import Predictor
from adamas.nn.layer import is_batch
from adamas.nn.weights import ACTIVE_TRACE
from adamas.tracing.jit import jit
from adamas.tracing.step import Trace
from adamas.tracing.tensors import Tensor
from adamas.tracing.trees import leaves_of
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
        if any(map(is_batch, leaves)):
            outputs = call_on_values(model, state, x, training)
            return outputs if len(outputs) > 1 else outputs[0]
        if ACTIVE_TRACE.get() is None and any(isinstance(leaf, Value) for leaf in leaves):
            raise AdamasError(
                "A model takes values that have a row for each row of the batch, or those of a function "
                "that adamas.jit is tracing."
            )
        x = bind_inputs(state.network, state.preprocessing, x)
        if training or ACTIVE_TRACE.get() is not None or any(isinstance(leaf, Tensor) for leaf in leaves):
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
