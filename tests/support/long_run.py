"""A fit with every kind of state that a checkpoint must keep."""

import numpy as np

import adamas as ad
from tests.support.networks import classifier, points

EPOCHS, STEPS = 6, 4


class Counting(ad.Callback):
    """A callback that changes the fit's result if any hook is called twice or not at all."""

    def on_train_begin(self, logs=None):
        self.state.update(ends=np.zeros(2), lowest=float("-inf"))

    def on_epoch_begin(self, epoch, logs=None):
        self.model.learning_rate *= 0.9

    def on_epoch_end(self, epoch, logs):
        self.state["ends"] = self.state["ends"] + [1, epoch]
        logs["ends"] = max(self.state["ends"].sum(), self.state["lowest"])


def fit(model=None, **changes):
    """Fit a model, and return it with its history."""
    model, (x, y) = model or classifier(), points()
    options = {
        "x": x,
        "y": y,
        "batch_size": 10,
        "epochs": EPOCHS,
        "optimizer": ad.AdamW(ad.CosineDecay(0.1, 40)),
        "metrics": ["accuracy", "f1", "roc_auc", "confusion_matrix"],
        "sample_weight": np.linspace(1, 2, len(x)),
        "validation": 0.2,
        "callbacks": [
            Counting(),
            ad.ReduceLROnPlateau(factor=0.5, patience=2, min_delta=9),
            ad.EarlyStopping(patience=99, mode="max"),
        ],
        "verbose": False,
    }
    return model, model.fit(**options | changes)
