"""Converters for the layers that act only in training."""

from adamas.formats.keras.calls import Converter, LayerFunction, same_as, stepwise
from adamas.formats.keras.layer_config import LayerConfig
from adamas.nn.layers import noise
from adamas.nn.layers.augmentation import RandomFlip, RandomTranslation

_UNSUPPORTED_AUGMENTATIONS = ("Brightness", "Contrast", "Rotation", "Zoom")


def _activity_regularization(config: LayerConfig) -> LayerFunction:
    config.put("activity_regularizer", {"class_name": "L1L2", "config": config.take_present("l1", "l2")})
    return lambda call: call.x


def _ignored_in_training(config: LayerConfig) -> LayerFunction:
    """Convert a layer that Adamas lacks, and that passes its input on in inference whatever its settings."""
    config.take_rest()
    config.ignore_in_training(config.class_name)
    return lambda call: call.x


CONVERTERS = {
    **{
        f"SpatialDropout{n}D": stepwise(same_as(getattr(noise, f"SpatialDropout{n}D"), "rate"))
        for n in (1, 2, 3)
    },
    "ActivityRegularization": stepwise(_activity_regularization),
    "AlphaDropout": stepwise(same_as(noise.AlphaDropout, "rate", "noise_shape")),
    **{f"Random{name}": Converter(_ignored_in_training) for name in _UNSUPPORTED_AUGMENTATIONS},
    "Dropout": stepwise(same_as(noise.Dropout, "rate", "noise_shape")),
    "GaussianDropout": stepwise(same_as(noise.GaussianDropout, "rate")),
    "GaussianNoise": stepwise(same_as(noise.GaussianNoise, "stddev")),
    "RandomFlip": Converter(same_as(RandomFlip, "mode")),
    "RandomTranslation": Converter(
        same_as(
            RandomTranslation, "height_factor", "width_factor", "fill_mode", "interpolation", "fill_value"
        )
    ),
}
