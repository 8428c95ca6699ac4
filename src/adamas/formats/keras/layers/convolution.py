"""Converters for convolutions and pools. Unlike Adamas's own, Keras's ignore masks."""

from collections.abc import Callable
from types import ModuleType

from adamas.formats.keras.calls import Converter, LayerFunction, MaskHandling, as_function, same_as
from adamas.formats.keras.layer_config import LayerConfig
from adamas.formats.keras.layers.activations import take_activation
from adamas.nn.layer import Layer
from adamas.nn.layers import convolution, pooling, separable, transposed

_SHARED_SETTINGS = ("kernel_size", "strides", "dilation_rate", "padding", "use_bias")
_POOLS = [f"{kind}Pooling{rank}D" for kind in ("Max", "Average") for rank in (1, 2, 3)]


def _convolutions(module: ModuleType, pattern: str, ranks: str, *settings: str) -> dict[str, Converter]:
    """Return the converters of the layers whose names are `pattern` with each of these ranks."""

    def convert(config: LayerConfig) -> LayerFunction:
        layer_class: Callable[..., Layer] = getattr(module, config.class_name)
        present = config.take_present(*_SHARED_SETTINGS, *settings)
        return as_function(layer_class(activation=take_activation(config), **present))

    return {pattern.format(rank): Converter(convert) for rank in ranks}


def _pool(name: str, *settings: str, masks: MaskHandling = MaskHandling.IGNORES) -> Converter:
    return Converter(same_as(getattr(pooling, name), *settings), masks)


CONVERTERS = {
    **_convolutions(convolution, "Conv{}D", "123", "filters", "groups"),
    **_convolutions(transposed, "Conv{}DTranspose", "123", "filters", "output_padding"),
    **_convolutions(separable, "DepthwiseConv{}D", "12", "depth_multiplier"),
    **_convolutions(separable, "SeparableConv{}D", "12", "filters", "depth_multiplier"),
    **{name: _pool(name, "pool_size", "strides", "padding") for name in _POOLS},
    **{f"Global{name}": _pool(f"Global{name}", "keepdims") for name in _POOLS},
    "GlobalAveragePooling1D": _pool("GlobalAveragePooling1D", "keepdims", masks=MaskHandling.USES),
}
