"""Converters for dense, embedding, scaling and normalization layers."""

from collections.abc import Sequence
from typing import Any

from adamas.errors import AdamasError
from adamas.formats.keras import calls
from adamas.formats.keras.calls import KerasCall, LayerFunction, by_keywords, same_as, stepwise
from adamas.formats.keras.layer_config import LayerConfig
from adamas.formats.keras.layers.activations import take_activation
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layers.core import Dense
from adamas.nn.layers.normalization import KERAS_MOMENTUM, BatchNormalization, LayerNormalization
from adamas.nn.layers.sequences import Embedding, Masking

_EPSILON = 1e-7  # Keras's own.


def unit_length(x: Value, axes: Sequence[int], min_square: float) -> Value:
    """Divide `x` by its norm over these axes, with the squared norm kept at `min_square` or more."""
    return x / ops.sqrt(ops.maximum(ops.sum(x * x, axes, keepdims=True), min_square))


def _dense(config: LayerConfig) -> LayerFunction:
    return calls.as_function(
        Dense(activation=take_activation(config), **config.take_present("units", "use_bias"))
    )


def _rescaling(call: KerasCall, scale: Any = None, offset: Any = 0) -> Value:
    scaled = call.x * call.constant(scale)
    return scaled + call.constant(offset) if offset else scaled


def _normalization(
    call: KerasCall, axis: Any = -1, mean: Any = None, variance: Any = None, invert: bool = False
) -> Value:
    x = call.x
    axes = sorted(call.axes([] if axis is None else axis))
    if mean is None:
        shape = [x.shape[a] for a in axes]
        statistics = [call.weight(name, shape, trainable=False) for name in ("mean", "variance")]
        call.weight("count", (), trainable=False)
    else:
        statistics = [call.constant(mean), call.constant(variance)]
    shape = [x.shape[a] if a in axes else 1 for a in range(min(axes, default=1), x.ndim)]
    centre, square = (ops.reshape(value, shape if value.size > 1 else []) for value in statistics)
    deviation = ops.maximum(ops.sqrt(square), _EPSILON)
    return x * deviation + centre if invert else (x - centre) / deviation


def _batch_normalization(config: LayerConfig) -> LayerFunction:
    axis = config.take("axis", -1)
    if isinstance(axis, list) and len(axis) != 1:
        config.refuse("axis", axis)
        axis = -1
    layer = BatchNormalization(
        momentum=config.take("momentum", KERAS_MOMENTUM), **config.take_present("epsilon", "center", "scale")
    )

    def build(call: KerasCall) -> Value:
        x = call.x
        (channels,) = call.axes(axis)
        last = x.ndim - 1
        if channels == 1 and call.mask is not None:
            raise AdamasError("its axis is the time of a masked sequence.")
        swapped = [{channels: last, last: channels}.get(a, a) for a in range(last + 1)]
        return ops.transpose(layer.build(ops.transpose(x, swapped), call), swapped)

    return build


def _layer_normalization(config: LayerConfig) -> LayerFunction:
    axis = config.take("axis", -1)
    settings = config.take_present("epsilon", "center", "scale")

    def build(call: KerasCall) -> Value:
        axes = call.axes(axis)
        if axes != sorted(axes):  # Versions of Keras differ on the layout of the weights then.
            raise AdamasError(f"its axes {axis} are not in order.")
        return LayerNormalization(axes, **settings).build(call.x, call)

    return build


def _unit_normalization(call: KerasCall, axis: Any = -1) -> Value:
    return unit_length(call.x, call.axes(axis), 1e-12 if call.version[0] == 2 else 1e-24)


CONVERTERS = {
    "BatchNormalization": stepwise(_batch_normalization, calls.MaskHandling.USES),
    "Dense": stepwise(_dense),
    "Embedding": calls.Converter(same_as(Embedding, "input_dim", "output_dim", "mask_zero")),
    "Identity": stepwise(lambda config: lambda call: call.x),
    "LayerNormalization": stepwise(_layer_normalization),
    "Masking": calls.Converter(same_as(Masking, "mask_value")),
    "Normalization": stepwise(by_keywords(_normalization)),
    "Rescaling": stepwise(by_keywords(_rescaling)),
    "UnitNormalization": stepwise(by_keywords(_unit_normalization)),
}
