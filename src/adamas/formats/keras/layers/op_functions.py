"""What each op of `keras.ops`, and each function of TensorFlow's, is in Adamas's ops.

A function's parameters are the arguments that a file may give it.
"""

import operator
from collections.abc import Callable
from typing import Any

from adamas.arguments import pair
from adamas.errors import AdamasError
from adamas.formats.keras.integers import type_named
from adamas.graph import ops
from adamas.graph.spatial.resize import resize
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.value import Shape, Value, as_exact, as_float
from adamas.nn.activations import BY_NAME, elu, relu
from adamas.nn.layers.normalization import unit_length

OpFunction = Callable[..., Any]
Row = tuple[str, str, OpFunction]
"""Keras 3's classes, TensorFlow's functions without "math." or "nn.", and the implementation."""


def as_bool(x: Value) -> Value:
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
    """Convert `x`. The builder narrows an integer to the type that the op declares."""
    if dtype == "float32":
        return as_float(x)
    if not type_named(dtype):
        raise AdamasError(f"it must be to float32, an integer or bool, but is to {dtype!r:.40}.")
    return as_bool(x) if dtype == "bool" else ops.cast(x, "int64")


def _full_like(x: Value, fill_value: float, dtype: str | None = None) -> Value:
    fill = as_exact(fill_value) if type_named(dtype or x.dtype) else fill_value
    return _cast(ops.where(x > 0, fill, fill), dtype or x.dtype)


def _indices(function: OpFunction) -> OpFunction:
    return lambda x, axis=None, keepdims=False: ops.cast(function(x, axis, bool(keepdims)), "int32")


def _top_k(x: Value, k: int, sorted: bool = True, is_stable: bool = True) -> Any:
    if not sorted:
        raise AdamasError("the order of its results is undefined with sorted=False.")
    return ops.top_k(x, k)


