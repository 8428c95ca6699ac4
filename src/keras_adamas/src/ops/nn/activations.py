"""The activations."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from adamas.graph import ops, primitives
from adamas.graph.value import Value, as_float
from adamas.nn import activations
from keras_adamas.src.errors import checking_arguments
from keras_adamas.src.operands import promote, value_of, wrap
from keras_adamas.src.ops.arguments import checked_axis
from keras_adamas.src.tensor import Tensor


def _op(function: Callable[..., Value], *, to_float: bool = True) -> Callable[..., Tensor]:
    """Return an op of one tensor. Its other arguments go to `function` as they are, or as values."""

    def plain(setting: Any) -> Any:
        return setting if setting is None or isinstance(setting, Real) else value_of(setting)

    @checking_arguments
    def op(x: Any, *args: Any, **kwargs: Any) -> Tensor:
        (value,), dtype = promote(x, to_float=to_float)
        if not value.size:
            return wrap(value, dtype)
        return wrap(function(value, *map(plain, args), **{k: plain(v) for k, v in kwargs.items()}), dtype)

    return op


def _along_axis(function: Callable[[Value, int], Value]) -> Callable[..., Tensor]:
    """Like `_op`, for a function along an axis. An axis of None stands for all the elements together."""

    def apply(x: Value, axis: int | None = -1) -> Value:
        if axis is None:
            return primitives.reshape(function(ops.ravel(x), 0), x.shape)
        return function(x, axis)

    return _op(apply)


def _sparsemax(x: Value, axis: int) -> Value:
    """Project onto the simplex. The threshold is the largest that any number of the top entries gives."""
    x = ops.swapaxes(x, axis, -1)
    counts = as_float(primitives.positions(x.shape[-1])) + 1
    threshold = ops.max((ops.cumsum(-ops.sort(-x), -1) - 1) / counts, -1, keepdims=True)
    return ops.swapaxes(ops.relu(x - threshold), axis, -1)


def _elu(x: Value, alpha: Any = 1.0) -> Value:
    return activations.elu(x, alpha) if isinstance(alpha, float) else ops.where(x > 0, x, alpha * ops.elu(x))


def _glu(x: Value, axis: int = -1) -> Value:
    linear, gate = ops.split(x, 2, checked_axis("glu", axis, x.ndim))
    return linear * ops.sigmoid(gate)


def _threshold(x: Any, threshold: Any, default_value: Any) -> Tensor:
    (value, default), dtype = promote(x, default_value)
    return wrap(ops.where(ops.greater(*promote(x, threshold)[0]), value, default), dtype)


_AS_IN_ADAMAS = (
    *("sigmoid", "tanh", "softplus", "softsign", "silu", "selu", "log_sigmoid", "tanh_shrink"),
    *("hard_sigmoid", "hard_silu", "sparse_plus", "sparse_sigmoid"),
)

# Those that are written out take settings, or have JAX's gradient at a corner where Adamas's own differs.
_OPS: dict[str, Callable[..., Tensor]] = {
    **{name: _op(activations.BY_NAME[name]) for name in _AS_IN_ADAMAS},
    "relu": _op(ops.relu, to_float=False),
    "relu6": _op(lambda x: ops.relu(ops.where(x >= 6, 6, x)), to_float=False),
    "hard_tanh": _op(lambda x: ops.where(abs(x) > 1, ops.sign(x), x), to_float=False),
    "leaky_relu": _op(lambda x, negative_slope=0.2: ops.where(x >= 0, x, negative_slope * x)),
    "elu": _op(_elu),
    "celu": _op(lambda x, alpha=1.0: ops.where(x > 0, x, alpha * ops.expm1(ops.where(x > 0, 0, x) / alpha))),
    "gelu": _op(lambda x, approximate=True: ops.gelu(x, approximate)),
    "glu": _op(_glu),
    "hard_shrink": _op(lambda x, threshold=0.5: ops.where(abs(x) <= threshold, 0, x)),
    "soft_shrink": _op(
        lambda x, threshold=0.5: ops.where(abs(x) <= threshold, 0, x - threshold * ops.sign(x))
    ),
    "threshold": _threshold,
    "softmax": _along_axis(ops.softmax),
    "log_softmax": _along_axis(ops.log_softmax),
    "sparsemax": _along_axis(_sparsemax),
}
globals().update(_OPS)
__all__ = [*_OPS]
