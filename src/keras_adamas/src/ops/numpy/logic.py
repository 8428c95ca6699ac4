"""The elementwise ops that compare, test, choose, or work on bits."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from adamas.graph import ops
from adamas.graph.value import Value
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.operands import promote, value_of, wrap
from keras_adamas.src.ops.numpy.arithmetic import elementwise
from keras_adamas.src.ops.numpy.counting import nonzero
from keras_adamas.src.tensor import Tensor


def _logical(op: Callable[..., Value]) -> Callable[..., Tensor]:
    return lambda *operands: wrap(op(*(value_of(x, "bool") for x in operands)))


equal = elementwise(ops.equal)
not_equal = elementwise(ops.not_equal)
less = elementwise(ops.less)
less_equal = elementwise(ops.less_equal)
greater = elementwise(ops.greater)
greater_equal = elementwise(ops.greater_equal)

isnan = elementwise(ops.isnan)
isinf = elementwise(ops.isinf)
isfinite = elementwise(ops.isfinite)
isposinf = elementwise(lambda x: ops.equal(x, math.inf))
isneginf = elementwise(lambda x: ops.equal(x, -math.inf))
isreal = elementwise(lambda x: ops.ones_like(x) > 0)
signbit = elementwise(lambda x: (x < 0) | (1 / x < 0))

logical_and = _logical(ops.logical_and)
logical_or = _logical(ops.logical_or)
logical_xor = _logical(ops.logical_xor)
logical_not = _logical(ops.logical_not)

bitwise_and = elementwise(ops.bitwise_and)
bitwise_or = elementwise(ops.bitwise_or)
bitwise_xor = elementwise(ops.bitwise_xor)
bitwise_invert = bitwise_not = elementwise(ops.bitwise_not)
bitwise_left_shift = left_shift = elementwise(ops.left_shift, counts_bools=True)
bitwise_right_shift = right_shift = elementwise(ops.right_shift, counts_bools=True)


def isclose(x1: Any, x2: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    (a, b), _ = promote(x1, x2, to_float=True)
    tolerance = value_of(atol, "float32") + value_of(rtol, "float32") * abs(b)
    is_close = ops.equal(a, b) | ((abs(a - b) <= tolerance) & ops.isfinite(a) & ops.isfinite(b))
    return wrap(is_close | (ops.isnan(a) & ops.isnan(b)) if equal_nan else is_close)


def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    values, dtype = promote(x1, x2)
    return wrap(ops.where(value_of(condition, "bool"), *values), dtype)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ArgumentError(f"select got {len(condlist)} conditions, but {len(choicelist)} choices.")
    (result, *choices), dtype = promote(default, *choicelist)
    for condition, choice in zip(reversed(condlist), reversed(choices), strict=True):
        result = ops.where(value_of(condition, "bool"), choice, result)
    return wrap(result, dtype)
