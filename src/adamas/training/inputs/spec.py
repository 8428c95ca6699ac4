"""The shapes, types and names under which a compiled step receives its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from adamas.devices.base import Array, type_name
from adamas.graph.value import ROWS, Shape, Value, parameter

Item = TypeVar("Item")
Fields = tuple[tuple[str, Shape], ...]
"""The keys of a dictionary of targets, with the shape of a row of each. One array holds them side by side."""

SAMPLE_WEIGHTS = parameter("sample weights", (ROWS,))
LOSS_WEIGHTS = parameter("loss weights", (ROWS,))
"""Sample weights times class weights. With class weights, the loss reads these and the metrics do not."""


@dataclass(frozen=True)
class InputSpec:
    """Everything about the data that a compiled step depends on."""

    inputs: tuple[tuple[Shape, str], ...]
    """For each input, the shape of one row of its array, and the array's type."""
    targets: tuple[tuple[Shape, str], ...] = ()
    """For each output that has targets, the shape of one row of them, and their type."""
    has_sample_weights: bool = False
    has_class_weights: bool = False
    has_weights_per_output: bool = False
    """Whether the sample weights have a column for each output. Class weights for several always have."""
    fields: tuple[tuple[int, Fields], ...] = ()
    """The place in `targets` of each array that holds a dictionary, with its fields."""


def unpacked(y: Value, fields: Fields) -> dict[str, Value]:
    entries, start = {}, 0
    for key, shape in fields:
        entries[key] = y[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
    return entries


def row_types(arrays: Sequence[Array]) -> tuple[tuple[Shape, str], ...]:
    """Return the shape of one row, and the name of the type, of each array."""
    return tuple((array.shape[1:], type_name(array.dtype)) for array in arrays)


def input_name(number: int) -> str:
    return f"x {number}"


def target_name(number: int) -> str:
    return f"y {number}"


def named_inputs(arrays: Sequence[Item]) -> dict[str, Item]:
    return {input_name(number): array for number, array in enumerate(arrays)}


def named_targets(arrays: Sequence[Item]) -> dict[str, Item]:
    return {target_name(number): array for number, array in enumerate(arrays)}
