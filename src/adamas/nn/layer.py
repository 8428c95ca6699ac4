"""What a layer is, and how a list of layers becomes a network."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np

from adamas.errors import AdamasError
from adamas.graph.value import Shape, Value, describe, whole_numbers
from adamas.nn.arguments import strict
from adamas.nn.initializers import Initializer, initializer
from adamas.nn.network import LayerRecord, Network, Port, Weight, input_value, weight_value


def _check_name(name: object) -> None:
    if name is not None and (not isinstance(name, str) or not name.isprintable() or not name or "/" in name):
        raise AdamasError(f'A name must be printable text without "/", but is {name!r}.')


@final
@strict
@dataclass(frozen=True, eq=False)
class Input:
    """The shape of one row. Data of any numeric type is converted to float32 as it is read."""

    shape: Sequence[int]
    dtype: Any = field(default=None, kw_only=True)
    name: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        _check_name(self.name)
        if (
            not isinstance(self.shape, Sequence)
            or not whole_numbers(self.shape)
            or min(self.shape, default=1) < 1
        ):
            raise AdamasError(
                f"An Input's shape is one row's, in positive whole numbers, such as (28, 28, 1) or (6,), "
                f"but is {self.shape!r}."
            )
        if self.dtype not in (None, "float32", "uint8", np.float32, np.uint8):
            raise AdamasError(f'An Input\'s dtype may be "float32" or "uint8", but is {self.dtype!r}.')


@dataclass(frozen=True, eq=False)
class Layer(ABC):
    name: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        _check_name(self.name)
        try:
            self.check()
        except AdamasError as error:
            raise AdamasError(f"{type(self).__name__}: {error}") from None

    def check(self) -> None:  # noqa: B027 - A layer need not have arguments.
        """Refuse bad arguments, at the line that gave them."""

    @abstractmethod
    def build(self, x: Value, scope: "Scope") -> Value: ...


class Scope:
    """What one use of a layer may ask for. A second use of the same layer gets the same weights."""

    def __init__(self, name: str, initializers: dict[Weight, Initializer]) -> None:
        self.name = name
        self.weights: dict[str, Weight] = {}
        self.stream = 0
        """Tells this use's random numbers from every other's."""
        self._initializers = initializers

    def weight(self, name: str, shape: Shape, start: str) -> Value:
        shape = tuple(map(int, shape))
        if name not in self.weights:
            self.weights[name] = Weight(f"{self.name}/{name}", weight_value(len(self._initializers), shape))
            self._initializers[self.weights[name]] = initializer(start)
        value = self.weights[name].value
        if value.shape != shape:
            raise AdamasError(
                f"Its {name} has shape {value.shape} from an earlier use, but this one needs {shape}."
            )
        return value


def stack(layers: Sequence[Input | Layer]) -> tuple[Network, list[Initializer]]:
    """The network that applies `layers` in turn, and how each of its weights starts."""
    if not isinstance(layers, Sequence) or not layers or not isinstance(first := layers[0], Input):
        raise AdamasError("A Sequential model takes a list of layers that starts with Input(shape).")
    rest = [layer for layer in layers[1:] if isinstance(layer, Layer)]
    for number, layer in enumerate(layers[1:], 1):
        if not isinstance(layer, Layer):
            raise AdamasError(f"Item {number} of the list is not one of Adamas's layers, but {layer!r}.")

    initializers: dict[Weight, Initializer] = {}
    scopes = {layer: Scope(name, initializers) for layer, name in _names(rest).items()}
    records = []
    x = source = input_value(0, tuple(map(int, first.shape)))
    for number, layer in enumerate(rest, 1):
        scope, kind = scopes[layer], type(layer).__name__
        scope.stream = number
        try:
            x = layer.build(x, scope)
        except AdamasError as error:
            raise AdamasError(
                f"Layer {number} ({kind} {scope.name!r}), given {describe(x.shape)}: {error}"
            ) from None
        records.append(LayerRecord(scope.name, kind, x, tuple(scope.weights.values())))
    return Network(
        (Port(first.name or "input", source),), (Port("output", x),), tuple(initializers), tuple(records)
    ), list(initializers.values())


def _names(layers: list[Layer]) -> dict[Layer, str]:
    """Each layer's own name, or else one like Keras's: dense, dense_1, max_pooling2d."""
    names = {layer: layer.name or "" for layer in layers}
    taken: set[str] = set()
    for name in filter(None, names.values()):
        if name in taken:
            raise AdamasError(f"Two layers are named {name!r}. Names must differ.")
        taken.add(name)
    counts: dict[str, int] = {}
    for layer in names:
        stem = re.sub("(?<=[a-z])(?=[A-Z])", "_", type(layer).__name__).lower()
        while not names[layer]:
            counts[stem] = counts.get(stem, -1) + 1
            name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            names[layer] = "" if name in taken else name
    return names
