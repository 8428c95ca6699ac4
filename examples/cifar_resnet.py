"""A small residual network with batch normalization, for CIFAR-10."""

from common import parse_arguments, report

import adamas as ad

args = parse_arguments(
    __doc__, "a folder with CIFAR-10's binary files (default: download them)", epochs=10, required=False
)
(x, y), (x_test, y_test) = ad.datasets.load("cifar10", args.data)
x, y = x[: args.rows], y[: args.rows]


def normalized_conv(h, filters, size=3, strides=1):
    return ad.BatchNormalization()(ad.Conv2D(filters, size, strides, "same", use_bias=False)(h))


def block(h, filters, strides):
    change = normalized_conv(ad.ReLU()(normalized_conv(h, filters, strides=strides)), filters)
    return ad.ReLU()(change + (h if strides == 1 else normalized_conv(h, filters, 1, strides)))


images = ad.Input((32, 32, 3))
h = ad.RandomTranslation(0.1, 0.1, interpolation="nearest")(ad.RandomFlip("horizontal")(images / 255))
h = ad.ReLU()(normalized_conv(h, 16))
for filters, strides in ((16, 1), (32, 2), (64, 2)):
    h = block(h, filters, strides)
classes = ad.Dense(10, "softmax")(ad.GlobalAveragePooling2D()(h))
model = ad.Model(images, classes, seed=args.seed, device=args.device)

steps = args.epochs * -(-len(x) // 64)
rate = ad.CosineDecay(0, steps - steps // 10, warmup_target=0.01, warmup_steps=steps // 10)
model.fit(
    x, y, batch_size=64, epochs=args.epochs, optimizer=ad.AdamW(rate, weight_decay=0.02), metrics=["accuracy"]
)
report(model.evaluate(x_test[: args.rows], y_test[: args.rows]))
