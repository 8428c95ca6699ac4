"""Which mask a layer's result has. Versions of Keras differ, and a file is read as its own version ran it."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras import merging
from adamas.formats.keras.calls import Flow, Masks
from adamas.formats.keras.containers import Version
from adamas.formats.keras.integers import Integers
from adamas.graph.value import Value, describe
from adamas.nn.layer import _covers

_DROP_IT_IN_KERAS_2 = ("Identity", "Normalization", "Rescaling")
_DROP_IT_FROM_3_16 = ("Bidirectional", "GRU", "LSTM", "SimpleRNN", "TimeDistributed")


class Passed(Enum):
    NONE = auto()
    MADE = auto()
    """The one that the layer leaves in `call.mask`."""
    INPUTS = auto()
    NAMED = auto()
    """The one that the call names, or else its input's."""


def passed_by(kind: str, masks: Masks, version: Version) -> Passed:
    if masks is Masks.OWN:  # Early Keras 3 looks for no mask on a list of inputs.
        return Passed.NONE if (3, 0) <= version < (3, 4) and kind in merging.KINDS else Passed.MADE
    if kind in (_DROP_IT_IN_KERAS_2 if version[0] == 2 else _DROP_IT_FROM_3_16 if version >= (3, 16) else ()):
        return Passed.NONE
    return Passed.INPUTS if (3, 0) <= version < (3, 11) else Passed.NAMED


def flow(value: Value, mask: Value | None, integers: Integers | None) -> Flow:
    return Flow(value, mask if mask is not None and _covers(mask, value.shape) else None, integers)


def with_named(flows: list[Flow], given: Any) -> list[Flow]:
    """A mask that a call names takes the place of its input's own."""
    if isinstance(given, dict):
        given = [given[key] for key in sorted(given)]
    masked = list(flows)
    for place, mask in enumerate((given if isinstance(given, list) else [given])[: len(flows)]):
        if mask is not None:
            value, steps = flows[place].value, mask.value
            if len(steps.shape) != 2 or not _covers(steps, value.shape):
                raise AdamasError(
                    f"a mask must be (rows, time), but is {describe(steps.shape)} for "
                    f"{describe(value.shape)}."
                )
            masked[place] = replace(flows[place], mask=steps if steps.dtype == "bool" else abs(steps) > 0)
    return masked
