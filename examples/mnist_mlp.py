"""Two dense layers for handwritten digits."""

from common import parse_arguments, report

import adamas as ad

args = parse_arguments(
    __doc__, "a folder with MNIST's files (default: the built-in sample)", epochs=20, required=False
)
(x, y), (x_test, y_test) = ad.datasets.load("mnist" if args.data else "mnist-sample", args.data)

hidden = [layer for _ in range(2) for layer in (ad.Dense(512, "relu"), ad.Dropout(0.2))]
layers = [ad.Rescaling(1 / 255), ad.Flatten(), *hidden, ad.Dense(10, "softmax")]
model = ad.Sequential([ad.Input((28, 28, 1)), *layers], seed=args.seed, device=args.device)
model.fit(
    x[: args.rows],
    y[: args.rows],
    batch_size=128,
    epochs=args.epochs,
    optimizer=ad.RMSprop(),
    metrics=["accuracy"],
)
report(model.evaluate(x_test[: args.rows], y_test[: args.rows]))
