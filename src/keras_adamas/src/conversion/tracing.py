"""Tracing a Keras model's inference, with a parameter for each input and each variable."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import StatelessScope

from adamas.errors import AdamasError
from adamas.graph.value import Value
from adamas.graph.walk import topological
from keras_adamas.src.evaluation import tracing
from keras_adamas.src.marks import unmarked
from keras_adamas.src.operands import value_of
from keras_adamas.src.output_spec import placeholder
from keras_adamas.src.tensor import Tensor


@dataclass(frozen=True)
class Inference:
    """The graph of one call of a model."""

    inputs: list[Value]
    outputs: Any
    """Values, in the structure that the model gives."""
    variables: Mapping[Value, Any]
    """The variables that the outputs read, by their parameters, in Keras's order."""
    calls: list[tuple[Any, Value]]
    """The model's own layers that the outputs need, in the order of their calls, with their first outputs."""


def trace_inference(model: Any, specs: Any, rows: int) -> Inference:
    """Call a model on this many rows. `specs` has the inputs' structure, and a shape and a type for each."""
    inputs = [placeholder((rows, *spec.shape[1:]), spec.dtype) for spec in tree.flatten(specs)]
    state = [(variable, placeholder(variable.shape, variable.dtype)) for variable in model.variables]
    options = {"training": False} if model._call_has_training_arg else {}
    with tracing(), StatelessScope(state) as scope, _recording_calls(model) as calls:
        before = dict(scope.state_mapping)
        results = model(tree.pack_sequence_as(specs, inputs), **options)
        outputs = tree.pack_sequence_as(results, unmarked(map(value_of, tree.flatten(results))))
    calls = list(zip((layer for layer, _ in calls), unmarked(y for _, y in calls), strict=True))

    needed = set(topological(tree.flatten(outputs)))
    variables = {tensor.value: variable for variable, tensor in state if tensor.value in needed}
    changed = {key for key, tensor in scope.state_mapping.items() if tensor is not before.get(key)}
    unread = {id(variable) for variable, tensor in state if tensor.value not in needed}
    if changed - unread - set(map(id, model.metrics_variables)):
        raise AdamasError(
            "It changes a variable when it predicts, as a stateful layer does, or one that draws random "
            "numbers outside training. Make the state or the noise an input of the model."
        )
    # Two reshapes in a row become one, which leaves the first out of the graph.
    calls = [(layer, y) for layer, y in calls if (y.inputs[0] if y.op == "reshape" else y) in needed]
    return Inference([x.value for x in inputs], outputs, variables, calls)


@contextmanager
def _recording_calls(model: Any) -> Iterator[list[tuple[Any, Value]]]:
    """List each call of one of the model's own layers in this block. Keras has no hook for that."""
    calls: list[tuple[Any, Value]] = []

    def recording(layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*args: Any, **kwargs: Any) -> Any:
            results = call(*args, **kwargs)
            tensors = [y for y in tree.flatten(results) if isinstance(y, Tensor)]
            calls.extend((layer, y.value) for y in tensors[:1])
            return results

        return recorded

    layers = [layer for layer in model.layers if "call" not in vars(layer)]
    try:
        for layer in layers:
            vars(layer)["call"] = recording(layer, layer.call)
        yield calls
    finally:
        for layer in layers:
            vars(layer).pop("call", None)
