"""Plain JAX with no metrics: the epoch as one `lax.scan` for dense networks, and a jitted step for others.

Inside a scan, convolutions ran over ten times slower than in a step of their own, and LSTMs up to a third
slower. Tried and no faster: unrolling either scan, the `rbg` random generator, and pooling by reshape.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from adamas.bench import layers as spec
from adamas.bench.contenders import BenchTrainer
from adamas.bench.workloads import EPSILON, LEARNING_RATE, PIXEL_SCALE, Array, Workload

BETA_1, BETA_2 = 0.9, 0.999
LAYOUTS = ("NHWC", "HWIO", "NHWC")

Arrays = list[jax.Array]
Batch = tuple[jax.Array, jax.Array]


class Weights(NamedTuple):
    layers: Arrays
    norms: Arrays
    """Each batch normalization's scale and shift."""


class TrainState(NamedTuple):
    weights: Weights
    means: Weights
    variances: Weights
    statistics: Arrays
    """Each batch normalization's running mean and variance."""
    step: jax.Array
    key: jax.Array


class JaxTrainer(BenchTrainer):
    def __init__(self, workload: Workload, seed: int) -> None:
        parts = (
            p
            for layer in workload.layers
            for p in (layer.parts if isinstance(layer, spec.Residual) else [layer])
        )
        widths = [part.filters for part in parts if isinstance(part, spec.NormalizedConv)]
        norms, statistics = (
            [jnp.array(np.full(width, start, np.float32)) for width in widths for start in starts]
            for starts in ((1, 0), (0, 1))
        )
        weights = Weights([jnp.array(weight) for weight in workload.initial_weights()], norms)
        means, variances = (jax.tree.map(lambda w: jnp.array(np.zeros_like(w)), weights) for _ in range(2))
        step, key = jnp.zeros((), jnp.float32), jax.random.key(seed)
        self.state = TrainState(weights, means, variances, statistics, step, key)
        self.workload = workload
        self.random = np.random.default_rng(seed)
        self.is_scanned = all(
            isinstance(layer, spec.Dense | spec.Dropout | spec.Flatten) for layer in workload.layers
        )
        self.epochs: dict[int, Any] = {}

    def prepare(self, inputs: Array, labels: Array) -> None:
        if self.is_scanned and len(labels) not in self.epochs:
            batches = (
                array.reshape(-1, self.workload.batch_size, *array.shape[1:]) for array in (inputs, labels)
            )
            self.epochs[len(labels)] = train_epoch.lower(self.workload, self.state, tuple(batches)).compile()

    def fit(self, inputs: Array, labels: Array) -> float:
        order = self.random.permutation(len(inputs)).reshape(-1, self.workload.batch_size)
        if self.is_scanned:
            self.prepare(inputs, labels)
            batches = inputs.take(order, axis=0), labels[order]
            self.state, losses = self.epochs[len(labels)](self.state, batches)
            return float(np.mean(np.asarray(losses)))
        losses = []
        for rows in order:
            self.state, loss = train_step(self.workload, self.state, (inputs[rows], labels[rows]))
            losses.append(loss)
        return float(np.mean(losses))

    def evaluate(self, inputs: Array, labels: Array) -> float:
        order = np.arange(len(inputs)).reshape(-1, self.workload.batch_size)
        loss = partial(batch_loss, self.workload, self.state.weights, self.state.statistics)
        return float(np.mean([loss((inputs[rows], labels[rows]), None)[0] for rows in order]))


