"""`Tensor`: a value of the graph with a Keras type, whose numbers are computed when they are needed."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.graph.value import Shape, Value
from keras_adamas.src import evaluation
from keras_adamas.src.dtypes import CARRIERS, DType, canonical
from keras_adamas.src.leaves import are_known, has_numbers, held
from keras_adamas.src.operators import Operators


class Tensor(Operators):
    """An immutable array. Keras's ops and layers return one, and `keras.ops.convert_to_tensor` makes one."""

    __array_priority__ = 100  # Makes `array + tensor` call __radd__.

    def __init__(self, value: Value, dtype: DType) -> None:
        self.value = value
        """Its graph, in the type that carries `dtype`. Computing it replaces this with an `array` op."""
        self.dtype = dtype
        evaluation.note_new(self)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return math.prod(self.value.shape)

    @property
    def is_known(self) -> bool:
        """Whether its numbers can be read. In a trace, those that depend on data or variables cannot."""
        return are_known([self.value])

    def carried_numbers(self) -> Array:
        """Return its own array, in the type that carries `dtype`. The caller must not change it."""
        if self.value.op == "constant":  # It stays one, since kernels are specialised for constants.
            with np.errstate(over="ignore"):
                return np.array(self.value.attrs["number"], self.value.dtype)
        if not has_numbers(self.value):
            evaluation.evaluate([self])
        array: Array = self.value.attrs["elements"].array
        return array

    def numpy(self) -> Array:
        """Return a copy of its numbers."""
        with np.errstate(over="ignore"):
            return self.carried_numbers().astype(self.dtype.name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A tensor is immutable, so NumPy can only have a copy of it.")
        return np.asarray(self.numpy(), dtype)

    def item(self, *position: Any) -> Any:
        return self.numpy().item(*position)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(
                f"An index is one integer, but this tensor is {self.dtype} of shape {self.shape}."
            )
        return operator.index(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor of shape () has no length.")
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        if not self.is_known:
            return f"Tensor(traced, shape={self.shape}, dtype={self.dtype})"
        return (
            f"Tensor({np.array2string(self.numpy(), separator=', ', prefix='Tensor(')}, dtype={self.dtype})"
        )

    def __str__(self) -> str:
        return str(self.numpy()) if self.is_known else repr(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape and self.is_known else str(self)

    def __copy__(self) -> Tensor:
        return Tensor(self.value, self.dtype)

    def __deepcopy__(self, _: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return adopt, (self.carried_numbers(), self.dtype.name)


def adopt(array: Array, dtype: Any = None) -> Tensor:
    """Return a tensor of an array that nobody will change. It is copied only if its type or order need it."""
    dtype = canonical(dtype or array.dtype)
    return Tensor(held(np.asarray(array, CARRIERS[dtype], order="C")), dtype)
