"""A convolutional network for CIFAR-10, with its images shifted and flipped as it trains."""

from common import parse_arguments, report

import adamas as ad

args = parse_arguments(
    __doc__, "a folder with CIFAR-10's binary files (default: download them)", epochs=20, required=False
)
(x, y), (x_test, y_test) = ad.datasets.load("cifar10", args.data)

layers = [
    ad.Rescaling(1 / 255),
    ad.RandomFlip("horizontal"),
    ad.RandomTranslation(0.1, 0.1, "nearest", "nearest"),
]
for filters in (32, 64):
    layers += [ad.Conv2D(filters, 3, padding=padding, activation="relu") for padding in ("same", "valid")]
    layers += [ad.MaxPooling2D(2), ad.Dropout(0.25)]
layers += [ad.Flatten(), ad.Dense(512, "relu"), ad.Dropout(0.5), ad.Dense(10, "softmax")]
model = ad.Sequential([ad.Input((32, 32, 3)), *layers], seed=args.seed, device=args.device)
# The published recipe is for Keras 2.0, whose epsilon of 1e-8 came after the root, not under it.
optimizer = ad.RMSprop(ad.InverseTimeDecay(1e-4, 1, 1e-6), epsilon=1e-16)
model.fit(
    x[: args.rows],
    y[: args.rows],
    batch_size=32,
    epochs=args.epochs,
    optimizer=optimizer,
    metrics=["accuracy"],
)
report(model.evaluate(x_test[: args.rows], y_test[: args.rows]))
