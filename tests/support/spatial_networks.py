"""Small networks of the layers for images and volumes, which the tests of layers and of formats share."""

import numpy as np

import adamas as ad
from adamas.formats.lengths import with_shapes
from adamas.graph.composites import expand
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import parameter
from tests.support.model_files import network_of


def stirred(inputs, outputs):
    """Return a model in which no weight is 0."""
    model, random = ad.Model(inputs, outputs, device="cpu"), np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.3, w.shape) for w in model.get_weights()])
    return model


def one_layer(layer, shape):
    return stirred(x := ad.Input(shape), layer(x))


def pulled_back(model, x, upstream, *, training=False):
    """Return in float64 the output, and then the gradients by the input and by each weight."""
    network = with_shapes(network_of(model), (x.shape[1:],))
    (y,) = expand([network.outputs[0].value], training=training)
    sources = [each.value for each in (*network.inputs, *network.weights)]
    arrays = {source.attrs["name"]: a for source, a in zip(sources, [x, *model.get_weights()], strict=True)}
    arrays |= {"upstream": upstream, "random_key": 5, "first_row": 0}
    return interpret([y, *gradients(y, sources, parameter("upstream", y.shape))], arrays, len(x))


def image_unet(shape=(None, None, 2)):
    """Its images' sides must be multiples of 4."""
    x = ad.Input(shape)
    fine = ad.SeparableConv2D(3, 3, padding="same", activation="tanh")(x)
    middle = ad.Conv2D(4, 3, 2, "same")(fine)
    y = ad.Conv2DTranspose(3, 3, 2, "same")(ad.MaxPooling2D()(middle))
    y = ad.Concatenate()([y, middle])
    parts = [ad.UpSampling2D(interpolation=how)(y) for how in ("nearest", "bilinear", "bicubic")]
    y = ad.Concatenate()([*parts, ad.Conv2DTranspose(2, 2, 2)(y), fine])
    return stirred(x, ad.Cropping2D(((1, 0), (0, 1)))(y))


def volume_unet(shape=(None, None, None, 2)):
    """Its volumes' sides must be even."""
    x = ad.Input(shape)
    fine = ad.Conv3D(4, (3, 2, 3), padding="same", groups=2, activation="relu")(x)
    coarse = [
        ad.MaxPooling3D()(fine),
        ad.AveragePooling3D(3, 2, "same")(fine),
        ad.Conv3D(2, 3, 2, "same")(fine),
    ]
    y = ad.Concatenate()(coarse)
    parts = [ad.Conv3DTranspose(2, 2, 2)(y), ad.Conv3DTranspose(1, 3, 2, "same")(y), ad.UpSampling3D()(y)]
    return stirred(x, ad.Concatenate()([*parts, fine]))
