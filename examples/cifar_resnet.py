"""A small residual network with batch normalization, for CIFAR-10."""

from common import options, report

import adamas as ad

given = options(
    __doc__, "a folder with CIFAR-10's binary files; else they are downloaded", 10, required=False
)
(x, y), (x_test, y_test) = ad.datasets.load("cifar10", given.data)
x, y = x[: given.rows], y[: given.rows]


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
model = ad.Model(images, classes, seed=given.seed, device=given.device)

steps = given.epochs * -(-len(x) // 64)
rate = ad.CosineDecay(0, steps - steps // 10, warmup_target=0.01, warmup_steps=steps // 10)
model.fit(x, y, 64, given.epochs, optimizer=ad.AdamW(rate, weight_decay=0.02), metrics=["accuracy"])
report(model.evaluate(x_test[: given.rows], y_test[: given.rows]))
