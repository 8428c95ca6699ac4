"""A linear regression whose training NumPy can repeat. All the tests share its few kernels."""

import numpy as np

from adamas import keras

X = np.random.default_rng(0).normal(size=(10, 3)).astype("float32")
Y = X @ np.array([[1], [-2], [0.5]], "float32")
KERNEL = np.array([[0.1], [0.2], [0.3]], "float32")
RATE = 0.05


def dense(**options):
    return keras.layers.Dense(
        1, use_bias=False, kernel_initializer=keras.initializers.Constant(KERNEL), **options
    )


def linear(kind=keras.Model, **options):
    inputs = keras.Input((3,))
    model = kind(inputs, dense()(inputs))
    model.compile(keras.optimizers.SGD(RATE), "mse", **options)
    return model


def batches(order=range(10)):
    return [list(order[start : start + 4]) for start in range(0, len(order), 4)]


def shuffled(epoch):
    """Return the batches that Keras's other back ends make of arrays in an epoch."""
    return batches(np.random.default_rng(epoch + 1).permutation(10))


def trained(row_batches, kernel=KERNEL, rate=RATE, weights=np.ones(10)):  # noqa: B008
    """Return the kernel after these steps of SGD, and the mean loss of their rows."""
    losses = []
    for rows in row_batches:
        error, factors = X[rows] @ kernel - Y[rows], weights[rows, None]
        losses += list(factors * error**2)
        kernel = kernel - rate * 2 * X[rows].T @ (factors * error) / len(rows)
    return kernel, np.sum(losses) / max(len(losses), 1)


def assert_kernel(model, expected):
    np.testing.assert_allclose(model.get_weights()[0], expected, rtol=1e-5, atol=1e-6)


def fit(model, *data, **options):
    data, options = data or (X, Y), {"verbose": 0, "shuffle": False, **options}
    return model.fit(*data, **({"batch_size": 4} if len(data) > 1 else {}) | options).history
