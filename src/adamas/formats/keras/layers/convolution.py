"""Converters for convolutions and pools. Unlike Adamas's own, Keras's ignore masks."""

from collections.abc import Callable
from types import ModuleType

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, MaskHandling, as_function, same_as
from adamas.formats.keras.layer_config import LayerConfig
from adamas.formats.keras.layers.activations import take_activation
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layer import Layer
from adamas.nn.layers.spatial import convolution, pooling, separable, transposed

_SHARED_SETTINGS = ("kernel_size", "strides", "dilation_rate", "padding", "use_bias")
_POOLS = [f"{kind}Pooling{rank}D" for kind in ("Max", "Average") for rank in (1, 2, 3)]


def _convolutions(module: ModuleType, pattern: str, ranks: str, *settings: str) -> dict[str, Converter]:
    """Return the converters of the layers whose names are `pattern` with each of these ranks."""

    def convert(config: LayerConfig) -> LayerFunction:
        layer_class: Callable[..., Layer] = getattr(module, config.class_name)
        present = config.take_present(*_SHARED_SETTINGS, *settings)
        return as_function(layer_class(activation=take_activation(config), **present))

    return {pattern.format(rank): Converter(convert) for rank in ranks}


def _global_pool(config: LayerConfig) -> LayerFunction:
    layer = getattr(pooling, config.class_name)(**config.take_present("keepdims"))
    if config.take("data_format") != "channels_first":
        return as_function(layer)

    def build(call: KerasCall) -> Value:
        """Models of sequences use this format to pool over the features."""
        if call.mask is not None:
            raise AdamasError("its input has a mask, and its format is channels_first.")
        y: Value = layer.build(ops.moveaxis(call.x, 1, -1), call)
        return ops.moveaxis(y, -1, 1)

    return build


CONVERTERS = {
    **_convolutions(convolution, "Conv{}D", "123", "filters", "groups"),
    **_convolutions(transposed, "Conv{}DTranspose", "123", "filters", "output_padding"),
    **_convolutions(separable, "DepthwiseConv{}D", "12", "depth_multiplier"),
    **_convolutions(separable, "SeparableConv{}D", "12", "filters", "depth_multiplier"),
    **{
        name: Converter(same_as(getattr(pooling, name), "pool_size", "strides", "padding")) for name in _POOLS
    },
    **{f"Global{name}": Converter(_global_pool) for name in _POOLS},
    "GlobalAveragePooling1D": Converter(_global_pool, MaskHandling.USES),
}
