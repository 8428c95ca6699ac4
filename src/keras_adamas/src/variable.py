"""Keras's variable, which holds a tensor."""

from typing import Any

from keras.src.backend.common import KerasVariable

from keras_adamas.src.errors import unsupported
from keras_adamas.src.evaluation import evaluate
from keras_adamas.src.leaves import Array
from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.tape import as_read, detached
from keras_adamas.src.tensor import Tensor


class Variable(KerasVariable):
    __array_priority__ = 100

    def _initialize(self, value: Tensor) -> None:
        if self._dtype == "float64":
            raise unsupported("variables of the type float64", "Use float32.")
        evaluate([value], may_compile=False)
        self._shape = self._validate_shape(value.shape)
        self._direct_assign(value)

    def _direct_assign(self, value: Tensor) -> None:
        self._value = detached(value)

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Tensor:
        return convert_to_tensor(value, dtype)

    def _maybe_autocast(self, value: Tensor) -> Any:
        """Keras passes every reading of the variable through here, so this is where a tape sees it."""
        return super()._maybe_autocast(as_read(self, value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array: Array = self.value.__array__(dtype, copy)
        return array
