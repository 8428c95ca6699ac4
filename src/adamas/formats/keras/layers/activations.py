"""Converters for Keras's activations, both by name and as layers."""

from collections.abc import Callable, Mapping

from adamas.errors import AdamasError
from adamas.formats.keras.calls import (
    KerasCall,
    LayerFunction,
    MaskHandling,
    by_keywords,
    same_as,
    stepwise,
)
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.activations import BY_NAME, elu, relu
from adamas.nn.layers.activations import PReLU, Softmax

ActivationFunction = Callable[[Value], Value]

_NAMES_IN_KERAS_2 = (
    *ops.ACTIVATIONS,
    *("exponential", "log_softmax", "mish", "relu6", "selu", "softmax", "softsign"),
)
_IN_KERAS_2: Mapping[str, ActivationFunction] = {
    **{name: BY_NAME[name] for name in _NAMES_IN_KERAS_2},
    "hard_sigmoid": lambda x: ops.clip(0.2 * x + 0.5, 0, 1),
}
"""In a file of Keras 2, any other name is a user's own function."""


def _leaky_relu(x: Value, alpha: float = 0.3, negative_slope: float | None = None) -> Value:
    return ops.leaky_relu(x, alpha if negative_slope is None else negative_slope)  # Keras 2 calls it alpha.


def take_activation(config: LayerConfig) -> ActivationFunction:
    """Return the function for the setting `activation`, which is a name or a layer without weights."""
    setting = config.take("activation") or "linear"
    by_name = _IN_KERAS_2 if config.version[0] == 2 else BY_NAME
    if isinstance(setting, str) and setting in by_name:
        return by_name[setting]
    if isinstance(setting, dict) and isinstance(setting.get("config"), dict):
        inner = config.of_inner_layer(setting)
        if inner.class_name in _LAYERS:
            function = _LAYERS[inner.class_name](inner)
            inner.check_unread()
            return function
        setting = inner.class_name
    config.refuse(
        "activation", f"{setting.get('config')} of your own" if isinstance(setting, dict) else setting
    )
    return by_name["linear"]


_LAYERS: Mapping[str, Callable[[LayerConfig], ActivationFunction]] = {
    "Activation": take_activation,
    "ELU": by_keywords(elu),
    "LeakyReLU": by_keywords(_leaky_relu),
    "ReLU": by_keywords(relu),
    "ThresholdedReLU": by_keywords(lambda x, theta=1: relu(x, threshold=theta)),
}


def _activation_layer(config: LayerConfig) -> LayerFunction:
    function = _LAYERS[config.class_name](config)
    return lambda call: function(call.x)


def _softmax(call: KerasCall, axis: int | list[int] = -1) -> Value:
    if call.mask is not None:
        raise AdamasError('its input has a mask. Use Activation("softmax"), which passes it on.')
    return Softmax(axis).build(call.x, call)


CONVERTERS = {
    **dict.fromkeys(_LAYERS, stepwise(_activation_layer)),
    "PReLU": stepwise(same_as(PReLU, "shared_axes")),
    "Softmax": stepwise(by_keywords(_softmax), MaskHandling.USES),
}
