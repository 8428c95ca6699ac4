"""Applying a layer to all the steps of a batch at once, where TimeDistributed would call it for each."""

from typing import Any

from adamas.graph import primitives
from keras_adamas.src.operands import convert_to_tensor, wrap
from keras_adamas.src.tensor import Tensor

_ROW_WISE_MODULES = (
    *(
        f"keras.src.layers.{name}"
        for name in ("activations", "convolutional", "merging", "pooling", "reshaping")
    ),
    *(f"keras.src.layers.core.{name}" for name in ("dense", "embedding", "identity", "input_layer")),
    *(f"keras.src.layers.normalization.{name}_normalization" for name in ("group", "layer", "rms", "unit")),
    *(
        "keras.src.layers.preprocessing.rescaling",
        "keras.src.models.functional",
        "keras.src.models.sequential",
    ),
)


def _is_row_wise(layer: Any, training: bool | None) -> bool:
    """Return whether this layer is known to treat each row alone, if the layers inside it do."""
    module = type(layer).__module__
    activation = getattr(layer, "activation", None)
    if not getattr(activation, "__module__", "keras.src.").startswith("keras.src."):
        return False
    if layer.activity_regularizer is not None or getattr(layer, "noise_shape", None) is not None:
        return False
    if module == "keras.src.layers.normalization.batch_normalization":
        return not (training and layer.trainable)
    if module == "keras.src.models.functional":  # Between its layers, a model may apply any op.
        return len(layer.operations) == len(layer.layers) and all(x.shape[0] is None for x in layer.inputs)
    return module.startswith(_ROW_WISE_MODULES) or module == "keras.src.layers.regularization.dropout"


def call_on_all_steps(
    layer: Any, inputs: Any, training: bool | None = None, mask: Any = None
) -> Tensor | None:
    """Return the layer's result, or None if the steps might affect one another."""
    inner, x = layer.layer, convert_to_tensor(inputs)
    if mask is not None and (inner._call_has_mask_arg or tuple(mask.shape[:2]) != x.shape[:2]):
        return None
    if not x.size or not all(_is_row_wise(each, training) for each in inner._flatten_layers()):
        return None
    # Without a reshape, the product stays in the batch's row loop.
    if type(inner).__name__ == "Dense" and x.ndim > 2:
        return convert_to_tensor(inner.call(x))
    merged = wrap(primitives.reshape(x.value, (x.shape[0] * x.shape[1], *x.shape[2:])), x.dtype)
    y = inner.call(merged, **({"training": training} if inner._call_has_training_arg else {}))
    return wrap(primitives.reshape(y.value, (*x.shape[:2], *y.shape[1:])), y.dtype)
