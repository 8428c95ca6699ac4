"""A small convolutional GAN that draws digits. It writes them to gan.png, which needs Pillow."""

import numpy as np
from common import parse_arguments, report
from PIL import Image

import adamas as ad
from adamas import ops

NOISE, LEARNING_RATE = 32, 1e-3


def pixel_shuffle(x):
    """Double an image's height and width, by spreading its channels over blocks of 2 x 2 pixels."""
    _, height, width, channels = x.shape
    blocks = x.reshape((-1, height, width, 2, 2, channels // 4)).transpose((0, 1, 3, 2, 4, 5))
    return blocks.reshape((-1, 2 * height, 2 * width, channels // 4))


def make_generator(seed, device):
    x = noise = ad.Input((NOISE,))
    x = ad.Reshape((7, 7, 32))(ad.Dense(7 * 7 * 32)(x))
    for channels in (16, 1):
        x = ad.ReLU()(ad.BatchNormalization()(x))
        x = pixel_shuffle(ad.Conv2D(4 * channels, 3, padding="same")(x))
    return ad.Model(noise, ops.tanh(x), seed=seed, device=device)


def make_discriminator(seed, device):
    layers = [ad.Conv2D(channels, 4, 2, "same", activation="leaky_relu") for channels in (32, 64)]
    return ad.Sequential(
        [ad.Input((28, 28, 1)), *layers, ad.Flatten(), ad.Dense(1)], seed=seed, device=device
    )


class GAN:
    def __init__(self, seed=0, device="auto"):
        self.generator = make_generator(2 * seed, device)
        self.discriminator = make_discriminator(2 * seed + 1, device)
        self.generator_trainer = ad.Trainer(self.generator, ad.Adam(LEARNING_RATE, beta_1=0.5, use_ema=True))
        self.discriminator_trainer = ad.Trainer(self.discriminator, ad.Adam(LEARNING_RATE, beta_1=0.5))

    def step(self, images):
        real = images / 127.5 - 1
        fake = self.generator(ops.random_normal((len(images), NOISE)), training=True)
        # The discriminator gives a logit, so softplus is its cross-entropy.
        d_loss = (ops.softplus(-self.discriminator(real)) + ops.softplus(self.discriminator(fake))).mean()
        self.discriminator_trainer.minimize(d_loss)
        g_loss = ops.softplus(-self.discriminator(fake)).mean()
        self.generator_trainer.minimize(g_loss)
        return {"d_loss": d_loss, "g_loss": g_loss}

    def draw(self, rows, columns):
        """Return a picture of a grid of digits, from the same noise each time."""
        digits = self.generator.predict(np.random.default_rng(0).standard_normal((rows * columns, NOISE)))
        grid = digits.reshape(rows, columns, 28, 28).swapaxes(1, 2).reshape(28 * rows, 28 * columns)
        return Image.fromarray(np.round(127.5 * (grid + 1)).astype(np.uint8))


if __name__ == "__main__":
    args = parse_arguments(
        __doc__, "a folder with MNIST's files (default: the built-in sample)", epochs=60, required=False
    )
    (images, _), _ = ad.datasets.load("mnist" if args.data else "mnist-sample", args.data)
    gan = GAN(args.seed, args.device)
    history = gan.generator.fit(images[: args.rows], step=gan.step, batch_size=64, epochs=args.epochs)
    gan.draw(6, 16).save("gan.png")  # The fit has left the average of its weights in the generator.
    report({name: values[-1] for name, values in history.items()})
