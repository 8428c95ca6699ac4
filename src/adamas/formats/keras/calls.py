"""One call of an imported layer. Adamas's own layers build in it, but masks travel by Keras's rules."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.formats.keras.integers import Integers
from adamas.formats.keras.options import Options
from adamas.graph import views
from adamas.graph.value import UNKNOWN, Value, as_float, constant, describe, parameter
from adamas.nn.initializers import Start
from adamas.nn.layer import Layer, Scope
from adamas.nn.network import Role, WeightSpec

_STREAMS_APART = 1 << 20


@dataclass(frozen=True)
class Flow:
    """What goes from one layer to the next."""

    value: Value
    mask: Value | None = None
    integers: Integers | None = None
    """If Keras holds it as integers."""


@dataclass(frozen=True)
class Owned:
    """A layer's weights by their own names, and the numbers of those that its settings hold."""

    layer: str
    weights: dict[str, WeightSpec]
    constants: dict[str, NDArray[Any]]


class Call(Scope):
    def __init__(self, owned: Owned, number: int, args: list[Any], kwargs: dict[str, Any], lead: int) -> None:
        self.args, self.kwargs, self.mask = args, kwargs, None
        self.lead = lead
        """How many axes after the rows a TimeDistributed hides from the layer."""
        self._owned, self._serial, self._streams = owned, number, itertools.count()
        self._constants = itertools.count()

    @property
    def flows(self) -> list[Flow]:
        return flattened([self.args, self.kwargs.get("initial_state")])

    @property
    def inputs(self) -> list[Value]:
        return [as_float(flow.value) for flow in self.flows]

    @property
    def x(self) -> Value:
        if len(inputs := self.inputs) != 1:
            raise AdamasError(f"it takes one input, but has {len(inputs)}.")
        return inputs[0]

    def axes(self, given: int | Sequence[int]) -> list[int]:
        """Of the input, counted from the front. Keras 2 writes even a single one as a list."""
        listed = given if isinstance(given, Sequence) else [given]
        return [views.own_axis(self.x, a + self.lead * (a > 0), "work along") for a in listed]

    def constant(self, numbers: Any) -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(numbers, np.float32)
        if numbers is None or np.isnan(array).any():
            raise AdamasError(f"it needs numbers, but has {numbers!r:.60}.")
        if not array.ndim:
            return constant(float(array))
        name = f"constant_{next(self._constants)}"
        while not np.array_equal(self._owned.constants.setdefault(name, array), array):
            name += "_"  # Another call of the same op has other numbers.
        return self._declare(name, array.shape, "zeros", Role.HIDDEN)

    def _declare(self, name: str, shape: Sequence[int], start: Start, role: Role) -> Value:
        if UNKNOWN in shape or min(shape, default=1) < 1:
            raise AdamasError(f"its {name} cannot have shape {describe(tuple(shape))}.")
        full = f"{self._owned.layer}/{name}"
        weight = WeightSpec(full, parameter(full, tuple(map(int, shape))), role)
        if self._owned.weights.setdefault(name, weight) != weight:
            raise AdamasError(f"it is shared by inputs that need different shapes of its {name}.")
        return weight.value

    def _stream(self) -> int:
        return self._serial + next(self._streams) * _STREAMS_APART


def flattened(nest: Any) -> list[Any]:
    """In Keras's order, in which a dictionary goes by its sorted keys."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list):
        return [leaf for each in nest for leaf in flattened(each)]
    return [] if nest is None else [nest]


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: mapped(function, each) for key, each in nest.items()}
    return [mapped(function, each) for each in nest] if isinstance(nest, list) else function(nest)


class Masks(Enum):
    OWN = auto()
    """The layer starts with no mask, and its result has only one that it makes."""
    KEPT = auto()
    """The layer does not see its input's mask, but passes it on."""
    SEEN = auto()
    """The same, but the layer sees it as `call.mask`."""


Step = Callable[[Call], Value | list[Value]]


@dataclass(frozen=True)
class Kind:
    """How one of Keras's classes is imported."""

    convert: Callable[[Options], Step]
    masks: Masks = Masks.OWN
    is_stepwise: bool = False
    """Whether it may stand in a TimeDistributed."""


def built(layer: Layer) -> Step:
    return lambda call: layer.build(call.x, call)


def like(layer: Callable[..., Layer], *keys: str) -> Callable[[Options], Step]:
    """For one of our layers that has these same settings."""
    return lambda options: built(layer(**options.given(*keys)))
