"""Converters for the ops that `x + y` and the like leave in a model: Keras 3's, and Keras 2's TFOpLambda.

A name in the file only picks a function from `_TABLE`. That function's parameters are the arguments that are
supported, and any other is refused.
"""

import inspect
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Converter, KerasCall, KerasTensor, LayerFunction
from adamas.formats.keras.connections import map_leaves
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import ops
from adamas.graph.spatial.resize import resize
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.value import Value, as_float, as_value
from adamas.nn.activations import BY_NAME

OpFunction = Callable[..., Value]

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


def _as_bool(x: Value) -> Value:
    return x if x.dtype == "bool" else ~ops.equal(x, 0)


def _binary(function: Callable[[Value, Value], Value]) -> OpFunction:
    """Give a function the parameter names that `_call_op` binds to."""
    return lambda x, y: function(x, y)


def _arithmetic(
    function: Callable[[Value, Value], Value], logic: Callable[[Value, Value], Value]
) -> OpFunction:
    """Return an op that applies `logic` to two booleans, as Keras does, and `function` to anything else."""
    return lambda x, y: (logic if x.dtype == y.dtype == "bool" else function)(x, y)


def _reduction(function: OpFunction) -> OpFunction:
    return lambda x, axis=None, keepdims=False: function(x, axis, keepdims=bool(keepdims))


def _power(x: Value, y: Value) -> Value:
    return x ** (y.attrs["number"] if y.op == "constant" else y)


def _cast(x: Value, dtype: str) -> Value:
    if dtype not in ("bool", "float32"):
        raise AdamasError(f"it must be to float32 or bool, but is to {dtype!r:.40}.")
    return _as_bool(x) if dtype == "bool" else as_float(x)


def _full_like(number: int) -> OpFunction:
    return lambda x, dtype=None: _cast(ops.where(x > 0, number, number), dtype or x.dtype)


def _broadcast_to(x: Value, shape: list[int | None]) -> Value:
    """Broadcast `x` to a shape of the same rank. Keras 3 does this to masks, and then reduces them again."""
    for axis, (length, old_length) in enumerate(zip(shape, x.shape, strict=True)):
        if axis and length is not None and length != old_length:
            x = _cast(resize(x, [axis], Sampling("nearest"), sizes=[length]), x.dtype)
    return x


def _concatenate(xs: list[Value], axis: int = 0) -> Value:
    return _cast(ops.concatenate(xs, axis), "bool" if all(x.dtype == "bool" for x in xs) else "float32")


_TABLE: list[tuple[str, str, OpFunction]] = [
    # Each row has Keras 3's classes, TensorFlow's functions without "math." or "nn.", and the implementation.
    ("Add", "add __operators__.add", _arithmetic(operator.add, operator.or_)),
    ("Subtract", "subtract", _binary(operator.sub)),
    ("Multiply", "multiply", _arithmetic(operator.mul, operator.and_)),
    ("Divide TrueDivide", "divide truediv", _binary(operator.truediv)),
    ("Power", "pow", _power),
    ("Maximum", "maximum", _binary(ops.maximum)),
    ("Minimum", "minimum", _binary(ops.minimum)),
    ("Equal", "equal __operators__.eq", _binary(ops.equal)),
    ("NotEqual", "not_equal __operators__.ne", lambda x, y: ~ops.equal(x, y)),
    ("Greater", "greater", _binary(operator.gt)),
    ("GreaterEqual", "greater_equal", _binary(operator.ge)),
    ("Less", "less", _binary(operator.lt)),
    ("LessEqual", "less_equal", _binary(operator.le)),
    ("LogicalAnd", "logical_and", lambda x, y: _as_bool(x) & _as_bool(y)),
    ("LogicalOr", "logical_or", lambda x, y: _as_bool(x) | _as_bool(y)),
    ("LogicalNot", "logical_not", lambda x: ~_as_bool(x)),
    ("Where", "where", lambda condition, x, y: ops.where(_as_bool(condition), x, y)),
    ("Negative", "negative", lambda x: -x),
    ("Abs Absolute", "abs", ops.abs),
    *((name.title(), name, getattr(ops, name)) for name in ("exp", "log", "sqrt", "square", "tanh")),
    *((name.title(), name, getattr(ops, name)) for name in ("sin", "cos")),
    ("Arctan2", "", _binary(ops.arctan2)),
    *((name.title(), name, getattr(ops, name)) for name in ("relu", "sigmoid", "softplus", "silu", "gelu")),
    ("Relu6", "relu6", BY_NAME["relu6"]),
    ("LeakyRelu", "leaky_relu", ops.leaky_relu),
    ("Softmax", "softmax", lambda x, axis=-1: ops.softmax(x, axis)),
    ("LogSoftmax", "log_softmax", ops.log_softmax),
    ("Logsumexp", "reduce_logsumexp", _reduction(ops.logsumexp)),
    ("Cumsum", "cumsum", ops.cumsum),
    ("Stack", "stack", ops.stack),
    ("Clip", "clip_by_value", ops.clip),
    ("StopGradient", "stop_gradient", ops.stop_gradient),
    *(
        (name.title(), f"reduce_{name}", _reduction(getattr(ops, name)))
        for name in ("sum", "mean", "max", "min")
    ),
    ("Any", "reduce_any", _reduction(Value.any)),
    ("All", "reduce_all", _reduction(Value.all)),
    ("Cast", "cast", _cast),
    ("ZerosLike", "zeros_like", _full_like(0)),
    ("OnesLike", "ones_like", _full_like(1)),
    ("ExpandDims", "expand_dims", ops.expand_dims),
    ("Squeeze", "squeeze", ops.squeeze),
    ("BroadcastTo", "", _broadcast_to),
    ("Reshape", "reshape", ops.reshape),
    ("Transpose", "transpose", lambda x, axes: ops.transpose(x, axes)),
    ("Concatenate", "concat", _concatenate),
    ("GetItem", "__operators__.getitem", lambda x, key: x[tuple(key) if isinstance(key, list) else key]),
]
ONLY_OPERANDS = frozenset(
    {"Add", "Subtract", "Multiply", "Power", "Maximum", "Minimum", "Where"}
    | {"Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"}
)
"""The ops whose arguments are all tensors or numbers to compute with, and never an axis or a shape."""
_FUNCTIONS = {name: function for names, _, function in _TABLE for name in names.split()}
_KERAS_NAMES = {name: classes.split()[0] for classes, names, _ in _TABLE for name in names.split()}


def _call_op(function: OpFunction, settings: Mapping[str, Any], call: KerasCall) -> Value:
    """Call `function` with the arguments from an op's settings and from its call."""
    signature = inspect.signature(function)
    keywords = {_ALIASES.get(k, k): value for k, value in {**settings, **call.kwargs}.items() if k != "name"}
    if unknown := [k for k, value in keywords.items() if k not in signature.parameters and value is not None]:
        raise AdamasError(f"it has the argument {', '.join(unknown)}.")
    keywords = {key: value for key, value in keywords.items() if key in signature.parameters}
    arguments = dict(signature.bind(*call.args, **keywords).arguments)
    arguments = map_leaves(lambda leaf: leaf.value if isinstance(leaf, KerasTensor) else leaf, arguments)
    for key in sorted(arguments.keys() & _OPERANDS):
        if not isinstance(arguments[key], Value):
            arguments[key] = call._constant(arguments[key])
    return as_value(function(**arguments))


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
