"""The network that `adamas train` builds for a table or for images, and how long it trains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import adamas as ad
from adamas.data.pipeline import facts
from adamas.graph.value import Value

_FEWEST_STEPS = 10_000
_PATIENT_STEPS = 500
_EMBEDDING_WIDTH = 32


@dataclass(frozen=True)
class Schedule:
    """Small tables get many epochs, since it is steps that train."""

    rows: int
    batch_size: int

    @staticmethod
    def of(rows: int, batch_size: int | None, is_images: bool) -> "Schedule":
        return Schedule(
            rows, batch_size or (32 if rows < 5_000 or is_images else 128 if rows < 10**6 else 512)
        )

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    @property
    def epochs(self) -> int:
        return max(60, _FEWEST_STEPS // self.steps)

    def callbacks(self) -> list[ad.Callback]:
        patience = max(6, _PATIENT_STEPS // self.steps)
        return [ad.ReduceLROnPlateau(factor=0.3, patience=patience // 2), ad.EarlyStopping(patience=patience)]


def is_image(shape: object) -> bool:
    return isinstance(shape, tuple) and len(shape) == 3 and shape[-1] in (1, 3)


def model_for(pipeline: ad.data.Pipeline, rows: int, seed: int, device: str) -> ad.Model:
    shape, labels = pipeline.shape, pipeline.labels
    inputs, features, texts, images = [], [], [], []
    for port, codes in facts.vocabulary_sizes(pipeline).items():
        own = shape[port] if isinstance(shape, dict) else shape
        inputs.append(x := ad.Input(own, name=port or None))
        if codes and own != (1,):
            texts.append(_words(x, codes))
        elif is_image(own):
            images.append(_pixels(x))
        else:
            features.append(ad.Flatten()(ad.Embedding(codes, _EMBEDDING_WIDTH)(x) if codes else x))
    # Words go straight to the last layer, as in fastText, and also through the hidden ones.
    hidden = [_hidden(_joined([*features, *texts]), rows)] if features or texts else []
    joined = _joined([*hidden, *texts, *images])
    last = ad.Dense(len(labels), "softmax") if labels else ad.Dense(facts.target_width(pipeline))
    return ad.Model(inputs if len(inputs) > 1 else inputs[0], last(joined), seed=seed, device=device)


def _through(x: Value, layers: Sequence[ad.Layer]) -> Value:
    for layer in layers:
        x = layer(x)
    return x


def _joined(values: list[Value]) -> Value:
    return ad.Concatenate()(values) if len(values) > 1 else values[0]


def _hidden(x: Value, rows: int) -> Value:
    width, depth = (64, 2) if rows < 5_000 else (128, 3) if rows < 10**6 else (256, 3)
    activation = "relu" if rows < 5_000 else "gelu"  # GELU scores better on large tables, and worse on small.
    hidden = [layer for _ in range(depth) for layer in (ad.Dense(width, activation), ad.Dropout(0.1))]
    return _through(x, hidden)


def _words(x: Value, size: int) -> Value:
    return _through(x, [ad.Embedding(size, _EMBEDDING_WIDTH, mask_zero=True), ad.GlobalAveragePooling1D()])


def _pixels(x: Value) -> Value:
    """They are shifted but not flipped, since a mirrored digit or letter is another."""
    layers: list[ad.Layer] = [
        ad.Rescaling(1 / 255),
        ad.RandomTranslation(0.1, 0.1, fill_mode="nearest", interpolation="nearest"),
    ]
    side, filters = min(x.shape[1:3]), 32
    while True:
        layers += [
            ad.Conv2D(filters, 3, padding="same", use_bias=False),
            ad.BatchNormalization(momentum=0.9),
            ad.ReLU(),
        ]
        if side < 8:
            break
        layers.append(ad.MaxPooling2D(2))
        side, filters = side // 2, min(2 * filters, 128)
    return _through(x, [*layers, ad.GlobalAveragePooling2D(), ad.Dropout(0.2)])
