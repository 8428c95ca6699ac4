"""A variational autoencoder whose decoder draws digits. It writes them to vae.png, which needs Pillow."""

import numpy as np
from common import parse_arguments, report
from PIL import Image

import adamas as ad
from adamas import ops

LATENT, HIDDEN = 8, 256


class Sampling(ad.Layer):
    """Draws a code from a normal distribution, and adds that distribution's divergence from the prior."""

    def build(self, x, scope):
        mean, log_variance = ops.split(x, 2, axis=-1)
        scope.add_loss(0.5 * (mean**2 + ops.exp(log_variance) - log_variance - 1).sum(axis=-1))
        return mean + ops.exp(0.5 * log_variance) * ops.random_normal(mean.shape)


class Reconstruction(ad.Layer):
    """Turns logits into an image, and adds its cross-entropy with the original, summed over the pixels."""

    takes_list = True

    def build(self, x, scope):
        logits, original = x
        scope.add_loss((ops.softplus(logits) - original * logits).sum(axis=(1, 2, 3)))
        return ops.sigmoid(logits)


def make_models(seed=0, device="auto"):
    """Return the encoder, the decoder, and the autoencoder that shares their weights."""
    layers = [ad.Flatten(), ad.Dense(HIDDEN, "relu"), ad.Dense(2 * LATENT), Sampling()]
    encoder = ad.Sequential([ad.Input((28, 28, 1)), *layers], seed=2 * seed, device=device)
    layers = [ad.Dense(HIDDEN, "relu"), ad.Dense(28 * 28), ad.Reshape((28, 28, 1))]
    decoder = ad.Sequential([ad.Input((LATENT,)), *layers], seed=2 * seed + 1, device=device)
    images = ad.Input((28, 28, 1))
    pixels = images / 255
    copies = Reconstruction()([decoder(encoder(pixels)), pixels])
    return encoder, decoder, ad.Model(images, copies, seed=seed, device=device)


def draw(decoder, rows, columns):
    """Return a picture of a grid of digits, which the decoder makes from codes drawn from the prior."""
    logits = decoder.predict(np.random.default_rng(0).standard_normal((rows * columns, LATENT)))
    grid = logits.reshape(rows, columns, 28, 28).swapaxes(1, 2).reshape(28 * rows, 28 * columns)
    return Image.fromarray(np.round(127.5 * (1 + np.tanh(grid / 2))).astype(np.uint8))


if __name__ == "__main__":
    args = parse_arguments(
        __doc__, "a folder with MNIST's files (default: the built-in sample)", epochs=40, required=False
    )
    (images, _), (test_images, _) = ad.datasets.load("mnist" if args.data else "mnist-sample", args.data)
    _, decoder, autoencoder = make_models(args.seed, args.device)
    history = autoencoder.fit(images[: args.rows], batch_size=64, epochs=args.epochs)
    draw(decoder, 6, 16).save("vae.png")
    report({"loss": history["loss"][-1], "test_loss": autoencoder.evaluate(test_images)["loss"]})
