"""Converters for the layers that reshape."""

from adamas.formats.keras.calls import Converter, MaskHandling, same_as, stepwise
from adamas.nn.layers.reshaping import Flatten, Permute, RepeatVector, Reshape

CONVERTERS = {
    "Flatten": stepwise(same_as(Flatten), MaskHandling.IGNORES),
    "Reshape": stepwise(same_as(Reshape, "target_shape"), MaskHandling.IGNORES),
    "Permute": stepwise(same_as(Permute, "dims"), MaskHandling.IGNORES),
    "RepeatVector": Converter(same_as(RepeatVector, "n")),
}
