"""Converters for the layers that pad, crop, resize or move images, sequences and volumes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, as_function, same_as
from adamas.formats.keras.container import Version
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import ops
from adamas.graph.value import Value
from adamas.nn.layers.spatial import augmentation, borders, resizing

_SIZE = ("height", "width")
_FACTORS = ("height_factor", "width_factor")
_SAMPLER = ("fill_mode", "interpolation", "fill_value")
_FITTING = ("crop_to_aspect_ratio", "pad_to_aspect_ratio", "antialias")
_ROUNDS_FROM_VERSION = (3, 6)
"""From this version on, Keras converts blended pixels back to the input's integer type."""


def gives_floats(class_name: str, settings: Mapping[str, Any], version: Version) -> bool:
    """Return whether this is a layer that resizes images, and turns integers into floats."""
    blends = class_name == "UpSampling2D" and settings.get("interpolation", "nearest") != "nearest"
    return (blends or class_name == "Resizing") and version < _ROUNDS_FROM_VERSION


def _upsampling_2d(config: LayerConfig) -> LayerFunction:
    settings = config.take_present("size", "interpolation")
    # Before Keras 2.4, where a pixel's centre lay depended on the version of TensorFlow.
    if settings.get("interpolation", "nearest") != "nearest" and config.version < (2, 4):
        config.refuse("interpolation", settings["interpolation"])
    layer = resizing.UpSampling2D(**settings)
    return as_function(layer) if layer.interpolation == "nearest" else _keeping_integers(layer)


def _resizing(config: LayerConfig) -> LayerFunction:
    return _keeping_integers(resizing.Resizing(**config.take_present(*_SIZE, *_SAMPLER, *_FITTING)))


def _keeping_integers(layer: resizing.Resizing | resizing.UpSampling2D) -> LayerFunction:
    """Return a layer that blends pixels, and then rounds them if Keras has them as integers."""

    def build(call: KerasCall) -> Value:
        y, dtype = layer.build(call.x, call), call.tensors[0].integer_type
        if dtype in (None, "bool") or call.version < _ROUNDS_FROM_VERSION:
            return y
        limits = np.iinfo(str(dtype))
        return ops.clip(ops.round(y), float(limits.min), float(limits.max))

    return build


def _random_crop(config: LayerConfig) -> LayerFunction:
    layer = augmentation.RandomCrop(**config.take_present(*_SIZE))

    def build(call: KerasCall) -> Value:
        # Some versions of Keras 3 resize in inference, some crop, and some pass the whole image on.
        if call.version >= (3, 0) and call.x.shape[1:3] != (layer.height, layer.width):
            raise AdamasError(
                "what it does in inference differs between versions of Keras 3. Save the model without it, "
                "and put ad.RandomCrop before the loaded one."
            )
        return layer.build(call.x, call)

    return build


CONVERTERS = {
    **{
        f"{kind}{rank}D": Converter(same_as(getattr(borders, f"{kind}{rank}D"), setting))
        for kind, setting in (("ZeroPadding", "padding"), ("Cropping", "cropping"))
        for rank in (1, 2, 3)
    },
    "UpSampling1D": Converter(same_as(resizing.UpSampling1D, "size")),
    "UpSampling2D": Converter(_upsampling_2d),
    "UpSampling3D": Converter(same_as(resizing.UpSampling3D, "size")),
    "Resizing": Converter(_resizing),
    "CenterCrop": Converter(same_as(resizing.CenterCrop, *_SIZE)),
    "RandomBrightness": Converter(same_as(augmentation.RandomBrightness, "factor", "value_range")),
    "RandomContrast": Converter(same_as(augmentation.RandomContrast, "factor", "value_range")),
    "RandomCrop": Converter(_random_crop),
    "RandomFlip": Converter(same_as(augmentation.RandomFlip, "mode")),
    "RandomRotation": Converter(same_as(augmentation.RandomRotation, "factor", *_SAMPLER)),
    "RandomTranslation": Converter(same_as(augmentation.RandomTranslation, *_FACTORS, *_SAMPLER)),
    "RandomZoom": Converter(same_as(augmentation.RandomZoom, *_FACTORS, *_SAMPLER)),
}
