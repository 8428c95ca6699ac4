"""The integer types that Keras gives a model's tensors, and arithmetic that wraps round as Keras's does.

An input is a float32 value whatever its type, so each tensor carries the name of its type in Keras. An op
whose operands are all integers computes in int64, and its result is then wrapped to that type. Views of an
input stay float32, since a later cast reads the original integers through them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.ops import integers
from adamas.graph.value import Value

_MAX_EXACT = 2**24
"""float32 holds every whole number up to this."""

_COMPARISONS = ("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual")
_PRODUCTS = ("Matmul", "Einsum", "Tensordot")
WITH_ONLY_OPERANDS = frozenset(
    {*_COMPARISONS, *_PRODUCTS, "Add", "Subtract", "Multiply", "Power", "FloorDivide", "Mod"}
    | {"Maximum", "Minimum", "Where"}
)
"""The ops whose arguments are all tensors or numbers to compute with, and never an axis or a shape."""
_ARITHMETIC = WITH_ONLY_OPERANDS | {
    *("Negative", "Abs", "Absolute", "Square", "Sign", "Relu", "Clip", "Max", "Min", "Amax", "Amin"),
    *("Sum", "Prod", "Cumsum", "Diff", "Dot", "Average", "Sort", "Argsort", "Argmax", "Argmin", "TopK"),
}


def _in_each_rank(*kinds: str) -> list[str]:
    return [f"{kind}{rank}D" for kind in kinds for rank in (1, 2, 3)]


_VIEWS = frozenset({
    "StopGradient", "GetItem", "ExpandDims", "Squeeze", "Reshape", "Transpose", "Swapaxes", "Moveaxis",
    "Concatenate", "Stack", "Split", "Unstack", "Flip", "Roll", "Tile", "Copy", "ZerosLike", "OnesLike",
    "Flatten", "Permute", "Identity", *_in_each_rank("Cropping", "ZeroPadding"),
})  # fmt: skip
_SELECTIONS = frozenset({
    "Repeat", "Pad", "Tril", "Triu", "Take", "TakeAlongAxis", "FullLike", "Round", "Trunc", "Relu6",
    "RepeatVector", "ReLU", *_in_each_rank("GlobalMaxPooling"),
})  # fmt: skip
_IN_FLOAT32 = {"BroadcastTo", "Dropout", "Resizing", *_in_each_rank("UpSampling", "MaxPooling")}
_KEEPING_THE_TYPE = _VIEWS | _SELECTIONS | _IN_FLOAT32
"""The ops and layers that do no arithmetic, and whose result has the type of their input."""

Operand = str | np.ndarray | None
"""The type of a tensor of integers or booleans, None for one of floats, or numbers from the file."""


class Typing(NamedTuple):
    """How one call treats integers."""

    dtype: str | None = None
    """The integer type of its result in Keras, if it has one."""
    is_exact: bool = False
    """Whether it computes in int64."""


def type_named(dtype: object) -> str | None:
    """Return the name of an integer or boolean type, or None for any other."""
    return (
        np.dtype(dtype).name if isinstance(dtype, str) and dtype.startswith(("int", "uint", "bool")) else None
    )


def typing_of(op: str, operands: Sequence[Operand], *, is_keras_2: bool, is_computed: bool) -> Typing:
    """Return the typing of an op or a layer, by its name in Keras 3. Raise if Keras would differ.

    `is_computed` says whether an operand is already an integer in the graph.
    """
    types = [each for each in operands if isinstance(each, str)]
    numbers = [each for each in operands if isinstance(each, np.ndarray)]
    is_float = any(each is None for each in operands) or any(each.dtype.kind not in "biu" for each in numbers)
    if is_float or not types or (set(types) == {"bool"} and not numbers and op not in ("Sum", "Cumsum")):
        return Typing("bool" if types and not is_float and op in _KEEPING_THE_TYPE else None)
    dtype = np.result_type(*types).name
    is_narrow = np.dtype(dtype).itemsize < 4
    if op in _COMPARISONS:  # Rounding to float32 changes no comparison with a small number.
        return Typing(None, not numbers or any((abs(each) >= _MAX_EXACT).any() for each in numbers))
    if op == "Mean" and is_keras_2:
        raise _refusal(f"Keras cuts the fraction off a mean of {dtype} numbers")
    if op not in _ARITHMETIC:
        is_exact = not is_narrow and (op in _SELECTIONS or (op in _VIEWS and is_computed))
        return Typing(dtype, is_exact and dtype != "uint64") if op in _KEEPING_THE_TYPE else Typing()
    if dtype == "bool":  # These are small counts, which float32 holds.
        return Typing("int32")
    if dtype not in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"):
        raise _refusal(f"Adamas has no type that holds {dtype} numbers")
    if is_narrow and (op in ("Average", "Prod", *_PRODUCTS) or any(each.ndim for each in numbers)):
        raise _refusal(f"the type in which Keras would compute these {dtype} numbers is unclear")
    if op == "Average":
        return Typing()
    return Typing("int32" if op == "Sum" and is_narrow and not is_keras_2 else dtype, True)


def wrapped(x: Value, dtype: str) -> Value:
    """Convert to one of Keras's integer types, which is held in the narrowest of Adamas's that fits it."""
    if dtype == "uint64":
        raise _refusal("Adamas has no type that holds uint64 numbers")
    return integers.wrapped(ops.cast(x, "int64"), dtype)


def _refusal(reason: str) -> AdamasError:
    return AdamasError(f"{reason}. Cast its inputs to float32 first.")