def _pad(x: Value, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Value:
    return ops.pad(x, pad_width, mode, 0 if constant_values is None else constant_values)


def _one_hot(
    x: Value, num_classes: int, axis: int = -1, dtype: str | None = None, sparse: bool = False
) -> Value:
    """Keras gives zeros for any index out of range."""
    index = ops.floor(abs(x)) * ops.sign(x)
    hot = ops.one_hot(ops.where((index < 0) | (index >= num_classes), -1, index), num_classes, axis)
    return _cast(hot, dtype or "float32")


def _normalize(x: Value, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Value:
    if order != 2:
        raise AdamasError(f"its order must be 2, but is {order!r:.20}.")
    return unit_length(x, axis, (epsilon or 1e-7) ** 2)


def _attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Any = None,
    mask: Any = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: object = None,
) -> Value:
    if mask is not None:
        raise AdamasError("it has a mask. Use the layer MultiHeadAttention.")
    return ops.dot_product_attention(query, key, value, bias, None, scale, bool(is_causal))


def _image_shape(images: Value, data_format: str | None) -> Shape:
    if data_format not in (None, "channels_last") or images.ndim != 4:
        raise AdamasError("its images must have the shape (rows, height, width, channels).")
    return images.shape


def _patches(
    images: Value,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    rows, height, width, channels = _image_shape(images, data_format)
    high, wide = pair("size", size)
    is_side_by_side = pair("strides", strides or size) == (high, wide) and padding == "valid"
    if not is_side_by_side or pair("dilation_rate", dilation_rate) != (1, 1):
        raise AdamasError('its patches must lie side by side, with padding="valid".')
    down, across = height // high, width // wide
    whole = ops.reshape(
        images[:, : down * high, : across * wide], (rows, down, high, across, wide * channels)
    )
    return ops.reshape(ops.transpose(whole, (0, 1, 3, 2, 4)), (rows, down, across, high * wide * channels))


def _depth_to_space(x: Value, block_size: int, data_format: str = "channels_last") -> Value:
    rows, height, width, channels = _image_shape(x, data_format)
    blocks = ops.reshape(x, (rows, height, width, block_size, block_size, channels // block_size**2))
    pixels = ops.transpose(blocks, (0, 1, 3, 2, 4, 5))
    return ops.reshape(pixels, (rows, height * block_size, width * block_size, blocks.shape[-1]))


def _named_alike(names: str, adapt: Callable[[Any], OpFunction] = lambda function: function) -> list[Row]:
    """Return the rows of the ops that have one name in both libraries, in camel case in Keras."""
    return [(name.title().replace("_", ""), "", adapt(getattr(ops, name))) for name in names.split()]


def _broadcast_to(x: Value, shape: list[int | None]) -> Value:
    """Broadcast `x` to a shape of the same rank. Keras 3 does this to masks, and then reduces them again."""
    for axis, (length, old_length) in enumerate(zip(shape, x.shape, strict=True)):
        if axis and length is not None and length != old_length:
            x = _cast(resize(x, [axis], Sampling("nearest"), sizes=[length]), x.dtype)
    return x


def _concatenate(xs: list[Value], axis: int = 0) -> Value:
    joined = ops.concatenate(xs, axis)
    return as_bool(joined) if all(x.dtype == "bool" for x in xs) else joined


TABLE: list[Row] = [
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
    ("LogicalAnd", "logical_and", lambda x, y: as_bool(x) & as_bool(y)),
    ("LogicalOr", "logical_or", lambda x, y: as_bool(x) | as_bool(y)),
    ("LogicalNot", "logical_not", lambda x: ~as_bool(x)),
    ("Where", "where", lambda condition, x, y: ops.where(as_bool(condition), x, y)),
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
    ("ZerosLike", "zeros_like", lambda x, dtype=None: _full_like(x, 0, dtype)),
    ("OnesLike", "ones_like", lambda x, dtype=None: _full_like(x, 1, dtype)),
    ("ExpandDims", "expand_dims", ops.expand_dims),
    ("Squeeze", "squeeze", ops.squeeze),
    ("BroadcastTo", "", _broadcast_to),
    ("Reshape", "reshape", ops.reshape),
    ("Transpose", "transpose", lambda x, axes: ops.transpose(x, axes)),
    ("Concatenate", "concat", _concatenate),
    ("GetItem", "__operators__.getitem", lambda x, key: x[tuple(key) if isinstance(key, list) else key]),
    *_named_alike(
        "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh exp2 expm1 log2 log10 erf rsqrt"
    ),
    *_named_alike("reciprocal sign floor ceil trunc round isnan isinf isfinite nan_to_num"),
    *_named_alike("floor_divide mod hypot logaddexp matmul", _binary),
    *_named_alike("var std prod median", _reduction),
    *_named_alike("argmax argmin", _indices),
    *_named_alike(
        "swapaxes moveaxis flip roll repeat diff split tril triu sort argsort take_along_axis norm"
    ),
    *(
        (name.title().replace("_", ""), "", BY_NAME[name])
        for name in (
            *("selu", "softsign", "log_sigmoid", "hard_sigmoid", "hard_silu", "hard_tanh", "tanh_shrink"),
            *("sparse_plus", "sparse_sigmoid"),
        )
    ),
    ("Elu", "", elu),
    ("ReLU", "", relu),
    ("ExtractPatches", "", _patches),
    ("Log1p", "", ops.log1p),
    ("Amax", "", _reduction(ops.max)),
    ("Amin", "", _reduction(ops.min)),
    ("LogicalXor", "", lambda x, y: ops.logical_xor(as_bool(x), as_bool(y))),
    ("DivideNoNan", "", lambda x, y: ops.where(as_bool(y), x / ops.where(as_bool(y), y, 1), 0)),
    ("Copy", "", lambda x: x),
    ("ConvertToTensor", "", lambda x, dtype=None: _cast(x, dtype) if dtype else x),
    ("FullLike", "", _full_like),
    ("Einsum", "", lambda *operands, subscripts: ops.einsum(subscripts, *operands)),
    ("Tensordot", "", lambda x, y, axes=2: ops.tensordot(x, y, axes)),
    ("Take", "", lambda x, indices, axis=None: ops.take(x, indices, axis)),
    ("Tile", "", lambda x, repeats: ops.tile(x, repeats)),
    ("Unstack", "", lambda x, num=None, axis=0: ops.unstack(x, axis)),
    ("Pad", "", _pad),
    ("TopK", "", _top_k),
    ("OneHot", "", _one_hot),
    ("Normalize", "", _normalize),
    ("DotProductAttention", "", _attention),
    ("DepthToSpace", "", _depth_to_space),
]
