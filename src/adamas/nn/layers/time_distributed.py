"""`TimeDistributed`, which applies a layer or a model to each step of a sequence."""

from __future__ import annotations

from typing import Any

from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import UNKNOWN, Value
from adamas.graph.walk import topological
from adamas.nn import masks
from adamas.nn.layer import Layer, is_layer, layer_class
from adamas.nn.layers import activations, core, noise, normalization, reshaping, scaling
from adamas.nn.scope import Scope

MAX_UNROLLED_STEPS = 256

_TAKE_ALL_STEPS = frozenset({
    *(core.Dense, core.Identity, scaling.Rescaling, scaling.Normalization),
    *(reshaping.Flatten, reshaping.Reshape, reshaping.Permute),
    *(activations.Activation, activations.ReLU, activations.LeakyReLU, activations.ELU),
    *(activations.PReLU, activations.Softmax),
    *(noise.Dropout, noise.AlphaDropout, noise.GaussianDropout, noise.GaussianNoise),
    *(noise.SpatialDropout1D, noise.SpatialDropout2D, noise.SpatialDropout3D),
    *(normalization.BatchNormalization, normalization.LayerNormalization, normalization.GroupNormalization),
    *(normalization.RMSNormalization, normalization.UnitNormalization),
})  # fmt: skip
"""The layers whose `build` leaves the first `scope._time_axes` axes after the rows alone."""


@layer_class
class TimeDistributed(Layer):
    """Applies one layer, with one set of weights, to each step of a sequence. It passes a mask on.

    `Dense`, activations, dropouts, normalizations and reshapes take all the steps at once, and any length.
    Any other layer, or a model, is called once for each step, so the length must be known and at most 256.

    Args:
        layer: A layer or a model, with one input and one output.

    Shapes:
        (rows, time, *step) -> (rows, time, *the layer's output for a step)

    Example:
        >>> ad.TimeDistributed(ad.Conv2D(8, 3))(ad.Input((5, 16, 16, 3))).shape[1:]
        (5, 14, 14, 8)
    """

    _keeps_types = True

    layer: Any

    def _check_arguments(self) -> None:
        if not is_layer(self.layer):
            raise AdamasError(f"layer must be a layer or a model, but is {self.layer!r}.")

    def build(self, x: Value, scope: Scope) -> Value:
        if x.ndim - scope._time_axes < 3:
            raise AdamasError("Its input must have the shape (rows, time, ...), with at least three axes.")
        if _takes_all_steps(self.layer):
            scope._call.inner_time_axes = scope._time_axes + 1
            y: Value = self.layer(x)
            return y
        masked = masks.resolve(x)
        plain = masked.filled(list(masked.masks)).value
        if masked.masks.keys() - {1}:
            raise AdamasError("Its input may be padded only along axis 1.")
        steps = [self.layer(plain[:, step]) for step in unrolled_steps(x)]
        if not isinstance(steps[0], Value) or masks.resolve(steps[0]).masks:
            raise AdamasError("Its layer must give one value, without a mask of its own.")
        if masked.masks and _reads_all_rows(steps[0], plain, scope):
            raise AdamasError(
                "Padding would count in its layer's batch statistics or added losses. Put those layers "
                "after the TimeDistributed, or in one of their own."
            )
        return masks.Masked(ops.stack(steps, axis=1), masked.masks).node()


def unrolled_steps(x: Value) -> range:
    """Return the steps of a sequence, to call a layer on each, or raise if there may be too many."""
    if x.shape[1] is UNKNOWN or x.shape[1] > MAX_UNROLLED_STEPS:
        raise AdamasError(
            f"This layer is called once for each step, so the length must be known and at most "
            f"{MAX_UNROLLED_STEPS}. For images, Conv3D with a kernel of (1, height, width) has no limit. "
            "For a model of Dense layers, use the layers themselves."
        )
    return range(x.shape[1])


def _takes_all_steps(layer: Any) -> bool:
    if type(layer) is TimeDistributed:
        return _takes_all_steps(layer.layer)
    # A function may name an axis, which it would count without the time.
    return type(layer) in _TAKE_ALL_STEPS and not callable(getattr(layer, "activation", None))


def _reads_all_rows(output: Value, source: Value, scope: Scope) -> bool:
    """Return whether training takes statistics or losses from a step, whether or not it is padding."""
    order = topological([output], stop=lambda value: value == source)
    is_normalized = any(value.op == "batch_norm" and value != source for value in order)
    return is_normalized or any(call.losses for call in scope._call.inner_calls)
