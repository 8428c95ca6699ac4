"""Where a variable's numbers are: in a tensor, until a compiled step needs them in a device's memory.

All the variables that one step is the first to use share a store, so a step takes a few locks however many
variables it has. Programs update that memory in place, so a read from Python gives a copy, which is kept
until the next write. An assignment from Python stays a lazy tensor until the next program runs.
"""

from __future__ import annotations

import os
import threading
from typing import Any

from adamas.devices.base import Device
from adamas.nn.weight_store import WeightStore
from adamas.nn.weights import Weight, weight_in
from keras_adamas.src.dtypes import DType
from keras_adamas.src.evaluation import evaluate
from keras_adamas.src.tensor import Tensor, adopt


class VariableStore(WeightStore):
    def __init__(self, device: Device) -> None:
        super().__init__(device, writers_wait=True)
        self.pending: dict[Weight, Tensor] = {}
        """The assignments that have yet to reach the device."""

    def flush(self) -> None:
        """Compute the pending assignments together, and write them to the device."""
        evaluate(list(self.pending.values()))
        with self.writing():
            for weight, tensor in list(self.pending.items()):
                self.device.write(weight.memory, tensor.carried_numbers())
                if self.pending.get(weight) is tensor:  # Another thread may have assigned to it again.
                    del self.pending[weight]


class Storage:
    """The numbers of one variable."""

    def __init__(self, tensor: Tensor, device_name: str | None = None) -> None:
        self.device_name = device_name
        """The device that `keras.device` had chosen when the variable was made."""
        self.dtype: DType = tensor.dtype
        self.shape = tensor.shape
        self._weight: Weight | None = None
        self._latest: tuple[int | None, Tensor | None] = None, tensor
        """A version of the weight's store, and the variable's tensor at that version."""

    def read(self) -> Tensor:
        (version, tensor), weight = self._latest, self._weight  # `weight_on` sets them in the other order.
        if weight is not None:
            store = store_of(weight)
            if (pending := store.pending.get(weight)) is not None:
                return pending
            if version != store.version:
                with store.locked():
                    tensor = adopt(store.read([weight])[0], self.dtype)
                    self._latest = store.version, tensor
        assert tensor is not None
        return tensor

    def write(self, tensor: Tensor) -> None:
        with _placing:
            if self._weight is None:
                self._latest = None, tensor
            else:
                store_of(self._weight).pending[self._weight] = tensor
                self._latest = None, None

    def weight_on(self, store: VariableStore, name: str) -> Weight:
        """Return its weight on the device of `store`. That takes it in, unless it is there already."""
        with _placing:
            if self._weight is None:
                array = self.read().carried_numbers()
                self._weight = weight_in(store, name, self.shape, array=array, dtype=array.dtype.name)
                self._latest = None, None
            elif self._weight.device != store.device.name:
                store_of(self._weight).flush()
                self._weight.store.hand_over(store)
            return self._weight

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.read(), self.device_name)


_placing = threading.RLock()
"""Keeps an assignment from getting lost while its variable moves to a device."""
if hasattr(os, "register_at_fork"):  # A `PyDataset` forks its workers while the first step is traced.
    os.register_at_fork(after_in_child=_placing._at_fork_reinit)  # type: ignore[attr-defined]


def store_of(weight: Weight) -> VariableStore:
    assert isinstance(weight.store, VariableStore)
    return weight.store