class ForwardPass:
    """Applies layers in turn, taking their weights in order. It has a random key only in training."""

    def __init__(self, weights: Weights, statistics: Arrays, key: jax.Array | None) -> None:
        self.weights, self.norms, self.running = iter(weights.layers), iter(weights.norms), iter(statistics)
        self.key = key
        self.statistics: Arrays = []

    def apply(self, layer: spec.Layer, x: jax.Array) -> jax.Array:
        match layer:
            case spec.Conv(_, padding, _, stride):
                return jax.nn.relu(self.convolve(x, stride, padding) + next(self.weights))
            case spec.NormalizedConv(_, _, stride, relu):
                x = self.normalize(self.convolve(x, stride, "same"))
                return jax.nn.relu(x) if relu else x
            case spec.Residual():
                first, second, shortcut = layer.parts
                change = self.apply(second, self.apply(first, x))
                return jax.nn.relu(change + (self.apply(shortcut, x) if shortcut else x))
            case spec.MaxPool():
                window = (1, spec.POOL_SIZE, spec.POOL_SIZE, 1)
                return lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")
            case spec.GlobalAverage():
                return x.mean((1, 2))
            case spec.Dropout(rate):
                if self.key is None:
                    return x
                self.key, subkey = jax.random.split(self.key)
                return jnp.where(jax.random.bernoulli(subkey, 1 - rate, x.shape), x / (1 - rate), 0)
            case spec.Flatten():
                return x.reshape(len(x), -1)
            case spec.Dense(_, activation):
                x = x @ next(self.weights) + next(self.weights)
                return jax.nn.relu(x) if activation == "relu" else x
            case spec.Embedding():
                return next(self.weights)[x]
            case spec.LSTM(_, directions):
                x = x.astype(jnp.float32).swapaxes(0, 1)
                return jnp.concatenate([self.lstm(x, reverse=way == 1) for way in range(directions)], axis=1)

    def convolve(self, x: jax.Array, stride: int, padding: str) -> jax.Array:
        kernel = next(self.weights)
        return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=LAYOUTS)

    def normalize(self, x: jax.Array) -> jax.Array:
        running = next(self.running), next(self.running)
        mean, variance = running if self.key is None else (x.mean((0, 1, 2)), x.var((0, 1, 2)))
        for old, new in zip(running, (mean, variance), strict=True):
            self.statistics.append(spec.NORM_MOMENTUM * old + (1 - spec.NORM_MOMENTUM) * new)
        return (x - mean) * (next(self.norms) * lax.rsqrt(variance + spec.NORM_EPSILON)) + next(self.norms)

    def lstm(self, x: jax.Array, *, reverse: bool) -> jax.Array:
        """Return the last output for a time-major `x`, all of which is projected before the loop."""
        kernel, recurrent, bias = next(self.weights), next(self.weights), next(self.weights)

        def step(state: Batch, projected: jax.Array) -> tuple[Batch, None]:
            output, cell = state
            i, f, g, o = jnp.split(projected + output @ recurrent, 4, axis=1)
            cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

        zeros = jnp.zeros((x.shape[1], len(recurrent)))
        return lax.scan(step, (zeros, zeros), x @ kernel + bias, reverse=reverse)[0][0]


@partial(jax.jit, static_argnums=0)
def batch_loss(
    workload: Workload, weights: Weights, statistics: Arrays, batch: Batch, key: jax.Array | None
) -> tuple[jax.Array, Arrays]:
    (x, labels), forward = batch, ForwardPass(weights, statistics, key)
    if workload.takes_images:
        x = x.astype(jnp.float32) * PIXEL_SCALE
    for layer in workload.layers:
        x = forward.apply(layer, x)
    if workload.is_binary:
        return (jax.nn.softplus(x[:, 0]) - labels * x[:, 0]).mean(), forward.statistics
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], axis=1).mean(), forward.statistics


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def train_step(workload: Workload, state: TrainState, batch: Batch) -> tuple[TrainState, jax.Array]:
    has_dropout = any(isinstance(layer, spec.Dropout) for layer in workload.layers)
    key, dropout_key = jax.random.split(state.key) if has_dropout else (state.key, state.key)
    (loss, statistics), gradients = jax.value_and_grad(batch_loss, argnums=1, has_aux=True)(
        workload, state.weights, state.statistics, batch, dropout_key
    )
    step = state.step + 1
    rate = LEARNING_RATE * jnp.sqrt(1 - BETA_2**step) / (1 - BETA_1**step)
    means = jax.tree.map(lambda m, g: BETA_1 * m + (1 - BETA_1) * g, state.means, gradients)
    variances = jax.tree.map(lambda v, g: BETA_2 * v + (1 - BETA_2) * g * g, state.variances, gradients)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), state.weights, means, variances
    )
    return TrainState(weights, means, variances, statistics, step, key), loss


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def train_epoch(workload: Workload, state: TrainState, batches: Batch) -> Any:
    return lax.scan(partial(train_step, workload), state, batches)
