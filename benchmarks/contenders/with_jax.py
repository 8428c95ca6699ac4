"""Plain JAX with no metrics: the epoch as one `lax.scan`, or a jitted step for convolutional networks.

Convolutions inside a scan ran over ten times slower than in a step of their own. Tried and no faster:
the `rbg` random generator, and pooling by reshape.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads import (
    EPSILON,
    LEARNING_RATE,
    PIXEL_SCALE,
    POOL_SIZE,
    Array,
    Conv,
    Dense,
    Dropout,
    Flatten,
    Layer,
    MaxPool,
    Workload,
)

BETA_1, BETA_2 = 0.9, 0.999

Batch = tuple[jax.Array, jax.Array]


class State(NamedTuple):
    weights: list[jax.Array]
    means: list[jax.Array]
    variances: list[jax.Array]
    step: jax.Array
    key: jax.Array


class JaxTrainer:
    def __init__(self, workload: Workload, seed: int) -> None:
        weights = [jnp.array(weight) for weight in workload.initial_weights()]
        means, variances = ([jnp.zeros_like(weight) for weight in weights] for _ in range(2))
        self.state = State(weights, means, variances, jnp.zeros((), jnp.float32), jax.random.key(seed))
        self.workload = workload
        self.random = np.random.default_rng(seed)

    def fit(self, images: Array, labels: Array) -> float:
        order = self.random.permutation(len(images)).reshape(-1, self.workload.batch_size)
        layers = self.workload.layers
        if not self.workload.is_convolutional:
            self.state, losses = train_epoch(layers, self.state, (images[order], labels[order]))
            return float(np.mean(np.asarray(losses)))
        losses = []
        for rows in order:
            self.state, loss = train_step(layers, self.state, (images[rows], labels[rows]))
            losses.append(loss)
        return float(np.mean(losses))

    def evaluate(self, images: Array, labels: Array) -> float:
        order = np.arange(len(images)).reshape(-1, self.workload.batch_size)
        loss = partial(batch_loss, self.workload.layers, self.state.weights)
        return float(np.mean([loss((images[rows], labels[rows]), None) for rows in order]))


@partial(jax.jit, static_argnums=0)
def batch_loss(
    layers: tuple[Layer, ...], weights: list[jax.Array], batch: Batch, dropout_key: jax.Array | None
) -> jax.Array:
    images, labels = batch
    x = images.astype(jnp.float32) * PIXEL_SCALE
    remaining = iter(weights)
    for index, layer in enumerate(layers):
        match layer:
            case Conv(_, padding):
                layouts = ("NHWC", "HWIO", "NHWC")
                x = lax.conv_general_dilated(x, next(remaining), (1, 1), padding, dimension_numbers=layouts)
                x = jax.nn.relu(x + next(remaining))
            case MaxPool():
                window = (1, POOL_SIZE, POOL_SIZE, 1)
                x = lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")
            case Dropout(rate) if dropout_key is not None:
                kept = jax.random.bernoulli(jax.random.fold_in(dropout_key, index), 1 - rate, x.shape)
                x = jnp.where(kept, x / (1 - rate), 0)
            case Flatten():
                x = x.reshape(len(x), -1)
            case Dense(_, activation):
                x = x @ next(remaining) + next(remaining)
                x = jax.nn.relu(x) if activation == "relu" else jax.nn.log_softmax(x)
    return -jnp.take_along_axis(x, labels[:, None], axis=1).mean()


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def train_step(layers: tuple[Layer, ...], state: State, batch: Batch) -> tuple[State, jax.Array]:
    key, dropout_key = jax.random.split(state.key)
    loss, gradients = jax.value_and_grad(batch_loss, argnums=1)(layers, state.weights, batch, dropout_key)
    step = state.step + 1
    rate = LEARNING_RATE * jnp.sqrt(1 - BETA_2**step) / (1 - BETA_1**step)
    means = jax.tree.map(lambda m, g: BETA_1 * m + (1 - BETA_1) * g, state.means, gradients)
    variances = jax.tree.map(lambda v, g: BETA_2 * v + (1 - BETA_2) * g * g, state.variances, gradients)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), state.weights, means, variances
    )
    return State(weights, means, variances, step, key), loss


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def train_epoch(layers: tuple[Layer, ...], state: State, batches: Batch) -> tuple[State, jax.Array]:
    return lax.scan(partial(train_step, layers), state, batches)
