"""Two dense layers for handwritten digits."""

from common import options, report

import adamas as ad

given = options(__doc__, "a folder with MNIST's files; else the sample is used", epochs=20, required=False)
(x, y), (x_test, y_test) = ad.datasets.load("mnist" if given.data else "mnist-sample", given.data)

hidden = [layer for _ in range(2) for layer in (ad.Dense(512, "relu"), ad.Dropout(0.2))]
layers = [ad.Rescaling(1 / 255), ad.Flatten(), *hidden, ad.Dense(10, "softmax")]
model = ad.Sequential([ad.Input((28, 28, 1)), *layers], seed=given.seed, device=given.device)
model.fit(x[: given.rows], y[: given.rows], 128, given.epochs, optimizer=ad.RMSprop(), metrics=["accuracy"])
report(model.evaluate(x_test[: given.rows], y_test[: given.rows]))
