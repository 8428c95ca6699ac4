"""Layers that act only in training."""

from adamas.arguments import number
from adamas.formats.keras.calls import Call, Kind, Masks, Step, like
from adamas.formats.keras.options import Options
from adamas.graph import composites
from adamas.graph.value import Value
from adamas.nn.layers.augmentation import RandomFlip, RandomTranslation
from adamas.nn.layers.noise import Dropout, GaussianDropout, _normal

_AUGMENTATIONS = ("Brightness", "Contrast", "Rotation", "Zoom")


def _dropout(options: Options) -> Step:
    layer, noise = Dropout(options("rate")), options("noise_shape")
    if options.kind != "Dropout":
        noise = [None, *(1,) * int(options.kind[-2]), None]
    if noise is not None and noise[0] == 1:
        options.leave_out("one dropout mask for all of a batch's rows")

    def step(call: Call) -> Value:
        x = call.x
        if noise is None:
            return layer.build(x, call)
        lengths = [*(1,) * len(x.shape), *noise][1 - len(x.shape) :]
        row = tuple(1 if n == 1 else own for n, own in zip(lengths, x.shape[1:], strict=True))
        draws = composites.uniform(x, row, call._stream())
        return composites.if_training(x * composites.kept(draws, layer.rate), x)

    return step


def _gaussian_noise(options: Options) -> Step:
    deviation = number("stddev", options("stddev"), 0)
    return lambda call: composites.if_training(call.x + deviation * _normal(call.x, call), call.x)


def _left_out(options: Options) -> Step:
    """Whatever its settings, it passes its input on in inference."""
    options.rest()
    options.leave_out(options.kind)
    return lambda call: call.x


KINDS = {
    **dict.fromkeys(("SpatialDropout1D", "SpatialDropout2D"), Kind(_dropout, Masks.KEPT)),
    **dict.fromkeys(
        ("ActivityRegularization", "AlphaDropout"), Kind(_left_out, Masks.KEPT, is_stepwise=True)
    ),
    **{f"Random{name}": Kind(_left_out) for name in _AUGMENTATIONS},
    "Dropout": Kind(_dropout, Masks.KEPT, is_stepwise=True),
    "GaussianDropout": Kind(like(GaussianDropout, "rate"), Masks.KEPT, is_stepwise=True),
    "GaussianNoise": Kind(_gaussian_noise, Masks.KEPT, is_stepwise=True),
    "RandomFlip": Kind(like(RandomFlip, "mode")),
    "RandomTranslation": Kind(
        like(RandomTranslation, "height_factor", "width_factor", "fill_mode", "interpolation", "fill_value")
    ),
}
