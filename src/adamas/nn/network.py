"""A network is a value that describes a model: its graph, its weights and the layers that they came from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, Shape, Value, name_of, parameter
from adamas.graph.walk import topological

_MOVES = frozenset({"reshape", "slice", "transpose", "concatenate"})


class Role(StrEnum):
    """How training treats a weight."""

    TRAINED = "trained"
    SPARSE = "sparse"
    """A table of which a step updates only the rows that it read."""
    FIXED = "fixed"
    """No optimizer touches it. Running statistics are such weights."""
    HIDDEN = "hidden"
    """Fixed, and left out of `get_weights`, since Keras has no such weight."""


@dataclass(frozen=True)
class WeightSpec:
    """A weight as the graph knows it. A model has a `Weight`, with the numbers, for each."""

    name: str
    value: Value
    role: Role = Role.TRAINED


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    value: Value
    mask: Value | None = None
    """For an output that is a sequence, (rows, time) booleans that are false at its padding."""


@dataclass(frozen=True)
class LayerRecord:
    """One call of a layer, for summaries, freezing and cutting a network."""

    name: str
    kind: str
    output: Value
    weights: tuple[WeightSpec, ...]
    within: str | None = None
    """The name of the layer whose `build` made this call."""
    masks: tuple[tuple[int, Value], ...] = ()
    """For each padded axis of the output, its mask. Imported models and files before version 4 have none."""

    def replaced(self, new: Mapping[Value, Value]) -> "LayerRecord":
        """Return a copy whose output and masks are taken from a rewritten graph."""
        masks = tuple((axis, new[mask]) for axis, mask in self.masks)
        return replace(self, output=new[self.output], masks=masks)


@dataclass(frozen=True)
class Network:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: tuple[WeightSpec, ...]
    layers: tuple[LayerRecord, ...]
    frozen: frozenset[str] = frozenset()
    """The names of the layers that training leaves alone."""

    def __post_init__(self) -> None:
        sources = {port.value for port in self.inputs}
        for value in reversed(topological(embedding.inputs[1] for embedding in self.embeddings)):
            if value.op not in _MOVES and value not in sources:
                raise AdamasError(
                    f"An Embedding's indices come from the op {value.op}, but they must come from an Input, "
                    "perhaps sliced or reshaped, so that they can be checked before anything runs."
                )

    @property
    def values(self) -> list[Value]:
        """The outputs and masks of all layers, from which every other value is reached."""
        masks = [port.mask for port in self.outputs if port.mask is not None]
        masks += [mask for layer in self.layers for _, mask in layer.masks]
        return [*(layer.output for layer in self.layers), *(port.value for port in self.outputs), *masks]

    @property
    def records_masks(self) -> bool:
        return any(layer.masks for layer in self.layers)

    @cached_property
    def embeddings(self) -> list[Value]:
        return [value for value in topological(self.values) if value.op == "embedding"]

    @cached_property
    def index_limits(self) -> list[NDArray[np.float32]]:
        """For each element of each input's row, the length of the shortest table that it indexes, or 0."""
        # If each element holds its own position, then the computed indices say which elements they came from.
        ends = np.cumsum([port.value.size for port in self.inputs])
        positions = {
            name_of(port.value): np.arange(end - port.value.size, end).reshape(1, *port.value.shape[1:])
            for port, end in zip(self.inputs, ends, strict=True)
        }
        limits = np.full(ends[-1], np.inf, np.float32)
        for table, indices in (embedding.inputs for embedding in self.embeddings):
            used = interpret([indices], positions)[0].astype(np.intp)
            limits[used] = np.minimum(limits[used], table.shape[0])
        return np.split(np.nan_to_num(limits, posinf=0), ends[:-1])

    @cached_property
    def batch_norms(self) -> list[Value]:
        return [value for value in topological(self.values) if value.op == "batch_norm"]

    @cached_property
    def sized(self) -> dict[tuple[Shape, ...], "Network"]:
        """If an input's length is unknown, a cache of this network rebuilt for the latest lengths."""
        return {}

    @cached_property
    def largest_row(self) -> int:
        """The most elements in a row of an input or of a layer's output."""
        return max(value.size for value in (*(port.value for port in self.inputs), *self.values))

    @property
    def layer_names(self) -> list[str]:
        """Each layer's name once, though it may have been called several times."""
        return list(dict.fromkeys(layer.name for layer in self.layers))

    @property
    def visible(self) -> tuple[WeightSpec, ...]:
        """The weights that users see."""
        return tuple(weight for weight in self.weights if weight.role is not Role.HIDDEN)

    def with_parts(self, names: Iterable[str]) -> frozenset[str]:
        """Return these layers' names, and those of all the layers that they call, however deep."""
        parts = defaultdict(list)
        for layer in self.layers:
            parts[layer.within].append(layer.name)
        found = list(names)
        for name in found:
            found += parts.pop(name, ())
        return frozenset(found)

    @property
    def frozen_weights(self) -> frozenset[WeightSpec]:
        return frozenset(w for layer in self.layers if layer.name in self.frozen for w in layer.weights)

    @property
    def trained(self) -> tuple[WeightSpec, ...]:
        """The weights that an optimizer updates."""
        frozen = self.frozen_weights
        return tuple(w for w in self.weights if w.role in (Role.TRAINED, Role.SPARSE) and w not in frozen)

    @property
    def parameter_count(self) -> int:
        return sum(weight.value.size for weight in self.visible)


# A graph numbers its parameters, so that no name that a user chooses can collide with one.


def input_value(number: int, shape: Shape) -> Value:
    return parameter(f"input {number}", (ROWS, *shape))


def weight_value(number: int, shape: Shape) -> Value:
    return parameter(f"weight {number}", shape)
