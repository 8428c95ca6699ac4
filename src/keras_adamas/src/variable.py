"""Keras's variable. Its numbers are in a `Storage`, but while a step runs, it belongs to that step."""

from __future__ import annotations

import copy
from contextvars import ContextVar
from typing import Any, Protocol

from keras.src.backend.common import KerasVariable

from adamas.devices.base import Array
from keras_adamas.src.errors import unsupported
from keras_adamas.src.evaluation import evaluate
from keras_adamas.src.operands import convert_to_tensor
from keras_adamas.src.scopes import chosen_device_name
from keras_adamas.src.storage import Storage
from keras_adamas.src.tape import as_read, detached
from keras_adamas.src.tensor import Tensor, adopt


class StepRecorder(Protocol):
    """What takes the reads and the assignments of a model's step. See `training/trace.py`."""

    def created(self, variable: Variable) -> None: ...

    def value_of(self, variable: Variable) -> Tensor: ...

    def set_value(self, variable: Variable, tensor: Tensor) -> None: ...


ACTIVE_STEP: ContextVar[StepRecorder | None] = ContextVar("active_keras_step", default=None)


class Variable(KerasVariable):
    __array_priority__ = 100

    _storage: Storage

    @property
    def _value(self) -> Tensor | None:
        """The present tensor, or None until a variable that was made in a stateless scope is initialized."""
        if "_storage" not in vars(self):
            return None
        step = ACTIVE_STEP.get()
        return self._storage.read() if step is None else step.value_of(self)

    @_value.setter
    def _value(self, value: Tensor | None) -> None:
        if value is None:
            self.__dict__.pop("_storage", None)
        else:
            self._direct_assign(value)

    def _initialize(self, value: Tensor) -> None:
        if self._dtype == "float64":
            raise unsupported("variables of the type float64", "Use float32.")
        value = _rounded(detached(convert_to_tensor(value, self._dtype)))
        evaluate([value], may_compile=False)
        self._shape = self._validate_shape(value.shape)
        self._storage = Storage(value, chosen_device_name())
        if (step := ACTIVE_STEP.get()) is not None:
            step.created(self)

    def _direct_assign(self, value: Tensor) -> None:
        if "_storage" not in vars(self):
            self._initialize(value)
        elif (step := ACTIVE_STEP.get()) is not None:
            step.set_value(self, value)
        else:
            self._storage.write(_rounded(detached(value)))

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Tensor:
        return convert_to_tensor(value, dtype)

    def _maybe_autocast(self, value: Tensor) -> Any:
        """Keras passes every reading of the variable through here, so this is where a tape sees it."""
        return super()._maybe_autocast(as_read(self, value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array: Array = self.value.__array__(dtype, copy)
        return array

    def __getstate__(self) -> dict[str, Any]:
        """Give even a shallow copy numbers of its own."""
        return {name: copy.copy(x) if isinstance(x, Storage) else x for name, x in vars(self).items()}


def _rounded(tensor: Tensor) -> Tensor:
    """Drop the extra bits that a 16-bit float is computed with, which a saved model would not keep."""
    return adopt(tensor.numpy()) if tensor.dtype in ("float16", "bfloat16") else tensor
