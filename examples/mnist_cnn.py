"""A convolutional network for handwritten digits."""

from common import parse_arguments, report

import adamas as ad

args = parse_arguments(
    __doc__, "a folder with MNIST's files (default: the built-in sample)", epochs=12, required=False
)
(x, y), (x_test, y_test) = ad.datasets.load("mnist" if args.data else "mnist-sample", args.data)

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
model = ad.Sequential([ad.Input((28, 28, 1)), *layers], seed=args.seed, device=args.device)
model.fit(x[: args.rows], y[: args.rows], batch_size=128, epochs=args.epochs, metrics=["accuracy"])
report(model.evaluate(x_test[: args.rows], y_test[: args.rows]))
