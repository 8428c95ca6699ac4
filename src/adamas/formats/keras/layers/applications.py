"""Converters for the layers that `keras.applications` defines for ConvNeXt and InceptionResNetV2."""

from adamas.formats.keras.calls import Converter, KerasCall, by_keywords
from adamas.graph.value import Value
from adamas.nn.layers.noise import Dropout


def _layer_scale(call: KerasCall, projection_dim: int, init_values: object = None) -> Value:
    return call.x * call.weight("gamma", (projection_dim,))


def _stochastic_depth(call: KerasCall, drop_path_rate: float) -> Value:
    """Drop whole rows in training."""
    return Dropout(drop_path_rate, (None, *(1,) * (call.x.ndim - 1))).build(call.x, call)


def _scaled_sum(call: KerasCall, scale: float) -> Value:
    shortcut, residual = call.inputs
    return shortcut + residual * call._constant(scale)


CONVERTERS = {
    "CustomScaleLayer": Converter(by_keywords(_scaled_sum)),
    "LayerScale": Converter(by_keywords(_layer_scale)),
    "StochasticDepth": Converter(by_keywords(_stochastic_depth)),
}
