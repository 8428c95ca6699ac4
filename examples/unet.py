"""A U-Net that labels each pixel of a scene of handwritten digits. It draws unet.png, which needs Pillow."""

import numpy as np
from common import parse_arguments, report
from PIL import Image

import adamas as ad

BACKGROUND = 10
WIDTHS = (16, 32, 64, 128)
BATCH = 16


def compose(digits, labels, count, size, seed):
    """Scatter digits over noise, three to every 64x64 pixels. A pixel's class is that of the ink on top."""
    random = np.random.default_rng(seed)
    scenes = random.integers(0, 128, (count, *size), np.uint8)
    classes = np.full(scenes.shape, BACKGROUND, np.uint8)
    for scene, truth in zip(scenes, classes, strict=True):
        for number in random.integers(len(digits), size=3 * scene.size // 64**2):
            top, left = random.integers(np.subtract(size, 27))
            place, digit = np.s_[top : top + 28, left : left + 28], digits[number].reshape(28, 28)
            scene[place] = np.maximum(scene[place], digit)
            truth[place][digit >= 128] = labels[number]
    return scenes[..., None], classes


def block(x, filters):
    for _ in range(2):
        x = ad.Conv2D(filters, 3, padding="same", activation="relu", kernel_initializer="he_normal")(x)
    return x


def make_model(widths=WIDTHS, seed=0, device="auto"):
    """Return a U-Net for images of any size that can be halved between its `widths`."""
    images = ad.Input((None, None, 1))
    x, skips = images / 255, []
    for filters in widths[:-1]:
        skips.append(block(x, filters))
        x = ad.MaxPooling2D()(skips[-1])
    x = block(x, widths[-1])
    for filters in widths[-2::-1]:
        x = ad.Conv2DTranspose(filters, 2, strides=2)(x)
        x = block(ad.Concatenate()([x, skips.pop()]), filters)
    return ad.Model(images, ad.Conv2D(BACKGROUND + 1, 1, activation="softmax")(x), seed=seed, device=device)


def mean_iou(found, truth):
    """Return the intersection over union of the pixels of each digit, averaged over the ten digits."""
    pairs = [(found == digit, truth == digit) for digit in range(BACKGROUND)]
    return np.mean([(a & b).sum() / max((a | b).sum(), 1) for a, b in pairs])


def draw(scenes, *class_maps):
    """Return a picture with the scenes in a row, and under them each map in a colour for each digit."""
    hues = [Image.new("HSV", (1, 1), (25 * n, 200, 255)).convert("RGB").getpixel((0, 0)) for n in range(10)]
    colours = np.array([*hues, (0, 0, 0)], np.uint8)
    rows = [scenes.repeat(3, -1), *(colours[classes] for classes in class_maps)]
    return Image.fromarray(np.vstack([np.hstack(row) for row in rows]))


if __name__ == "__main__":
    args = parse_arguments(
        __doc__, "a folder with MNIST's files (default: the built-in sample)", epochs=8, required=False
    )
    train, test = ad.datasets.load("mnist" if args.data else "mnist-sample", args.data)
    count = args.rows or 4000
    model = make_model(seed=args.seed, device=args.device)
    steps = args.epochs * -(-count // BATCH)
    rate = ad.CosineDecay(0, steps - steps // 10, warmup_target=0.003, warmup_steps=steps // 10)
    model.fit(*compose(*train, count, (64, 64), args.seed), BATCH, args.epochs, optimizer=ad.Adam(rate))

    results = {}
    for height, width in ((64, 64), (96, 160)):  # The second size is one that it was not trained on.
        scenes, truth = compose(*test, min(count, 300), (height, width), seed=1000)
        found = model.predict(scenes).argmax(-1)
        results[f"test_iou_{height}x{width}"] = mean_iou(found, truth)
    draw(scenes[:5], truth[:5], found[:5]).save("unet.png")
    report(results)
