"""Building a workload's network in Keras or in Adamas, whose layers have the same names and arguments."""

from typing import Any

from adamas.bench import layers as spec
from adamas.bench.workloads import PIXEL_SCALE, Array, Workload


def outputs_of(workload: Workload, x: Any, library: Any) -> Any:
    """Apply the workload's layers to `x`. `library` is `adamas` or `keras.layers`."""
    if workload.takes_images:
        x = library.Rescaling(PIXEL_SCALE)(x)
    for layer in workload.layers:
        x = _apply(layer, x, library)
    return x


def _apply(layer: spec.Layer, x: Any, library: Any) -> Any:
    match layer:
        case spec.Conv(filters, padding, size, stride):
            return library.Conv2D(filters, size, stride, padding, activation="relu")(x)
        case spec.NormalizedConv(filters, size, stride, relu):
            x = library.Conv2D(filters, size, stride, "same", use_bias=False)(x)
            x = library.BatchNormalization(momentum=spec.NORM_MOMENTUM, epsilon=spec.NORM_EPSILON)(x)
            return library.ReLU()(x) if relu else x
        case spec.Residual():
            first, second, shortcut = layer.parts
            change = _apply(second, _apply(first, x, library), library)
            return library.ReLU()(library.Add()([change, _apply(shortcut, x, library) if shortcut else x]))
        case spec.MaxPool():
            return library.MaxPooling2D(spec.POOL_SIZE)(x)
        case spec.GlobalAverage():
            return library.GlobalAveragePooling2D()(x)
        case spec.Dropout(rate):
            return library.Dropout(rate)(x)
        case spec.Flatten():
            return library.Flatten()(x)
        case spec.Dense(units, activation):
            return library.Dense(units, activation=activation)(x)
        case spec.Embedding(tokens, width):
            return library.Embedding(tokens, width)(x)
        case spec.LSTM(units, directions):
            lstm = library.LSTM(units)
            return lstm(x) if directions == 1 else library.Bidirectional(lstm)(x)


def set_initial_weights(workload: Workload, model: Any) -> None:
    """Set the kernels and tables. Biases and batch normalization's weights already start as they should."""
    drawn = (weight for weight in workload.initial_weights() if weight.ndim > 1)
    weights: list[Array] = model.get_weights()
    model.set_weights([next(drawn) if weight.ndim > 1 else weight for weight in weights])
