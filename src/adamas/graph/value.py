"""`Value`, one node of a graph: an op applied to other values, with a shape that is known ahead of time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from hashlib import blake2b
from numbers import Integral, Real
from typing import Any, NoReturn, Protocol, final

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.graph.dtypes import (
    INTEGERS,
    check_fits,
    converted,
    float32_would_round,
    holds,
    integer_type_of,
    promoted,
)
from adamas.graph.methods import Concrete, Methods, UnsupportedError

Shape = tuple[int, ...]


class BroadcastError(AdamasError):
    """The operands of an elementwise op have shapes that do not go together."""


def _staying_rows(method: Callable[[int, int], int]) -> Callable[[int, int], Any]:
    """Make a count such as `rows - 1` refuse what `ROWS` does, so that nothing is divided by -2."""
    return lambda rows, other: _Rows(method(rows, other)) if isinstance(other, int) else float(rows)


class _Rows(int):
    """The type of `ROWS`, which refuses the arithmetic that would need the real number of rows."""

    def _refuse(self, *_: object) -> NoReturn:
        raise AdamasError(
            "The number of rows is not known until the network runs. Use ops.mean to average over them."
        )

    __add__ = __radd__ = _staying_rows(int.__add__)
    __mul__ = __rmul__ = _staying_rows(int.__mul__)
    __sub__ = _staying_rows(int.__sub__)
    __float__ = __truediv__ = __rtruediv__ = __pow__ = _refuse

    def __neg__(self) -> int:
        return _Rows(int.__neg__(self))


class _Unknown(int):
    """The type of `UNKNOWN`. Any whole-number arithmetic on it gives `UNKNOWN` again."""

    def _absorb(self, *_: object) -> _Unknown:
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise AdamasError(
            "The length of the sequences is not known until the network runs. Use ops.mean, or give the "
            "Input a length."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __neg__ = __abs__ = _absorb
    __float__ = __truediv__ = __rtruediv__ = __pow__ = _refuse

    def __repr__(self) -> str:
        return "None"


class _OpenShape(tuple[int, ...]):
    """A shape with an unknown length. It remembers its value, from which a random op takes that length."""

    owner: Value

    @staticmethod
    def of(lengths: Iterable[int], owner: Value) -> _OpenShape:
        shape = _OpenShape(lengths)
        shape.owner = owner
        return shape

    def __getitem__(self, key: Any) -> Any:
        part = tuple(self)[key]
        return self.of(part, self.owner) if isinstance(key, slice) and key.start is key.step is None else part

    def __add__(self, other: Any) -> Any:
        return self.of((*self, *other), self.owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class Recorder(Protocol):
    """What ops need of the function that `jit` or `grad` is tracing. See `tracing/recorder.py`."""

    def __call__(self, operand: object) -> Value: ...

    def draw(self, op: str, shape: Shape) -> Value: ...

    def require(self, condition: Value, message: str) -> None: ...


ROWS: int = _Rows(-1)
"""The length of a batch's first axis, which is known only when the batch runs."""
ANY = -2
"""The length of the first axis of a whole data set, from which only `gather` reads."""
UNKNOWN: int = _Unknown(2**31)
"""A length that follows from the data. A network is built again for each length before it is compiled."""

IN_USER_CODE = ContextVar("in_user_code", default=False)
"""Whether a user's function is running. Only then does `==` compare elements instead of graphs."""
CAPTURE: ContextVar[Recorder | None] = ContextVar("capture", default=None)
"""While `jit` or `grad` traces a function, this turns each array that the function uses into a value."""

MAX_RANK = 8
MAX_SIZE = 2**31 - 1
"""The most elements in one weight, or in one row of any other value."""

