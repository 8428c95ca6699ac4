"""The nodes that `x + y` and the like leave in a model: Keras 3's ops, and Keras 2's TFOpLambda.

A name only picks one of the functions here. Their parameters are the arguments that are supported.
"""

import inspect
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras import activations
from adamas.formats.keras.calls import Call, Flow, Kind, Step, flattened, mapped
from adamas.formats.keras.options import Options
from adamas.formats.keras.shaping import joined, repeated
from adamas.graph import ops, views
from adamas.graph.value import Value, as_float, as_value

Function = Callable[..., Value]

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


def _truth(x: Value) -> Value:
    return x if x.dtype == "bool" else ~ops.equal(x, 0)


def _unary(function: Callable[[Value], Value]) -> Function:
    return lambda x: function(x)


def _binary(function: Callable[[Value, Value], Value]) -> Function:
    return lambda x, y: function(x, y)


def _arithmetic(
    function: Callable[[Value, Value], Value], logic: Callable[[Value, Value], Value]
) -> Function:
    """In Keras, a sum or a product of two booleans is a boolean."""
    return lambda x, y: (logic if x.dtype == y.dtype == "bool" else function)(x, y)


def _reduction(function: Function) -> Function:
    return lambda x, axis=None, keepdims=False: function(x, axis, keepdims=bool(keepdims))


def _power(x: Value, y: Value) -> Value:
    return x ** (y.attrs["number"] if y.op == "constant" else y)


def _cast(x: Value, dtype: str) -> Value:
    if dtype not in ("bool", "float32"):
        raise AdamasError(f"it must be to float32 or bool, but is to {dtype!r:.40}.")
    return _truth(x) if dtype == "bool" else as_float(x)


def _filled(number: int) -> Function:
    return lambda x, dtype=None: _cast(ops.where(x > 0, number, number), dtype or x.dtype)


def _expand_dims(x: Value, axis: int) -> Value:
    return x[(*(slice(None),) * range(len(x.shape) + 1)[axis], None)]


def _squeeze(x: Value, axis: int | list[int] | None = None) -> Value:
    ones = [a for a, length in enumerate(x.shape) if length == 1]
    axes = ones if axis is None else [views.own_axis(x, a, "squeeze") for a in flattened(axis)]
    return ops.reshape(x, [length for a, length in enumerate(x.shape) if a not in axes])


def _broadcast_to(x: Value, shape: list[int | None]) -> Value:
    """Keras 3 spreads a mask over the features so, and then reduces it again."""
    for axis, (length, own) in enumerate(zip(shape, x.shape, strict=True)):
        if axis and length is not None and length != own:
            x = _cast(joined(repeated(x, axis + 1, length), axis), x.dtype)
    return x


def _concatenate(xs: list[Value], axis: int = 0) -> Value:
    return _cast(ops.concatenate(xs, axis), "bool" if all(x.dtype == "bool" for x in xs) else "float32")


_TABLE: list[tuple[str, str, Function]] = [
    # Keras 3's classes, and TensorFlow's functions without their "math." or "nn.".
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
    ("LogicalAnd", "logical_and", lambda x, y: _truth(x) & _truth(y)),
    ("LogicalOr", "logical_or", lambda x, y: _truth(x) | _truth(y)),
    ("LogicalNot", "logical_not", lambda x: ~_truth(x)),
    ("Where", "where", lambda condition, x, y: ops.where(_truth(condition), x, y)),
    ("Negative", "negative", _unary(operator.neg)),
    ("Abs Absolute", "abs", ops.abs),
    *((name.title(), name, getattr(ops, name)) for name in ("exp", "log", "sqrt", "square", "tanh")),
    *((name.title(), name, getattr(ops, name)) for name in ("relu", "sigmoid", "softplus", "silu", "gelu")),
    ("Relu6", "relu6", activations.NAMED[3]["relu6"]),
    ("LeakyRelu", "leaky_relu", ops.leaky_relu),
    ("Softmax", "softmax", lambda x, axis=-1: ops.softmax(x, axis)),
    ("Clip", "clip_by_value", ops.clip),
    ("StopGradient", "stop_gradient", ops.stop_gradient),
    *(
        (name.title(), f"reduce_{name}", _reduction(getattr(ops, name)))
        for name in ("sum", "mean", "max", "min")
    ),
    ("Any", "reduce_any", _reduction(Value.any)),
    ("All", "reduce_all", _reduction(Value.all)),
    ("Cast", "cast", _cast),
    ("ZerosLike", "zeros_like", _filled(0)),
    ("OnesLike", "ones_like", _filled(1)),
    ("ExpandDims", "expand_dims", _expand_dims),
    ("Squeeze", "squeeze", _squeeze),
    ("BroadcastTo", "", _broadcast_to),
    ("Reshape", "reshape", ops.reshape),
    ("Transpose", "transpose", lambda x, axes: ops.transpose(x, axes)),
    ("Concatenate", "concat", _concatenate),
    ("GetItem", "__operators__.getitem", lambda x, key: x[tuple(key) if isinstance(key, list) else key]),
]
OF_OPERANDS = frozenset(
    {"Add", "Subtract", "Multiply", "Power", "Maximum", "Minimum", "Where"}
    | {"Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"}
)
"""The ops whose arguments are all tensors or numbers to compute with, and none an axis or a shape."""
_FUNCTIONS = {name: function for names, _, function in _TABLE for name in names.split()}
_KERAS_NAMES = {name: own.split()[0] for own, names, _ in _TABLE for name in names.split()}


def _step(function: Function, settings: Mapping[str, Any], call: Call) -> Value:
    signature = inspect.signature(function)
    named = {
        _ALIASES.get(key, key): value for key, value in {**settings, **call.kwargs}.items() if key != "name"
    }
    if unknown := [
        key for key, value in named.items() if key not in signature.parameters and value is not None
    ]:
        raise AdamasError(f"it has the argument {', '.join(unknown)}.")
    given = signature.bind(
        *call.args, **{key: named[key] for key in named.keys() & signature.parameters.keys()}
    ).arguments
    values = mapped(lambda each: each.value if isinstance(each, Flow) else each, dict(given))
    for key in sorted(values.keys() & _OPERANDS):
        values[key] = values[key] if isinstance(values[key], Value) else call.constant(values[key])
    return as_value(function(**values))


def keras_name(function: str) -> str:
    """Keras 3's name for a function of TensorFlow's."""
    plain = function.removeprefix("compat.v1.").removeprefix("math.").removeprefix("nn.")
    if plain not in _KERAS_NAMES:
        raise AdamasError(f"the function tf.{function:.60}.")
    return _KERAS_NAMES[plain]


def _tensorflow(options: Options) -> Step:
    return partial(_step, _FUNCTIONS[keras_name(options("function"))], {})


def _keras(function: Function, options: Options) -> Step:
    return partial(_step, function, options.rest())


KINDS = {name: Kind(partial(_keras, function)) for name, function in _FUNCTIONS.items()}
TENSORFLOW = dict.fromkeys(("TFOpLambda", "SlicingOpLambda"), Kind(_tensorflow))
