"""The leaves of a tensor's graph: known numbers, and the parameters that stand for unknown ones."""

import itertools
from collections.abc import Iterable

from adamas.devices.base import Array, Device, Memory
from adamas.graph.value import Elements, Value, constant

_MAX_HASHED_SIZE = 1024
_serials = itertools.count()


class Held(Elements):
    """The numbers of an `array` op that nobody else will change, so they are neither copied nor hashed."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.digest = f"held {next(_serials)}"
        self._copies: dict[Device, Memory] = {}

    def on(self, device: Device) -> Memory:
        """Return the numbers in a device's memory, to which they travel only once."""
        if device not in self._copies:
            self._copies[device] = device.share(self.array)
        return self._copies[device]


def held(array: Array) -> Value:
    """Return a value, unequal to any other, for a contiguous array of one of the graph's types."""
    return Value("array", (), array.shape, array.dtype.name, elements=Held(array))


def literal(array: Array) -> Value:
    """Like `held`, but small arrays with equal numbers give equal values, and a scalar becomes a constant."""
    dtype = array.dtype.name
    if not array.shape and dtype != "bool":
        return constant(array.item(), dtype)
    if array.size > _MAX_HASHED_SIZE:
        return held(array)
    return Value("array", (), array.shape, dtype, elements=Elements(array, dtype))


def has_numbers(value: Value) -> bool:
    """Return whether a value holds its numbers. Unless it is an `array` op, it keeps its history too."""
    return "elements" in value.attrs


def are_known(values: Iterable[Value]) -> bool:
    """Return whether these values can be computed now, because they depend on no parameter."""
    stack, seen = list(values), set()
    while stack:
        value = stack.pop()
        if value.op == "parameter":
            return False
        if value.digest not in seen and not has_numbers(value):
            seen.add(value.digest)
            stack.extend(value.inputs)
    return True
