"""Small models and data that many tests share, so that their kernels compile once."""

import numpy as np

import adamas as ad


def classifier(seed=0, device="cpu"):
    layers = [ad.Dense(8, activation="relu"), ad.Dropout(0.2), ad.Dense(3, activation="softmax")]
    return ad.Sequential([ad.Input((4,)), *layers], seed=seed, device=device)


def siamese(seed=0, device="cpu"):
    layers = [ad.Dense(3, use_bias=False), ad.BatchNormalization(), ad.Dropout(0.2)]
    tower, x = ad.Sequential([ad.Input((4,)), *layers], seed=seed, device=device), ad.Input((4,))
    logits = (tower(x) + tower(x * x)) * ad.Weight(0.5, device=device)
    return ad.Model(x, ad.ops.softmax(logits), seed=seed)


def points(rows=50, seed=0):
    x = np.random.default_rng(seed).standard_normal((rows, 4)).astype(np.float32)
    return x, x[:, :3].argmax(axis=1)


def cnn(seed=0, device="cpu"):
    layers = [
        ad.Rescaling(1 / 255),
        ad.Conv2D(32, 3, activation="relu"),
        ad.Conv2D(32, 3, activation="relu"),
        ad.MaxPooling2D(),
        ad.Dropout(0.25),
        ad.Flatten(),
        ad.Dense(80, activation="tanh"),
        ad.Dense(3, activation="softmax"),
    ]
    return ad.Sequential([ad.Input((12, 13, 1)), *layers], seed=seed, device=device)


def images(rows=40):
    random = np.random.default_rng(0)
    return random.integers(0, 256, (rows, 12, 13, 1), np.uint8), random.integers(0, 3, rows)


def identity(outputs=1, activation=None, device="cpu"):
    """Return a model whose logits are its inputs."""
    model = ad.Sequential([ad.Input((outputs,)), ad.Dense(outputs, activation)], seed=0, device=device)
    model.set_weights([np.eye(outputs), np.zeros(outputs)])
    return model


def same_weights(a, b):
    a, b = (each.get_weights() if hasattr(each, "get_weights") else each for each in (a, b))
    return all(np.array_equal(x, y) for x, y in zip(a, b, strict=True))
