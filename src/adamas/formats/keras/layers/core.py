"""Converters for dense, embedding, scaling and normalization layers."""

from adamas.errors import AdamasError
from adamas.formats.keras.calls import (
    Converter,
    KerasCall,
    LayerFunction,
    MaskHandling,
    as_function,
    same_as,
    stepwise,
)
from adamas.formats.keras.layer_config import LayerConfig
from adamas.formats.keras.layers.activations import take_activation
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layers import normalization, scaling
from adamas.nn.layers.core import Dense, EinsumDense, Identity
from adamas.nn.layers.sequences import Embedding, Masking
from adamas.nn.network import computed_part


class _Normalization(scaling.Normalization):
    """Keras divides by at least 1e-7, even where a feature was constant, and centres in float32."""

    def _deviation(self, variance: Value) -> Value:
        return ops.maximum(ops.sqrt(variance), 1e-7)

    def _is_far_from_zero(self, known: object) -> bool:
        return False


class _UnitNormalizationOfKeras2(normalization.UnitNormalization):
    _min_square = 1e-12


def _dense(config: LayerConfig) -> LayerFunction:
    return as_function(Dense(activation=take_activation(config), **config.take_present("units", "use_bias")))


def _einsum_dense(config: LayerConfig) -> LayerFunction:
    settings = config.take_present("equation", "output_shape", "bias_axes")
    return as_function(EinsumDense(activation=take_activation(config), **settings))


def _embedding(config: LayerConfig) -> LayerFunction:
    layer = Embedding(**config.take_present("input_dim", "output_dim", "mask_zero"))

    def build(call: KerasCall) -> Value:
        is_from_input = computed_part(call.x) is None
        return layer.build(call.x if is_from_input else ops.cast(call.tensors[0].value, "int64"), call)

    return build


def _batch_normalization(config: LayerConfig) -> LayerFunction:
    axis = config.take("axis", -1)
    if isinstance(axis, list) and len(axis) != 1:
        config.refuse("axis", axis)
        axis = -1
    axis = axis[0] if isinstance(axis, list) else axis
    momentum = config.take("momentum", normalization.KERAS_MOMENTUM)
    settings = config.take_present("epsilon", "center", "scale")
    return as_function(normalization.BatchNormalization(axis, momentum, **settings))


def _layer_normalization(config: LayerConfig) -> LayerFunction:
    layer = normalization.LayerNormalization(**config.take_present("axis", "epsilon", "center", "scale"))

    def build(call: KerasCall) -> Value:
        axes = call._axes(call.x, layer.axis, "normalize")
        if axes != sorted(axes):  # Versions of Keras differ on the layout of the weights then.
            raise AdamasError(f"its axes {layer.axis} are not in order.")
        return layer.build(call.x, call)

    return build


def _rms_normalization(config: LayerConfig) -> LayerFunction:
    layer = normalization.RMSNormalization(**config.take_present("axis", "epsilon"))

    def build(call: KerasCall) -> Value:
        axes = call._axes(call.x, layer.axis, "normalize")
        if axes != list(range(call.x.ndim - len(axes), call.x.ndim)):
            raise AdamasError(f"its axes {layer.axis} are not the last ones, along which Keras scales.")
        return layer.build(call.x, call)

    return build


def _group_normalization(config: LayerConfig) -> LayerFunction:
    settings = config.take_present("groups", "axis", "epsilon", "center", "scale")
    layer = normalization.GroupNormalization(**settings)

    def build(call: KerasCall) -> Value:
        if call.mask is not None and call.version[0] == 2:
            raise AdamasError("its input has a mask, which Keras 2 lines up with other axes than time.")
        call.mask = None  # In Keras 3, padding counts in the statistics.
        return layer.build(call.x, call)

    return build


def _unit_normalization(config: LayerConfig) -> LayerFunction:
    layer_class = _UnitNormalizationOfKeras2 if config.version[0] == 2 else normalization.UnitNormalization
    return same_as(layer_class, "axis")(config)


CONVERTERS = {
    "BatchNormalization": stepwise(_batch_normalization, MaskHandling.USES),
    "Dense": stepwise(_dense),
    "EinsumDense": Converter(_einsum_dense),
    "Embedding": Converter(_embedding),
    "GroupNormalization": stepwise(_group_normalization, MaskHandling.USES),
    "Identity": stepwise(same_as(Identity)),
    "LayerNormalization": stepwise(_layer_normalization),
    "Masking": Converter(same_as(Masking, "mask_value")),
    "Normalization": stepwise(same_as(_Normalization, "axis", "mean", "variance", "invert")),
    "Rescaling": stepwise(same_as(scaling.Rescaling, "scale", "offset")),
    "RMSNormalization": stepwise(_rms_normalization, MaskHandling.IGNORES),
    "UnitNormalization": stepwise(_unit_normalization),
}
