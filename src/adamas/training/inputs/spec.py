"""The shapes, types and names under which a compiled step receives its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from adamas.devices.base import Array, type_name
from adamas.graph.value import ROWS, Shape, parameter

Each = TypeVar("Each")

SAMPLE_WEIGHTS = parameter("sample weights", (ROWS,))
LOSS_WEIGHTS = parameter("loss weights", (ROWS,))
"""Sample weights times class weights, which take their place for the loss."""


@dataclass(frozen=True)
class InputSpec:
    """All that a computation needs to know of its data."""

    inputs: tuple[tuple[Shape, str], ...]
    """For each input, the shape of one row of its array, and its type."""
    targets: tuple[tuple[Shape, str], ...] = ()
    """The same for each output."""
    has_sample_weights: bool = False
    has_class_weights: bool = False


def forms_of(arrays: Sequence[Array]) -> tuple[tuple[Shape, str], ...]:
    return tuple((array.shape[1:], type_name(array.dtype)) for array in arrays)


def named_inputs(arrays: Sequence[Each]) -> dict[str, Each]:
    return {input_name(number): array for number, array in enumerate(arrays)}


def input_name(number: int) -> str:
    return f"x {number}"


def target_name(number: int) -> str:
    return f"y {number}"
