"""The network that is built for a fitted pipeline's inputs and target."""

from collections.abc import Sequence

import adamas as ad
from adamas.data.pipeline.pipeline import Pipeline, core_of
from adamas.graph.value import Value

SMALL_TABLE, HUGE_TABLE = 5_000, 1_000_000
"""The numbers of rows at which the network and the batch grow."""

_EMBEDDING_WIDTH = 32


def is_image(shape: object) -> bool:
    return isinstance(shape, tuple) and len(shape) == 3 and shape[-1] in (1, 3)


def build_model(pipeline: Pipeline, rows: int, seed: int, device: str) -> ad.Model:
    """Return an untrained model with a branch for each of the pipeline's inputs, sized for that many rows."""
    core = core_of(pipeline)
    inputs, features, texts, images = [], [], [], []
    for name, vocabulary_size in core.vocabulary_sizes.items():
        shape = pipeline.shape[name] if isinstance(pipeline.shape, dict) else pipeline.shape
        x = ad.Input(shape, name=name or None)
        inputs.append(x)
        if vocabulary_size and shape != (1,):
            embedded = ad.Embedding(vocabulary_size, _EMBEDDING_WIDTH, mask_zero=True)(x)
            texts.append(ad.GlobalAveragePooling1D()(embedded))
        elif is_image(shape):
            images.append(_convolutions(x))
        elif vocabulary_size:
            features.append(ad.Flatten()(ad.Embedding(vocabulary_size, _EMBEDDING_WIDTH)(x)))
        else:
            features.append(ad.Flatten()(x))
    # Words go straight to the last layer, as in fastText, and also through the hidden ones.
    hidden = [_hidden_layers(_concatenate([*features, *texts]), rows)] if features or texts else []
    joined = _concatenate([*hidden, *texts, *images])
    head = ad.Dense(len(pipeline.labels), "softmax") if pipeline.labels else ad.Dense(core.target_width)
    return ad.Model(inputs if len(inputs) > 1 else inputs[0], head(joined), seed=seed, device=device)


def _concatenate(values: Sequence[Value]) -> Value:
    return ad.Concatenate()(list(values)) if len(values) > 1 else values[0]


def _hidden_layers(x: Value, rows: int) -> Value:
    # GELU scores better on large tables, and worse on small ones.
    if rows < SMALL_TABLE:
        width, depth, activation = 64, 2, "relu"
    elif rows < HUGE_TABLE:
        width, depth, activation = 128, 3, "gelu"
    else:
        width, depth, activation = 256, 3, "gelu"
    for _ in range(depth):
        x = ad.Dense(width, activation)(x)
        x = ad.Dropout(0.1)(x)
    return x


def _convolutions(x: Value) -> Value:
    """Convolve and pool until the image is under 8 pixels across, and return each filter's mean."""
    side, filters = min(x.shape[1:3]), 32
    x = ad.Rescaling(1 / 255)(x)
    # Images are shifted but not flipped, since a mirrored digit or letter is another.
    x = ad.RandomTranslation(0.1, 0.1, fill_mode="nearest", interpolation="nearest")(x)
    while True:
        x = ad.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = ad.BatchNormalization(momentum=0.9)(x)
        x = ad.ReLU()(x)
        if side < 8:
            break
        x = ad.MaxPooling2D(2)(x)
        side, filters = side // 2, min(2 * filters, 128)
    x = ad.GlobalAveragePooling2D()(x)
    features: Value = ad.Dropout(0.2)(x)
    return features
