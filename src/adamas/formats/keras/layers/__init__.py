"""The converters of Keras's layers, with a file for each family. `operations` converts ops such as `x + y`.

To import another layer, add a `Converter` to the `CONVERTERS` of its family. If Adamas has the same layer,
`same_as(Layer, "setting", ...)` is enough. Otherwise write a function that takes its settings from the
`LayerConfig`, and returns a function that builds the ops of one `KerasCall`, declaring weights in Keras's
order. A setting that the converter does not take is refused. Add the layer to `tests/formats/keras/zoo.py`.
"""

from collections.abc import Mapping

from adamas.formats.keras.calls import Converter
from adamas.formats.keras.layers import (
    activations,
    convolution,
    core,
    merging,
    noise,
    operations,
    recurrent,
    reshaping,
)

CONVERTERS: Mapping[str, Converter] = {
    **activations.CONVERTERS,
    **convolution.CONVERTERS,
    **core.CONVERTERS,
    **merging.CONVERTERS,
    **noise.CONVERTERS,
    **recurrent.CONVERTERS,
    **reshaping.CONVERTERS,
    **operations.TENSORFLOW_CONVERTERS,
}
"""The converter of each layer, by its class's name."""
