"""The converters of Keras's layers, with a file for each family. `operations` converts ops such as `x + y`.

To import another layer, add a `Converter` to the `CONVERTERS` of its family, made in one of three ways:

- `same_as(Layer, "setting", ...)`, if Adamas has the same layer.
- `by_keywords(function)`, where `function(call, setting=default, ...)` builds the ops of one `KerasCall`.
- A function of the `LayerConfig` that returns such a function, if settings must be checked beforehand.

Declare weights in Keras's order. A setting that the converter does not take is refused. Add the layer to
`tests/formats/keras/zoo.py`.
"""

from adamas.formats.keras.layers import (
    activations,
    applications,
    attention,
    convolution,
    core,
    images,
    merging,
    noise,
    recurrent,
    reshaping,
)
from adamas.formats.keras.layers.operations import TENSORFLOW_CONVERTERS

_FAMILIES = (
    activations,
    applications,
    attention,
    convolution,
    core,
    images,
    merging,
    noise,
    recurrent,
    reshaping,
)
CONVERTERS = TENSORFLOW_CONVERTERS | {
    name: c for family in _FAMILIES for name, c in family.CONVERTERS.items()
}
"""The converter of each layer, by its class's name."""
