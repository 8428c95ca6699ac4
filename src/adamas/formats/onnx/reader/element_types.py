"""How ONNX's element types are held in the graph's five.

A short integer is held in a wider one, and wrapped to its own range after any arithmetic, so it is exact.
Nothing is wider than uint64, so that takes only the operators whose results stay below 2**63.
"""

from adamas.graph.ops import integers
from adamas.graph.value import Value, cast, constant

HELD_AS = {
    **dict.fromkeys(("float16", "float32", "float64"), "float32"),
    **dict.fromkeys(("int8", "int16", "uint16", "int32"), "int32"),
    **dict.fromkeys(("uint32", "int64", "uint64"), "int64"),
    "uint8": "uint8",
    "bool": "bool",
}
ANY_DTYPE = frozenset(HELD_AS)
FLOATS = frozenset(name for name, held in HELD_AS.items() if held == "float32")
INTEGERS = ANY_DTYPE - FLOATS - {"bool", "uint64"}
"""The integers that arithmetic supports."""
NUMBERS = FLOATS | INTEGERS


def as_type(value: Value, dtype: str) -> Value:
    """Return a value, whose numbers fit one of ONNX's types, as that type is held."""
    return cast(value, HELD_AS[dtype])


def scalar(number: float, dtype: str) -> Value:
    """Return a number of one of ONNX's types as a constant of the graph."""
    return constant(number) > 0 if dtype == "bool" else constant(number, HELD_AS[dtype])


def wrapped(value: Value, dtype: str) -> Value:
    """Return the result of arithmetic as it overflows in one of ONNX's types."""
    return integers.wrapped(value, dtype) if dtype in INTEGERS else as_type(value, dtype)
