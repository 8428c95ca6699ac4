"""Converters for the ops that `x + y` and the like leave in a model: Keras 3's, and Keras 2's TFOpLambda.

A name in the file only picks a function from `op_functions`. That function's parameters are the arguments
that are supported, and any other is refused.
"""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Converter, KerasCall, KerasTensor, LayerFunction
from adamas.formats.keras.connections import map_leaves
from adamas.formats.keras.layer_config import LayerConfig
from adamas.formats.keras.layers.op_functions import TABLE, OpFunction, as_bool
from adamas.graph.value import Value, as_exact, as_value, cast

_OPERANDS = frozenset({"x", "y", "x_min", "x_max"})
"""The parameters for which a list is an array of numbers."""
_ALIASES = {
    **dict.fromkeys(("x1", "a", "input_tensor", "features", "logits", "tensor", "input", "t"), "x"),
    "x2": "y",
    "b": "y",
    "values": "xs",
    "perm": "axes",
    "newshape": "shape",
    "slice_spec": "key",
    "clip_value_min": "x_min",
    "clip_value_max": "x_max",
    "alpha": "negative_slope",
}
"""The name that the functions here use for each of Keras's and TensorFlow's parameters."""


_FUNCTIONS = {name: function for names, _, function in TABLE for name in names.split()}
_KERAS_NAMES = {name: classes.split()[0] for classes, names, _ in TABLE for name in names.split()}


def _call_op(function: OpFunction, settings: Mapping[str, Any], call: KerasCall) -> list[Value]:
    """Call `function` with the arguments from an op's settings and from its call."""
    signature = inspect.signature(function)
    given = {key: value for key, value in {**settings, **call.kwargs}.items() if key != "name"}
    keywords = {k if k in signature.parameters else _ALIASES.get(k, k): value for k, value in given.items()}
    if unknown := [k for k, value in keywords.items() if k not in signature.parameters and value is not None]:
        raise AdamasError(f"it has the argument {', '.join(unknown)}.")
    keywords = {key: value for key, value in keywords.items() if key in signature.parameters}

    def value_of(leaf: Any) -> Any:
        if not isinstance(leaf, KerasTensor):
            return leaf
        if "bool" in (leaf.integer_type, leaf.value.dtype):
            return as_bool(leaf.value)
        return cast(leaf.value, "int64" if call.is_exact else "float32")

    args, keywords = map_leaves(value_of, [call.args, keywords])
    bound = signature.bind(*args, **keywords)
    for key in sorted(bound.arguments.keys() & _OPERANDS):
        if not isinstance(numbers := bound.arguments[key], Value):
            is_whole = call.is_exact and np.asarray(numbers).dtype.kind in "iu"
            bound.arguments[key] = as_exact(numbers) if is_whole else call._constant(numbers)
    results = function(*bound.args, **bound.kwargs)
    return list(map(as_value, results if isinstance(results, list | tuple) else [results]))


def keras_name(function: str) -> str:
    """Return Keras 3's name for a function of TensorFlow's, or raise if it is not supported."""
    plain = function.removeprefix("compat.v1.").removeprefix("math.").removeprefix("nn.")
    if plain not in _KERAS_NAMES:
        raise AdamasError(f"the function tf.{function:.60}.")
    return _KERAS_NAMES[plain]


def _tensorflow(config: LayerConfig) -> LayerFunction:
    return partial(_call_op, _FUNCTIONS[keras_name(config.take("function"))], {})


def _keras(function: OpFunction, config: LayerConfig) -> LayerFunction:
    return partial(_call_op, function, config.take_rest())


CONVERTERS = {name: Converter(partial(_keras, function)) for name, function in _FUNCTIONS.items()}
TENSORFLOW_CONVERTERS = dict.fromkeys(("TFOpLambda", "SlicingOpLambda"), Converter(_tensorflow))
