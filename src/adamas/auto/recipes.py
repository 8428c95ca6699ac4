"""The fixed network and training settings for each built-in data set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import adamas as ad

if TYPE_CHECKING:
    from adamas.nn.optimization.optimizers import Optimizer
    from adamas.training.reports.history import History


@dataclass(frozen=True)
class Recipe:
    image_shape: tuple[int, int, int]
    layers: "list[ad.Layer]"
    optimizer: "Optimizer"
    batch_size: int
    epochs: int

    def build_model(self, seed: int, device: str) -> "ad.Model":
        return ad.Sequential([ad.Input(self.image_shape), *self.layers], seed=seed, device=device)

    def fit(
        self, model: "ad.Model", dataset: Any, epochs: int | None, batch_size: int | None, **options: Any
    ) -> "History":
        """Train on a result of `datasets.load`, validating on its test rows. `options` go to `Model.fit`."""
        (x, y), test = dataset
        options |= {"optimizer": self.optimizer, "metrics": ["accuracy"], "validation": test}
        return model.fit(x, y, batch_size or self.batch_size, epochs or self.epochs, **options)


def _digits() -> Recipe:
    layers = [
        ad.Rescaling(1 / 255),
        ad.Conv2D(32, 3, activation="relu"),
        ad.Conv2D(64, 3, activation="relu"),
        ad.MaxPooling2D(2),
        ad.Dropout(0.25),
        ad.Flatten(),
        ad.Dense(128, activation="relu"),
        ad.Dropout(0.5),
        ad.Dense(10, activation="softmax"),
    ]
    return Recipe((28, 28, 1), layers, ad.Adam(1e-3), batch_size=128, epochs=12)


def _photographs() -> Recipe:
    layers = [
        ad.Rescaling(1 / 255),
        ad.RandomFlip("horizontal"),
        ad.RandomTranslation(0.1, 0.1, fill_mode="nearest", interpolation="nearest"),
    ]
    for filters in (32, 64):
        layers += [
            ad.Conv2D(filters, 3, padding="same", activation="relu"),
            ad.Conv2D(filters, 3, activation="relu"),
            ad.MaxPooling2D(2),
            ad.Dropout(0.25),
        ]
    layers += [
        ad.Flatten(),
        ad.Dense(512, activation="relu"),
        ad.Dropout(0.5),
        ad.Dense(10, activation="softmax"),
    ]
    # The recipe is for Keras 2.0, which shifted by whole pixels, and added 1e-8 after the root, not under it.
    optimizer = ad.RMSprop(ad.InverseTimeDecay(1e-4, 1, 1e-6), epsilon=1e-16)
    return Recipe((32, 32, 3), layers, optimizer, batch_size=32, epochs=20)


# These are functions so that `adamas --help` does not wait for NumPy.
RECIPES: dict[str, Callable[[], Recipe]] = {
    "mnist-sample": _digits,
    "mnist": _digits,
    "fashion-mnist": _digits,
    "cifar10": _photographs,
}