COMPARISONS = frozenset({"less", "less_equal", "equal"})
ONLY_FOR_INTEGERS = frozenset(
    {"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "integer_power"}
)
EXACT = (COMPARISONS | ONLY_FOR_INTEGERS) | {
    *("add", "subtract", "multiply", "floor_divide", "mod", "maximum", "minimum", "where"),
    *("negative", "abs", "floor", "relu", "stop_gradient"),
}
"""The elementwise ops that compute integers as integers. The others convert them to float32."""
ELEMENTWISE = EXACT | {
    *("cast", "divide", "sqrt", "exp", "expm1", "log", "log1p", "erf"),
    *("sin", "cos", "arctan2"),
    *("gelu", "normal_cdf", "normal_density"),
    *("elu", "tanh", "sigmoid", "softplus"),
}


_Operator = Callable[["Value", "Operand"], "Value"]


def _either_way(op: str) -> tuple[_Operator, _Operator]:
    """Return the methods of a binary operator, for a value on its left and for one on its right."""
    return lambda x, other: elementwise(op, x, other), lambda x, other: elementwise(op, other, x)


@final
class Value(Methods):
    """An immutable node of a graph. Two values are equal when they compute the same thing in the same way."""

    __slots__ = ("attrs", "digest", "dtype", "inputs", "is_masked", "op", "resolve", "resolved", "shape")
    shape: Shape
    dtype: str
    __array_ufunc__ = None  # Makes `numpy.float32(2) * value` call __rmul__.

    def __init__(self, op: str, inputs: Iterable[Value], shape: Shape, dtype: str, /, **attrs: Any) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.shape = _OpenShape.of(shape, self) if UNKNOWN in shape else shape
        self.dtype = dtype
        self.attrs: Mapping[str, Any] = attrs
        self.is_masked: bool = (
            bool(attrs["mask_axes"]) if "mask_axes" in attrs else any(v.is_masked for v in self.inputs)
        )
        """Whether it comes from a padded sequence, by ops that `nn.masks` has yet to rebuild.

        Until then no op may use an axis's length, which includes the padding.
        """
        if len(shape) > MAX_RANK or ((size := self.row_size) > MAX_SIZE and size is not UNKNOWN):
            gigabytes = 4 * min(int(self.row_size), 10**300) / 1e9
            raise AdamasError(
                f"An array of shape {describe(shape)} ({gigabytes:,.1f} GB) is past the limits of "
                f"{MAX_RANK} axes and {MAX_SIZE:,} elements in a weight or a row."
            )
        header = repr((op, shape, dtype, sorted(attrs.items()))).encode()
        self.digest: bytes = blake2b(
            header + b"".join(v.digest for v in self.inputs), digest_size=16
        ).digest()
        self.resolve: Callable[[Value], object] | None = attrs.get("resolve")
        """How `nn.masks` rebuilds a masked op. It runs at once, so errors name the op's line."""
        self.resolved: Any = None
        if self.is_masked and "mask_axes" not in attrs and not IN_USER_CODE.get():
            self.resolve = next((v.resolve for v in self.inputs if v.resolve), None)
            self.resolved = self.resolve and self.resolve(self)

    @property
    def has_rows(self) -> bool:
        return self.shape[:1] == (ROWS,)

    @property
    def size(self) -> int:
        """Like `row_size`, but refused where a user would take it for NumPy's, which counts the rows."""
        if self.has_rows and IN_USER_CODE.get():
            raise AdamasError(
                "size counts the rows, which are not known until the network runs. Average with ops.mean, or "
                "write math.prod(x.shape[1:]) for the size of one row."
            )
        return self.row_size

    @property
    def row_size(self) -> int:
        """The number of elements, which is that of one row if the value has rows."""
        return math.prod(length for length in self.shape if length >= 0)

    def with_inputs(self, inputs: Iterable[Value]) -> Value:
        """Return the same op applied to other inputs, which must have the same shapes."""
        inputs = tuple(inputs)
        return self if inputs == self.inputs else Value(self.op, inputs, self.shape, self.dtype, **self.attrs)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Value) and not IN_USER_CODE.get():
            return self.digest == other.digest
        is_array = IN_USER_CODE.get() and (isinstance(other, tuple) or hasattr(other, "__array__"))
        if is_array or isinstance(other, Value | Real | list | np.ndarray):
            return elementwise("equal", self, other)
        return False

    def __ne__(self, other: Any) -> Any:
        same = self == other
        return ~same if isinstance(same, Value) else not same

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{describe(self.shape)}>"

    def __bool__(self) -> NoReturn:
        raise AdamasError("A value has no truth until the network runs. Choose with ops.where, not `if`.")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise AdamasError("A value holds no numbers until the network runs. Use adamas.ops, not NumPy.")

    __add__, __radd__ = _either_way("add")
    __sub__, __rsub__ = _either_way("subtract")
    __mul__, __rmul__ = _either_way("multiply")
    __truediv__, __rtruediv__ = _either_way("divide")
    __floordiv__, __rfloordiv__ = _either_way("floor_divide")
    __mod__, __rmod__ = _either_way("mod")
    __lshift__, __rlshift__ = _either_way("left_shift")
    __rshift__, __rrshift__ = _either_way("right_shift")
    __lt__, __gt__ = _either_way("less")
    __le__, __ge__ = _either_way("less_equal")

    def __neg__(self) -> Value:
        return elementwise("negative", self)

    def __abs__(self) -> Value:
        return elementwise("abs", self)

    def __invert__(self) -> Value:
        return _operator("invert", self)

    def __and__(self, other: Operand) -> Value:
        return _operator("bitwise", "bitwise_and", self, other)

    def __or__(self, other: Operand) -> Value:
        return _operator("bitwise", "bitwise_or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return _operator("bitwise", "bitwise_xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __pos__(self) -> Value:
        return self

    def __pow__(self, other: Operand) -> Value:
        return _operator("power", self, other)

    def __rpow__(self, other: Operand) -> Value:
        return _operator("power", other, self)

    def __matmul__(self, other: Value) -> Value:
        from adamas.graph.products import product

        return product(self, other)

    def __rmatmul__(self, other: object) -> Value:
        return as_operands(other, self)[0] @ self

    def __getitem__(self, key: object) -> Value:
        from adamas.graph.ops.indexing.gathering import subscript

        return subscript(self, key)

    def __setitem__(self, *_: object) -> NoReturn:
        raise AdamasError("A value cannot be changed in place. Make another, with ops.where or concatenate.")

    def __len__(self) -> int:
        if self.has_rows or not self.shape:
            raise UnsupportedError(f"A value of shape {describe(self.shape)} has no known length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        if self.has_rows or not self.shape:
            raise AdamasError("A value cannot be unpacked or looped over. Index it, as in x[:, 0].")
        return map(self.__getitem__, range(self.shape[0]))


Operand = Value | float


def describe(shape: Shape) -> str:
    """Return a shape as messages show it, such as `(rows, 28, 28)`."""
    lengths = ["rows" if length < 0 else str(length) for length in shape]
    return f"({', '.join(lengths)}{',' if len(shape) == 1 else ''})"


def parameter(name: str, shape: Shape, dtype: str = "float32") -> Value:
    """Return a value that stands for an array, which is supplied by name when the graph runs."""
    return Value("parameter", (), shape, dtype, name=name)


def name_of(value: Value) -> str:
    """Return the name of the array that a parameter reads, or that a `write` op writes."""
    return str(value.attrs["name"])


def constant(number: Any, dtype: str = "float32") -> Value:
    if dtype == "float32" or isinstance(number, _Rows | _Unknown):  # Those two refuse to be numbers.
        return Value("constant", (), (), dtype, number=float(number))
    return Value("constant", (), (), dtype, number=check_fits(int(number), dtype))


class Elements:
    """The numbers of an `array` op: a read-only copy, so that no later change reaches a graph."""

    def __init__(self, array: NDArray[Any], dtype: str) -> None:
        self.array = np.asarray(converted(array, dtype), order="C")
        self.array.flags.writeable = False
        self.digest = blake2b(self.array.data, digest_size=16).hexdigest()

    def __repr__(self) -> str:
        return self.digest


def is_weight(operand: object) -> bool:
    return hasattr(type(operand), "_as_parameter")


def is_from_weight(operand: object) -> bool:
    """Return whether this is a weight, an array that was computed from one, or a list that holds either."""
    if isinstance(operand, list | tuple):
        return any(map(is_from_weight, operand))
    return is_weight(operand) or hasattr(type(operand), "is_from_weight")


def array_constant(operand: object, dtype: str | None = None) -> Value:
    """Return a value that holds the numbers of an array, or of nested lists.

    By default they become float32, but booleans stay booleans, and a tensor keeps its type.
    """
    try:
        array = np.asarray(operand)
    except (AdamasError, TypeError, ValueError, RuntimeError) as error:
        if not isinstance(operand, list | tuple):
            raise
        raise AdamasError(
            "A list as an operand holds numbers, in rows of one length. Join values with ops.stack."
        ) from error
    if isinstance(operand, list | tuple) and not CAPTURE.get() and is_from_weight(operand):
        raise AdamasError("A list would fix its weights at their present values. Use ops.stack in a Lambda.")
    if array.dtype.kind not in "biuf" or np.ma.is_masked(operand):
        got = f"{type(operand).__name__} of {array.dtype}" if array.ndim else type(operand).__name__
        raise AdamasError(f"An op takes values, real numbers and arrays of them, but got {got}.")
    if not array.size:
        raise AdamasError(f"An op cannot take an empty array, as one of shape {array.shape} is.")
    if dtype is None and not isinstance(operand, Concrete) and float32_would_round(array):
        return cast(array_constant(array, "int64"), "float32")  # A cast to integers still finds them.
    dtype = dtype or (array.dtype.name if array.dtype == bool or isinstance(operand, Concrete) else "float32")
    return Value("array", (), array.shape, dtype, elements=Elements(array, dtype))


def as_value(operand: object) -> Value:
    """Return `operand` as a value, or raise an error that says why an op cannot take it."""
    if isinstance(operand, Value):
        return operand
    if hasattr(type(operand), "is_from_weight") and not IN_USER_CODE.get() and not CAPTURE.get():
        if formula := getattr(operand, "formula", None):
            return as_value(formula._as_parameter())
        raise AdamasError(
            "This was computed from a weight by NumPy, so it would be fixed at its present value. Compute it "
            "inside a Lambda or a layer's build, where the weight stays a weight."
        )
    if isinstance(operand, Real) and not isinstance(operand, bool):
        return constant(float(operand))
    if capture := CAPTURE.get():
        return capture(operand)
    if isinstance(operand, bool | np.bool_):
        if IN_USER_CODE.get():
            return constant(float(operand)) > 0
        raise AdamasError(
            f"An op got {operand}. Outside a layer, compare two values with ops.equal, not with == or !=."
        )
    if as_parameter := getattr(type(operand), "_as_parameter", None):  # A weight must not become a constant.
        value: Value = as_parameter(operand)
        return value
    if isinstance(operand, Methods) and not IN_USER_CODE.get():
        raise AdamasError(
            "A tensor does not mix with a value, which is what an op of Python numbers alone gives. "
            "Write math.sqrt(2), not ops.sqrt(2). In a network, use the tensor's numpy()."
        )
    return array_constant(operand)


def as_operand(operand: object) -> Value:
    """Like `as_value`, but leave a tensor as it is, for an op that is written in other ops."""
    return operand if isinstance(operand, Methods) else as_value(operand)  # type: ignore[return-value]


def as_operands(*operands: object) -> list[Value]:
    """Like `as_operand`. If there are tensors among them and no values, the others become tensors too.

    Beside a value or a tensor of integers, whole numbers stay integers.
    """
    tensor = next((each for each in operands if isinstance(each, Concrete)), None)
    is_exact = has_integers(operands)
    if tensor is None or any(isinstance(each, Value) for each in operands):
        return list(map(as_exact if is_exact else as_value, operands))
    return [tensor._like(x, integer_type_of(plain_numbers(x).dtype) if is_exact else None) for x in operands]


def has_integers(operands: Iterable[object]) -> bool:
    """Return whether any operand is a value or a tensor of integers."""
    return any(isinstance(x, Methods) and x.dtype in INTEGERS for x in operands)


def plain_numbers(operand: object) -> NDArray[Any]:
    """Return the numbers of an array or a list, or no numbers for a value, a tensor or a weight."""
    if not isinstance(operand, Methods) and not is_from_weight(operand):
        with suppress(AdamasError, TypeError, ValueError, RuntimeError):  # Converting it says what is wrong.
            return np.asarray(operand)
    return np.empty(0)


def as_condition(operand: object) -> Value:
    if (value := as_value(operand)).dtype != "bool":
        raise AdamasError("A condition must be a comparison, such as `x > 0`.")
    return value


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else Value("cast", (x,), x.shape, dtype)


def as_float(operand: object) -> Value:
    return cast(as_value(operand), "float32")


def as_number(operand: object) -> Value:
    """Return an operand in the type of its own arithmetic, which is float32 unless it is an integer."""
    value = as_value(operand)
    return value if value.dtype in INTEGERS else as_float(value)


def in_common_type(*operands: object, widens: bool = False) -> list[Value]:
    """Return the operands as values of one type: float32, unless some are integers and none is a float.

    Beside integers, a Python int takes their type, and an array of integers keeps its own. An int that does
    not fit is an error, unless the type `widens` to hold it.
    """
    if not has_integers(operands):
        return list(map(as_float, operands))
    typed = [x if isinstance(x, Integral | np.bool_) else as_exact(x) for x in operands]
    dtype = promoted(x.dtype for x in typed if isinstance(x, Value))
    if dtype == "float32":
        return list(map(as_float, operands))
    for number in (x for x in typed if widens and isinstance(x, Integral)):
        dtype = promoted([dtype, next((name for name in INTEGERS if holds(name, int(number))), "float32")])
    return [cast(x, dtype) if isinstance(x, Value) else constant(x, dtype) for x in typed]


def as_exact(operand: object) -> Value:
    """Like `as_value`, but whole numbers that are not yet in the graph stay integers."""
    value = as_value(operand)
    if isinstance(operand, Integral) and value.op == "constant" and holds("int64", int(operand)):
        return constant(operand, "int64")
    dtype = None if isinstance(operand, Real) else integer_type_of(plain_numbers(operand).dtype)
    return value if dtype is None else array_constant(operand, dtype)


def with_arrays_exact(operands: Iterable[object]) -> list[Any]:
    """Return the operands of an op that takes no floats, in which an array's integers stay integers."""
    return [x if isinstance(x, Real | np.bool_) else as_exact(x) for x in operands]


def elementwise(op: str, *operands: Operand) -> Value:
    """Apply `op` with NumPy's broadcasting, in float32 unless it is exact and its operands are integers."""
    if op == "where":
        inputs = [as_condition(operands[0]), *in_common_type(*operands[1:])]
    elif op in ONLY_FOR_INTEGERS:
        inputs = in_common_type(*with_arrays_exact(operands))
    elif op in EXACT:
        inputs = in_common_type(*operands, widens=op in COMPARISONS)
    else:
        inputs = list(map(as_float, operands))
    if op in ONLY_FOR_INTEGERS and inputs[0].dtype not in INTEGERS:
        raise AdamasError(f'{op} takes integers. Convert its operands, as with x.astype("int32").')
    return Value(op, inputs, broadcast_shape(inputs), "bool" if op in COMPARISONS else inputs[-1].dtype)


def _operator(name: str, *operands: object) -> Value:
    from adamas.graph.ops import operators

    result: Value = getattr(operators, name)(*operands)
    return result


def broadcast_shape(values: list[Value]) -> Shape:
    """Return the shape that NumPy's rules give these values together. The rows must stay the first axis."""
    rank = max(len(v.shape) for v in values)
    shape = []
    for axis, lengths in enumerate(
        zip(*((1,) * (rank - len(v.shape)) + v.shape for v in values), strict=True)
    ):
        distinct = set(lengths) - {1}
        if len(distinct) > 1 or (axis > 0 and ROWS in distinct):
            shapes = " and ".join(describe(v.shape) for v in values)
            raise BroadcastError(f"The shapes {shapes} do not broadcast together.")
        shape.append(distinct.pop() if distinct else 1)
    return tuple(shape)


def matmul(a: Value, b: Value, *, transposed: bool = False) -> Value:
    """Return `a @ b`, or `a @ b.T`, over the last axis of `a`. `b` is a matrix without rows."""
    a, b = as_float(a), as_float(b)
    depth_axis, column_axis = (1, 0) if transposed else (0, 1)
    fits = len(a.shape) >= 2 and len(b.shape) == 2 and not b.has_rows and a.shape[-1] == b.shape[depth_axis]
    if not fits:
        raise AdamasError(
            f"matmul needs shapes (..., k) and (k, n), but got {describe(a.shape)} and {describe(b.shape)}."
        )
    return Value("matmul", (a, b), (*a.shape[:-1], b.shape[column_axis]), "float32", transposed=transposed)
