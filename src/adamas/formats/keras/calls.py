"""The types that the builder shares with `layers/`: a layer's converter, and one call of that layer."""

import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.formats.keras.connections import flatten
from adamas.formats.keras.container import Version
from adamas.formats.keras.layer_config import Functions, LayerConfig
from adamas.graph import primitives
from adamas.graph.value import UNKNOWN, Value, as_float, cast, constant, describe, parameter
from adamas.nn.assembly import STREAM_STRIDE
from adamas.nn.constraints import constraint_graph
from adamas.nn.initializers import InitializerLike
from adamas.nn.layer import Layer
from adamas.nn.network import Role, WeightSpec
from adamas.nn.regularizers import penalty, regularizer_graph
from adamas.nn.scope import Scope

PROJECTIONS = ("query", "key", "gate", "value", "output")
"""What the names of an attention layer's weights start with."""


@dataclass(frozen=True)
class KerasTensor:
    """A value that passes between layers, with what Keras would know about it."""

    value: Value
    mask: Value | None = None
    integer_type: str | None = None
    """Its type, if Keras holds it as integers or booleans."""
    identity: object = field(default_factory=object)
    """It is the same for tensors that are one object in Keras, as a dropout's input and output are."""


@dataclass(frozen=True)
class LayerWeights:
    """The weights that the calls of one layer have declared."""

    layer: str
    weights: dict[str, WeightSpec]
    """The weights by their short names, such as "kernel"."""
    constants: dict[str, NDArray[Any]]
    """The values of the hidden weights that hold arrays from the layer's configuration."""


@dataclass
class KerasCall(Scope):
    """One call of an imported layer, with its arguments.

    It is also a `Scope`, so that Adamas's own layers can build in it. Their masks then follow Keras's rules,
    which the builder applies.
    """

    _weights: LayerWeights
    _number: int
    args: list[Any]
    kwargs: dict[str, Any]
    _time_axes: int
    """The number of axes after the rows that enclosing TimeDistributed layers hide from this one."""
    version: Version
    functions: Functions
    """The layer's regularizers and constraints. A direction's have the prefix that its weights have."""
    losses: list[Value] = field(default_factory=list)
    """The penalties on its outputs."""
    is_exact: bool = False
    """Whether its operands are integers, and it computes in int64."""

    def __post_init__(self) -> None:
        self.mask = None
        self._stream_numbers = itertools.count()
        self._constant_numbers = itertools.count()

    @property
    def tensors(self) -> list[KerasTensor]:
        """The layer's inputs, followed by any initial states."""
        return flatten([self.args, *map(self.kwargs.get, ("query", "value", "key", "initial_state"))])

    @property
    def inputs(self) -> list[Value]:
        """The values of `tensors`, in float32 unless the call is exact."""
        return [cast(tensor.value, "int64" if self.is_exact else "float32") for tensor in self.tensors]

    @property
    def x(self) -> Value:
        """The only input."""
        if len(inputs := self.inputs) != 1:
            raise AdamasError(f"it takes one input, but has {len(inputs)}.")
        return inputs[0]

    def _constant(self, numbers: Any) -> Value:
        """Return numbers from the configuration as a value. An array becomes a hidden weight."""
        with np.errstate(over="ignore"):
            array = np.asarray(numbers, np.float32)
        if numbers is None or np.isnan(array).any():
            raise AdamasError(f"it needs numbers, but has {numbers!r:.60}.")
        if not array.ndim:
            return constant(float(array))
        name = f"constant_{next(self._constant_numbers)}"
        while not np.array_equal(self._weights.constants.setdefault(name, array), array):
            name += "_"  # Another call of the same op has other numbers.
        return self._declare(name, array.shape, "zeros", Role.HIDDEN)

    def penalize(self, outputs: Sequence[Value], prefix: str = "") -> None:
        """Apply any activity regularizer to these outputs. As in Keras, their padding counts too."""
        if regularizer := self.functions.get(f"{prefix}activity_regularizer"):
            is_mean = not (3, 0) <= self.version < (3, 14)  # Those versions sum it over the batch.
            for y in map(as_float, outputs):
                self.losses.append(penalty(regularizer, y) / (primitives.length(y, 0) if is_mean else 1))

    def _declare(
        self, name: str, shape: Sequence[int], initializer: InitializerLike, role: Role, *_: Any
    ) -> Value:
        if UNKNOWN in shape or min(shape, default=1) < 1:
            raise AdamasError(f"its {name} cannot have shape {describe(tuple(shape))}.")
        full_name = f"{self._weights.layer}/{name}"
        value = parameter(full_name, tuple(map(int, shape)))
        stem = re.sub("(recurrent|depthwise|pointwise)_kernel$", r"\1", name)  # As the settings call it.
        stem = re.sub(f"^({'|'.join(PROJECTIONS)})_", "", stem)
        regularizer = regularizer_graph(self.functions.get(f"{stem}_regularizer"), value.shape)
        constraint = constraint_graph(self.functions.get(f"{stem}_constraint"), value.shape)
        weight = WeightSpec(full_name, value, role, regularizer, constraint)
        if self._weights.weights.setdefault(name, weight) != weight:
            raise AdamasError(f"it is shared by inputs that need different shapes of its {name}.")
        return weight.value

    def _random_stream(self) -> int:
        return self._number + next(self._stream_numbers) * STREAM_STRIDE


class MaskHandling(Enum):
    """What a Keras layer does with the mask of its input."""

    IGNORES = auto()
    """`call.mask` starts as None, and the result has a mask only if the layer sets one there."""
    PASSES_ON = auto()
    """The layer does not see the mask, and its result has the same one."""
    USES = auto()
    """The layer sees the mask as `call.mask`, and its result has the same one."""


LayerFunction = Callable[[KerasCall], Value | list[Value]]
"""Builds the ops of one call of a layer."""


@dataclass(frozen=True)
class Converter:
    """Says how one of Keras's classes is imported."""

    convert: Callable[[LayerConfig], LayerFunction]
    """Reads a layer's configuration once, and returns the function that each call runs."""
    masks: MaskHandling = MaskHandling.IGNORES
    takes_all_steps: bool = False
    """Whether a TimeDistributed may give it all the steps at once. Otherwise it is called for each."""
    keywords: tuple[str, ...] = ()
    """The keywords that a call may have, besides `mask`, `initial_state` and `training=False`."""


def stepwise(
    convert: Callable[[LayerConfig], LayerFunction], masks: MaskHandling = MaskHandling.PASSES_ON
) -> Converter:
    """Return the converter of a layer that treats each time step alone, as a TimeDistributed needs."""
    return Converter(convert, masks, takes_all_steps=True)


def by_keywords(function: Callable[..., Any]) -> Callable[[LayerConfig], Callable[[Any], Any]]:
    """Return a `convert` that passes `function` the settings that its later parameters are named after."""
    _, *keys = inspect.signature(function).parameters
    return lambda config: partial(function, **config.take_present(*keys))


def as_function(layer: Layer) -> LayerFunction:
    """Return the function that builds one of Adamas's own layers."""
    return lambda call: layer.build(call.inputs if layer.takes_list else call.x, call)


def same_as(layer_class: Callable[..., Layer], *keys: str) -> Callable[[LayerConfig], LayerFunction]:
    """Return a `convert` that passes these settings on to one of Adamas's layers."""
    return lambda config: as_function(layer_class(**config.take_present(*keys)))
