"""A network is a value that describes a model: its graph, its weights and the layers that they came from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.graph.casts import types_read
from adamas.graph.dtypes import INTEGERS
from adamas.graph.interpreter import interpret
from adamas.graph.rows import mixes_rows
from adamas.graph.value import ROWS, Shape, Value, name_of, parameter
from adamas.graph.walk import dependents, substitute, topological

MOVES = frozenset({"reshape", "slice", "transpose", "concatenate"})


def computed_part(indices: Value) -> Value | None:
    """Return the last op behind these indices that does more than move the elements of inputs.

    If there is none, the host can check the indices before anything runs.
    """
    for value in reversed(topological([indices])):
        is_input = value.op == "parameter" and value.has_rows
        keeps_indices = value.op == "cast" and value.dtype in ("float32", "int32", "int64")
        if not (is_input or keeps_indices or value.op in MOVES):
            return value
    return None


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
    regularizer: Value | None = None
    """Its penalty, as a graph of `any_weight`. See `applied`."""
    constraint: Value | None = None
    """What it becomes after each update, in the same form."""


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
    losses: tuple[Value, ...] = ()
    """What the call adds to the loss. Each is one number, or has one for each row."""
    calls_add_loss: bool = False
    """Whether its `losses` are more than activity penalties."""

    def replaced(self, new: Mapping[Value, Value]) -> "LayerRecord":
        """Return a copy whose output, masks and losses are taken from a rewritten graph."""
        masks = tuple((axis, new[mask]) for axis, mask in self.masks)
        return replace(self, output=new[self.output], masks=masks, losses=tuple(new[v] for v in self.losses))


@dataclass(frozen=True)
class Network:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: tuple[WeightSpec, ...]
    layers: tuple[LayerRecord, ...]
    frozen: frozenset[str] = frozenset()
    """The names of the layers that training leaves alone."""
    name: str | None = None
    """What it is called as a layer of another network."""

    def __post_init__(self) -> None:
        self._refuse_mixed_rows()
        for embedding in self.embeddings:
            if (value := computed_part(embedding.inputs[1])) is not None:
                raise AdamasError(
                    f"An Embedding's indices come from the op {value.op}, but they must come from an Input, "
                    "perhaps sliced or reshaped, so that they can be checked before anything runs. Indices "
                    "that the network computes must be integers, so cast first, as with "
                    'ops.cast(x, "int32"), and compute with the result.'
                )

    def _refuse_mixed_rows(self) -> None:
        """Raise if an output depends on a reduction over the rows, which only an added loss may."""
        results = [v for port in self.outputs for v in (port.value, port.mask) if v is not None]
        order = topological(results)
        if mixed := dependents(order, filter(mixes_rows, order)):
            name = next(
                (f"The layer {layer.name!r}" for layer in self.layers if layer.output in mixed), "An op"
            )
            raise AdamasError(
                f"{name} would mix the rows of a batch in the model's outputs, as a sum or mean without an "
                "axis does. Reduce each row alone, as with axis=-1. Only a loss may mix rows."
            )

    @property
    def values(self) -> list[Value]:
        """The outputs, masks and added losses of all layers, from which every other value is reached."""
        masks = [port.mask for port in self.outputs if port.mask is not None]
        masks += [mask for layer in self.layers for _, mask in layer.masks]
        outputs = [*(layer.output for layer in self.layers), *(port.value for port in self.outputs)]
        return [*outputs, *masks, *self.added_losses]

    @property
    def added_losses(self) -> list[Value]:
        """What the layers' calls add to the loss. A frozen layer's count too."""
        return [loss for layer in self.layers for loss in layer.losses]

    @property
    def penalties(self) -> list[Value]:
        """The penalty of each weight that has a regularizer. As in Keras, a frozen weight has none."""
        return [applied(w.regularizer, w.value) for w in self.trained if w.regularizer is not None]

    @property
    def records_masks(self) -> bool:
        return any(layer.masks for layer in self.layers)

    @cached_property
    def embeddings(self) -> list[Value]:
        """The lookups whose indices the host checks. Integers that the network computes check themselves."""

        def checks_itself(indices: Value) -> bool:
            are_integers = indices.op == "cast" and indices.inputs[0].dtype in INTEGERS
            return are_integers and computed_part(indices) is not None

        values = topological(self.values)
        return [value for value in values if value.op == "embedding" and not checks_itself(value.inputs[1])]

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
    def truncated_inputs(self) -> frozenset[str]:
        """The names of the inputs that are cast to integers, for more than an embedding's indices."""
        tables = {lookup: parameter("entries", lookup.shape) for lookup in self.embeddings}
        types = types_read(substitute(self.values, tables))
        return frozenset(port.name for port in self.inputs if types[port.value].intersection(INTEGERS))

    @cached_property
    def batch_norms(self) -> list[Value]:
        return [value for value in topological(self.values) if value.op == "batch_norm"]

    @cached_property
    def sized(self) -> dict[tuple[Shape, ...], "Network"]:
        """If an input's length is unknown, a cache of this network rebuilt for the latest lengths."""
        return {}

    @cached_property
    def buckets(self) -> dict[tuple[int, str | None], Any]:
        """If an input's length is unknown, a cache of this network rebuilt for padded sequences."""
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


# A regularizer or a constraint is kept as a graph, so that files can hold a user's function too.


def any_weight(shape: Shape) -> Value:
    """Return the parameter that stands for the weight in a regularizer's or a constraint's graph."""
    return parameter("any weight", shape)


def applied(function: Value, weight: Value) -> Value:
    """Return the result of a regularizer's or a constraint's graph for this value of its weight."""
    return substitute([function], {any_weight(weight.shape): weight})[0]


def check_weight_function(role: str, function: Value, shape: Shape) -> Value:
    """Return a regularizer's or a constraint's graph, or raise if it reads more than its weight."""
    for value in topological([function]):
        is_other = value.op in ("parameter", "embedding") and value != any_weight(shape)
        if is_other or value.has_rows or "stream" in value.attrs:
            raise AdamasError(
                f"A {role} must depend on its weight alone, and not on other values or on random numbers. "
                "For a penalty that does, use scope.add_loss."
            )
    return function
