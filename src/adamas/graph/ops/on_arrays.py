"""Running an op at once on NumPy arrays and weights, outside any traced function, with the interpreter."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adamas.errors import AdamasError
from adamas.graph.composites import expand
from adamas.graph.interpreter import interpret
from adamas.graph.ops.weight_results import Formula, marked
from adamas.graph.value import CAPTURE, IN_USER_CODE, UNKNOWN, Shape, Value, array_constant, is_from_weight


class _AtOnce:
    """A recorder that takes each operand's present numbers, and checks each requirement at once."""

    def __call__(self, operand: object) -> Value:
        return array_constant(operand)

    def draw(self, op: str, shape: Shape) -> Value:
        raise NotImplementedError("Random ops draw their own arrays.")

    def require(self, condition: Value, message: str) -> None:
        if not _evaluated(condition).all():
            raise AdamasError(message)


def compute(op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return an op's result as arrays, or as values if a user's function is being traced."""
    if CAPTURE.get() or IN_USER_CODE.get():
        return op(*args, **kwargs)
    token = CAPTURE.set(_AtOnce())
    try:
        result = op(*args, **kwargs)
    finally:
        CAPTURE.reset(token)
    is_several = isinstance(result, list | tuple)
    values = result if is_several else [result]
    if any(value.has_rows or UNKNOWN in value.shape for value in values):  # Its shape is a network's.
        return op(*args, **kwargs)
    arrays = list(map(_evaluated, values))
    if is_from_weight([*args, *kwargs.values()]):
        formula = None if is_several else Formula.of(op, args, kwargs)
        arrays = [marked(array, formula) for array in arrays]
    return type(result)(arrays) if is_several else arrays[0]


def _evaluated(value: Value) -> Any:
    (array,) = interpret(expand([value], training=False), {})
    with np.errstate(over="ignore"):
        return array.astype(value.dtype, order="C")[()]
