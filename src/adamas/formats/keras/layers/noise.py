"""Converters for the layers that act only in training."""

from adamas.arguments import number
from adamas.formats.keras.calls import Converter, KerasCall, LayerFunction, MaskHandling, same_as, stepwise
from adamas.formats.keras.layer_config import LayerConfig
from adamas.graph import composites
from adamas.graph.value import Value
from adamas.nn.layers.augmentation import RandomFlip, RandomTranslation
from adamas.nn.layers.noise import Dropout, GaussianDropout, standard_normal

_UNSUPPORTED_AUGMENTATIONS = ("Brightness", "Contrast", "Rotation", "Zoom")


def _dropout(config: LayerConfig) -> LayerFunction:
    layer = Dropout(config.take("rate"))
    noise_shape = config.take("noise_shape")
    if config.class_name != "Dropout":  # SpatialDropout1D and 2D drop whole channels.
        noise_shape = [None, *(1,) * int(config.class_name[-2]), None]
    if noise_shape is not None and noise_shape[0] == 1:
        config.ignore_in_training("one dropout mask for all of a batch's rows")

    def build(call: KerasCall) -> Value:
        x = call.x
        if noise_shape is None:
            return layer.build(x, call)
        lengths = [*(1,) * x.ndim, *noise_shape][1 - x.ndim :]
        row = tuple(1 if n == 1 else length for n, length in zip(lengths, x.shape[1:], strict=True))
        draws = composites.uniform(x, row, call._random_stream())
        return composites.if_training(x * composites.kept(draws, layer.rate), x)

    return build


def _gaussian_noise(config: LayerConfig) -> LayerFunction:
    deviation = number("stddev", config.take("stddev"), 0)
    return lambda call: composites.if_training(call.x + deviation * standard_normal(call.x, call), call.x)


def _activity_regularization(config: LayerConfig) -> LayerFunction:
    config.put("activity_regularizer", {"class_name": "L1L2", "config": config.take_present("l1", "l2")})
    return lambda call: call.x


def _ignored_in_training(config: LayerConfig) -> LayerFunction:
    """Convert a layer that Adamas lacks, and that passes its input on in inference whatever its settings."""
    config.take_rest()
    config.ignore_in_training(config.class_name)
    return lambda call: call.x


CONVERTERS = {
    **dict.fromkeys(("SpatialDropout1D", "SpatialDropout2D"), Converter(_dropout, MaskHandling.PASSES_ON)),
    "ActivityRegularization": stepwise(_activity_regularization),
    "AlphaDropout": stepwise(_ignored_in_training),
    **{f"Random{name}": Converter(_ignored_in_training) for name in _UNSUPPORTED_AUGMENTATIONS},
    "Dropout": stepwise(_dropout),
    "GaussianDropout": stepwise(same_as(GaussianDropout, "rate")),
    "GaussianNoise": stepwise(_gaussian_noise),
    "RandomFlip": Converter(same_as(RandomFlip, "mode")),
    "RandomTranslation": Converter(
        same_as(
            RandomTranslation, "height_factor", "width_factor", "fill_mode", "interpolation", "fill_value"
        )
    ),
}
