"""Keras's activations, by name and as layers."""

from collections.abc import Callable, Mapping

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Call, Kind, Masks, Step
from adamas.formats.keras.options import Options
from adamas.graph import composites, ops
from adamas.graph.value import Value

Function = Callable[[Value], Value]


def relu(x: Value, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0) -> Value:
    capped = x if max_value is None else ops.minimum(x, max_value)
    if not negative_slope and not threshold:
        return ops.relu(capped)
    above = ops.maximum(capped, 0) if threshold < 0 and max_value is not None else capped
    return ops.where(x > threshold, above, negative_slope * (x - threshold if threshold else x))


def elu(x: Value, alpha: float = 1) -> Value:
    return ops.elu(x) if alpha == 1 else ops.where(x > 0, x, alpha * ops.elu(x))


def log_softmax(x: Value, axis: int = -1) -> Value:
    logits = composites.shifted(x, axis)
    return logits - ops.log(ops.sum(ops.exp(logits), axis, keepdims=True))


_SHARED: Mapping[str, Function] = {
    **ops.ACTIVATIONS,
    "exponential": ops.exp,
    "log_softmax": log_softmax,
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "relu6": lambda x: relu(x, 6),
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "softmax": ops.softmax,
    "softsign": lambda x: x / (1 + abs(x)),
}
NAMED: Mapping[int, Mapping[str, Function]] = {
    2: {**_SHARED, "hard_sigmoid": lambda x: ops.clip(0.2 * x + 0.5, 0, 1)},
    3: {
        **_SHARED,
        "celu": ops.elu,
        "hard_sigmoid": lambda x: relu(x + 3, 6) * (1 / 6),
        **dict.fromkeys(("hard_silu", "hard_swish"), lambda x: x * relu(x + 3, 6) * (1 / 6)),
        "hard_tanh": lambda x: ops.clip(x, -1, 1),
        "log_sigmoid": lambda x: -ops.softplus(-x),
        "squareplus": lambda x: 0.5 * (x + ops.sqrt(x * x + 4)),
        "tanh_shrink": lambda x: x - ops.tanh(x),
    },
}
"""For each major version of Keras."""


def _relu_layer(options: Options) -> Function:
    given = options.given("max_value", "negative_slope", "threshold")
    return lambda x: relu(x, **given)


def _leaky_relu_layer(options: Options) -> Function:
    slope = options("negative_slope", options("alpha", 0.3))
    return lambda x: ops.leaky_relu(x, slope)


def _elu_layer(options: Options) -> Function:
    alpha = options("alpha", 1)
    return lambda x: elu(x, alpha)


def _thresholded_relu_layer(options: Options) -> Function:
    theta = options("theta", 1)
    return lambda x: relu(x, threshold=theta)


def activation(options: Options) -> Function:
    """The setting `activation`: a name, or a layer without weights."""
    given, named = options("activation") or "linear", NAMED[options.version[0]]
    if isinstance(given, str) and given in named:
        return named[given]
    if isinstance(given, dict) and isinstance(given.get("config"), dict):
        inner = options.within(given)
        if inner.kind in _LAYERS:
            function = _LAYERS[inner.kind](inner)
            inner.finish()
            return function
        given = inner.kind
    options.refuse("activation", f"{given.get('config')} of your own" if isinstance(given, dict) else given)
    return named["linear"]


_LAYERS: Mapping[str, Callable[[Options], Function]] = {
    "Activation": activation,
    "ELU": _elu_layer,
    "LeakyReLU": _leaky_relu_layer,
    "ReLU": _relu_layer,
    "ThresholdedReLU": _thresholded_relu_layer,
}


def _alone(options: Options) -> Step:
    function = _LAYERS[options.kind](options)
    return lambda call: function(call.x)


def _softmax(options: Options) -> Step:
    given = options("axis", -1)

    def step(call: Call) -> Value:
        if call.mask is not None:
            raise AdamasError('its input has a mask. Use Activation("softmax"), which passes it on.')
        axes = call.axes(given)
        if len(axes) == 1:
            return ops.softmax(call.x, axes[0])
        powers = ops.exp(call.x - ops.stop_gradient(ops.max(call.x, axes, keepdims=True)))
        return powers / ops.sum(powers, axes, keepdims=True)

    return step


def _prelu(options: Options) -> Step:
    shared = options("shared_axes") or []

    def step(call: Call) -> Value:
        x = call.x
        shape = [1 if axis in shared else length for axis, length in enumerate(x.shape[1:], 1)]
        return ops.where(x > 0, x, call.weight("alpha", shape) * x)

    if not all(axis > 0 for axis in shared):
        options.refuse("shared_axes", shared)
    return step


KINDS = {
    **dict.fromkeys(_LAYERS, Kind(_alone, Masks.KEPT, is_stepwise=True)),
    "PReLU": Kind(_prelu, Masks.KEPT),
    "Softmax": Kind(_softmax, Masks.SEEN, is_stepwise=True),
}
