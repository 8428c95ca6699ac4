"""Dense, embedding, scaling and normalizing layers."""

from collections.abc import Sequence

from adamas.errors import AdamasError
from adamas.formats.keras.activations import activation
from adamas.formats.keras.calls import Call, Kind, Masks, Step, built, like
from adamas.formats.keras.options import Options
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layers.core import Dense
from adamas.nn.layers.normalization import KERAS_MOMENTUM, BatchNormalization, LayerNormalization
from adamas.nn.layers.sequences import Embedding, Masking

_EPSILON = 1e-7  # Keras's own.


def unit_length(x: Value, axes: Sequence[int], least_square: float) -> Value:
    return x / ops.sqrt(ops.maximum(ops.sum(x * x, axes, keepdims=True), least_square))


def _dense(options: Options) -> Step:
    return built(Dense(activation=activation(options), **options.given("units", "use_bias")))


def _rescaling(options: Options) -> Step:
    scale, offset = options("scale"), options("offset", 0)

    def step(call: Call) -> Value:
        scaled = call.x * call.constant(scale)
        return scaled + call.constant(offset) if offset else scaled

    return step


def _normalization(options: Options) -> Step:
    axis, mean, variance, invert = (
        options("axis", -1),
        options("mean"),
        options("variance"),
        options("invert"),
    )

    def step(call: Call) -> Value:
        x, axes = call.x, sorted(call.axes([] if axis is None else axis))
        shape = [x.shape[a] for a in axes]
        if mean is None:
            statistics = [call.weight(name, shape, trainable=False) for name in ("mean", "variance")]
            call.weight("count", (), trainable=False)
        else:
            statistics = [call.constant(mean), call.constant(variance)]
        spread = [x.shape[a] if a in axes else 1 for a in range(min(axes, default=1), len(x.shape))]
        centre, square = (ops.reshape(each, spread if each.size > 1 else []) for each in statistics)
        deviation = ops.maximum(ops.sqrt(square), _EPSILON)
        return x * deviation + centre if invert else (x - centre) / deviation

    return step


def _batch_normalization(options: Options) -> Step:
    axis = options("axis", -1)
    if isinstance(axis, list) and len(axis) != 1:
        options.refuse("axis", axis)
        axis = -1
    layer = BatchNormalization(
        momentum=options("momentum", KERAS_MOMENTUM), **options.given("epsilon", "center", "scale")
    )

    def step(call: Call) -> Value:
        x, (own,) = call.x, call.axes(axis)
        last = len(x.shape) - 1
        if own == 1 and call.mask is not None:
            raise AdamasError("its axis is the time of a masked sequence.")
        swapped = [{own: last, last: own}.get(a, a) for a in range(last + 1)]
        return ops.transpose(layer.build(ops.transpose(x, swapped), call), swapped)

    return step


def _layer_normalization(options: Options) -> Step:
    axis, given = options("axis", -1), options.given("epsilon", "center", "scale")

    def step(call: Call) -> Value:
        axes = call.axes(axis)
        if axes != sorted(axes):  # Versions of Keras differ on the layout of the weights then.
            raise AdamasError(f"its axes {axis} are not in order.")
        return LayerNormalization(axes, **given).build(call.x, call)

    return step


def _unit_normalization(options: Options) -> Step:
    axis, least_square = options("axis", -1), 1e-12 if options.version[0] == 2 else 1e-24
    return lambda call: unit_length(call.x, call.axes(axis), least_square)


KINDS = {
    "BatchNormalization": Kind(_batch_normalization, Masks.SEEN, is_stepwise=True),
    "Dense": Kind(_dense, Masks.KEPT, is_stepwise=True),
    "Embedding": Kind(like(Embedding, "input_dim", "output_dim", "mask_zero")),
    "Identity": Kind(lambda _: lambda call: call.x, Masks.KEPT, is_stepwise=True),
    "LayerNormalization": Kind(_layer_normalization, Masks.KEPT, is_stepwise=True),
    "Masking": Kind(like(Masking, "mask_value")),
    "Normalization": Kind(_normalization, Masks.KEPT, is_stepwise=True),
    "Rescaling": Kind(_rescaling, Masks.KEPT, is_stepwise=True),
    "UnitNormalization": Kind(_unit_normalization, Masks.KEPT, is_stepwise=True),
}
