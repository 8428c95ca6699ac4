"""Converters for the layers that act only in training."""

from adamas.formats.keras.calls import LayerFunction, same_as, stepwise
from adamas.formats.keras.layer_config import LayerConfig
from adamas.nn.layers import noise


def _activity_regularization(config: LayerConfig) -> LayerFunction:
    config.put("activity_regularizer", {"class_name": "L1L2", "config": config.take_present("l1", "l2")})
    return lambda call: call.x


CONVERTERS = {
    **{
        f"SpatialDropout{n}D": stepwise(same_as(getattr(noise, f"SpatialDropout{n}D"), "rate"))
        for n in (1, 2, 3)
    },
    "ActivityRegularization": stepwise(_activity_regularization),
    "AlphaDropout": stepwise(same_as(noise.AlphaDropout, "rate", "noise_shape")),
    "Dropout": stepwise(same_as(noise.Dropout, "rate", "noise_shape")),
    "GaussianDropout": stepwise(same_as(noise.GaussianDropout, "rate")),
    "GaussianNoise": stepwise(same_as(noise.GaussianNoise, "stddev")),
}
