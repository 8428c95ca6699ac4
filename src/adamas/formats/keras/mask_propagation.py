"""Deciding which mask a layer's output has, by the rules of the version of Keras that wrote the file."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras.calls import KerasTensor, MaskHandling
from adamas.formats.keras.container import Version
from adamas.formats.keras.integer_ranges import IntegerRange
from adamas.formats.keras.layers import merging
from adamas.graph.value import Value, describe
from adamas.nn.masks import covers

_DROP_MASK_IN_KERAS_2 = ("Identity", "Normalization", "Rescaling")
_DROP_MASK_FROM_3_16 = ("Bidirectional", "GRU", "LSTM", "SimpleRNN", "TimeDistributed")


class MaskSource(Enum):
    """Where the mask of a layer's output comes from."""

    NONE = auto()
    LAYER = auto()
    """The mask that the layer leaves in `call.mask`."""
    INPUT = auto()
    """The first input's mask."""
    ARGUMENT = auto()
    """The call's `mask=` argument, or else the first input's mask."""


def mask_source(class_name: str, handling: MaskHandling, version: Version) -> MaskSource:
    if handling is MaskHandling.IGNORES:
        # Early Keras 3 looks for no mask on a list of inputs.
        is_early_merge = (3, 0) <= version < (3, 4) and class_name in merging.CONVERTERS
        return MaskSource.NONE if is_early_merge else MaskSource.LAYER
    if version[0] == 2 and class_name in _DROP_MASK_IN_KERAS_2:
        return MaskSource.NONE
    if version >= (3, 16) and class_name in _DROP_MASK_FROM_3_16:
        return MaskSource.NONE
    return MaskSource.INPUT if (3, 0) <= version < (3, 11) else MaskSource.ARGUMENT


def masked_tensor(value: Value, mask: Value | None, integers: IntegerRange | None) -> KerasTensor:
    """Return a tensor with this mask, or with none if the value is not a sequence of the mask's length."""
    return KerasTensor(value, mask if mask is not None and covers(mask, value.shape) else None, integers)


def with_mask_argument(tensors: list[KerasTensor], argument: Any) -> list[KerasTensor]:
    """Return the tensors with the masks from a call's `mask=` argument in place of their own."""
    if isinstance(argument, dict):
        argument = [argument[key] for key in sorted(argument)]
    masks = argument if isinstance(argument, list) else [argument]
    masked = list(tensors)
    for index, (tensor, mask) in enumerate(zip(tensors, masks, strict=False)):
        if mask is None:
            continue
        steps = mask.value
        if steps.ndim != 2 or not covers(steps, tensor.value.shape):
            raise AdamasError(
                f"a mask must be (rows, time), but is {describe(steps.shape)} for "
                f"{describe(tensor.value.shape)}."
            )
        masked[index] = replace(tensor, mask=steps if steps.dtype == "bool" else abs(steps) > 0)
    return masked
