"""A convolutional network for handwritten digits."""

from common import options, report

import adamas as ad

given = options(__doc__, "a folder with MNIST's files; else the sample is used", epochs=12, required=False)
(x, y), (x_test, y_test) = ad.datasets.load("mnist" if given.data else "mnist-sample", given.data)

layers = [
    ad.Rescaling(1 / 255),
    ad.Conv2D(32, 3, activation="relu"),
    ad.Conv2D(64, 3, activation="relu"),
    ad.MaxPooling2D(2),
    ad.Dropout(0.25),
    ad.Flatten(),
    ad.Dense(128, "relu"),
    ad.Dropout(0.5),
    ad.Dense(10, "softmax"),
]
model = ad.Sequential([ad.Input((28, 28, 1)), *layers], seed=given.seed, device=given.device)
model.fit(x[: given.rows], y[: given.rows], 128, given.epochs, metrics=["accuracy"])
report(model.evaluate(x_test[: given.rows], y_test[: given.rows]))
