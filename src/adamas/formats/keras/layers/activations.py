"""Converters for Keras's activations, both by name and as layers."""

from collections.abc import Callable, Mapping

from adamas.errors import AdamasError
from adamas.formats.keras import calls
from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, by_keywords, stepwise
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import composites, ops
from adamas.graph.value import Value

ActivationFunction = Callable[[Value], Value]


def relu(x: Value, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0) -> Value:
    """Keras's `relu`, with all its options."""
    capped = x if max_value is None else ops.minimum(x, max_value)
    if not negative_slope and not threshold:
        return ops.relu(capped)
    above = ops.maximum(capped, 0) if threshold < 0 and max_value is not None else capped
    return ops.where(x > threshold, above, negative_slope * (x - threshold if threshold else x))


def elu(x: Value, alpha: float = 1) -> Value:
    return ops.elu(x) if alpha == 1 else ops.where(x > 0, x, alpha * ops.elu(x))


def _log_softmax(x: Value) -> Value:
    logits = composites.shifted(x, -1)
    return logits - ops.log(ops.sum(ops.exp(logits), -1, keepdims=True))


_IN_ALL_VERSIONS: Mapping[str, ActivationFunction] = {
    **ops.ACTIVATIONS,
    "exponential": ops.exp,
    "log_softmax": _log_softmax,
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "relu6": lambda x: relu(x, 6),
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "softmax": ops.softmax,
    "softsign": lambda x: x / (1 + abs(x)),
}
BY_VERSION: Mapping[int, Mapping[str, ActivationFunction]] = {
    2: {**_IN_ALL_VERSIONS, "hard_sigmoid": lambda x: ops.clip(0.2 * x + 0.5, 0, 1)},
    3: {
        **_IN_ALL_VERSIONS,
        "celu": ops.elu,
        "hard_sigmoid": lambda x: relu(x + 3, 6) * (1 / 6),
        **dict.fromkeys(("hard_silu", "hard_swish"), lambda x: x * relu(x + 3, 6) * (1 / 6)),
        "hard_tanh": lambda x: ops.clip(x, -1, 1),
        "log_sigmoid": lambda x: -ops.softplus(-x),
        "squareplus": lambda x: 0.5 * (x + ops.sqrt(x * x + 4)),
        "tanh_shrink": lambda x: x - ops.tanh(x),
    },
}
"""The activations by name, for each major version of Keras."""


def _leaky_relu(x: Value, alpha: float = 0.3, negative_slope: float | None = None) -> Value:
    return ops.leaky_relu(x, alpha if negative_slope is None else negative_slope)  # Keras 2 calls it alpha.


def take_activation(config: LayerConfig) -> ActivationFunction:
    """Return the function for the setting `activation`, which is a name or a layer without weights."""
    setting = config.take("activation") or "linear"
    by_name = BY_VERSION[config.version[0]]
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
    axes = call.axes(axis)
    if len(axes) == 1:
        return ops.softmax(call.x, axes[0])
    powers = ops.exp(call.x - ops.stop_gradient(ops.max(call.x, axes, keepdims=True)))
    return powers / ops.sum(powers, axes, keepdims=True)


def _prelu(config: LayerConfig) -> LayerFunction:
    shared = config.take("shared_axes") or []

    def build(call: KerasCall) -> Value:
        x = call.x
        shape = [1 if axis in shared else length for axis, length in enumerate(x.shape[1:], 1)]
        return ops.where(x > 0, x, call.weight("alpha", shape) * x)

    if not all(axis > 0 for axis in shared):
        config.refuse("shared_axes", shared)
    return build


CONVERTERS = {
    **dict.fromkeys(_LAYERS, stepwise(_activation_layer)),
    "PReLU": Converter(_prelu, calls.MaskHandling.PASSES_ON),
    "Softmax": stepwise(by_keywords(_softmax), calls.MaskHandling.USES),
}
