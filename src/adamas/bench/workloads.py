"""The networks that are timed, described once for all frameworks.

Images are uint8 and channels-last, and are scaled by `PIXEL_SCALE`. None is shifted or flipped: the peers
would each do that in a way of their own, and so not do the same work. The loss is cross-entropy.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.bench.layers import (
    LSTM,
    Conv,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GlobalAverage,
    Layer,
    MaxPool,
    NormalizedConv,
    Residual,
    Shape,
    WeightSpec,
    shape_after,
    weights_of,
)
from adamas.errors import AdamasError

Array = NDArray[Any]

PIXEL_SCALE = 1 / 255
LEARNING_RATE = 1e-3
EPSILON = 1e-7

CHARACTERS, WORDS = 54, 20_000
ROW_SHAPES = {
    "mnist": (28, 28, 1),
    "cifar10": (32, 32, 3),
    "atlas": (30,),
    "nietzsche": (40, CHARACTERS),
    "imdb": (100,),
}
EPOCH_ROWS = {"mnist": 60_000, "cifar10": 50_000, "atlas": 250_000, "nietzsche": 200_000, "imdb": 25_000}
"""The rows in each published training set. The book's count is rounded."""


@dataclass(frozen=True)
class Workload:
    dataset: str
    input_shape: Shape
    batch_size: int
    default_steps: int
    """The steps that a race times. They take the fastest peer a second or two, on two cores."""
    layers: tuple[Layer, ...]

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def input_type(self) -> str:
        """The inputs' dtype. Images and one-hot sequences are bytes."""
        if isinstance(self.layers[0], Embedding):
            return "int32"
        return "float32" if len(self.input_shape) == 1 else "uint8"

    @property
    def is_binary(self) -> bool:
        return self.layers[-1] == Dense(1, "sigmoid")

    def weights(self) -> Iterator[WeightSpec]:
        shape = self.input_shape
        for layer in self.layers:
            yield from weights_of(layer, shape)
            shape = shape_after(layer, shape)

    def initial_weights(self) -> list[Array]:
        """Return the weights that every contender starts from, the same at every call."""
        random = np.random.default_rng(0)
        return [_initial(weight, random) for weight in self.weights()]

    @property
    def operations(self) -> int:
        """The textbook multiplications and additions of a training step's products.

        Each product is done forwards and for two gradients. The first has no gradient for its input.
        """
        products = [2 * math.prod(weight.shape) * weight.uses for weight in self.weights()]
        return self.batch_size * (3 * sum(products) - products[0])

    @property
    def state_bytes(self) -> int:
        """The size of the weights and of Adam's two moments."""
        return 3 * 4 * sum(math.prod(weight.shape) for weight in self.weights())

    @property
    def min_traffic_bytes(self) -> int:
        """A step must read its batch, and read and write its state. Activations might stay in cache."""
        row_bytes = math.prod(self.input_shape) * np.dtype(self.input_type).itemsize
        return self.batch_size * row_bytes + 2 * self.state_bytes


def _initial(weight: WeightSpec, random: np.random.Generator) -> Array:
    if weight.kind == "bias":
        return np.zeros(weight.shape, np.float32)
    if weight.kind == "gate_bias":  # The forget gate starts open.
        return np.repeat(np.array([0, 1, 0, 0], np.float32), weight.shape[0] // 4)
    *window, inputs, outputs = weight.shape
    limit = 0.05 if weight.kind == "table" else math.sqrt(6 / (math.prod(window) * (inputs + outputs)))
    return (2 * random.random(weight.shape, np.float32) - 1) * limit


def _workload(dataset: str, batch_size: int, steps: int, *layers: Layer) -> Workload:
    return Workload(dataset, ROW_SHAPES[dataset], batch_size, steps, layers)


def random_cnn(seed: int) -> Workload:
    """Draw a network that nobody chose, to show whether speed comes from general rules."""
    random = Random(seed)
    dataset, batch_size = random.choice(["mnist", "cifar10"]), random.choice([32, 64, 128])
    shape: Shape = ROW_SHAPES[dataset]
    layers: list[Layer] = []

    def add(layer: Layer) -> None:
        nonlocal shape
        layers.append(layer)
        shape = shape_after(layer, shape)

    for depth in range(random.randint(2, 5)):
        size = random.choice([1, 3, 3, 5] if depth else [3, 5])
        is_unpadded = random.random() < 0.5
        stride = random.choice([1, 1, 2])
        filters = random.randint(7, 32 * (depth + 1))
        if shape[0] < 10:  # A small image must not shrink further.
            is_unpadded, stride = False, 1
        add(Conv(filters, "valid" if is_unpadded else "same", size, stride))
        if random.random() < 1 / 3 and shape[0] >= 6:
            add(MaxPool())
    add(Flatten() if math.prod(shape) <= 16_384 else GlobalAverage())
    if random.random() < 0.5:
        add(Dense(random.randint(24, 200)))
    drawn = _workload(dataset, batch_size, 1, *layers, Dense(10, "softmax"))
    peer_seconds = 3e-3 + drawn.operations / 60e9
    return replace(drawn, default_steps=max(round(1 / peer_seconds), 8))


RANDOM_CNNS = {f"random_cnn_{seed}": random_cnn(seed) for seed in range(10)}

WORKLOADS = {
    "mnist_cnn": _workload(
        *("mnist", 128, 20),
        *(Conv(32), Conv(64), MaxPool(), Dropout(0.25)),
        *(Flatten(), Dense(128), Dropout(0.5), Dense(10, "softmax")),
    ),
    "cifar_cnn": _workload(
        *("cifar10", 32, 60),
        *(Conv(32, "same"), Conv(32), MaxPool(), Dropout(0.25)),
        *(Conv(64, "same"), Conv(64), MaxPool(), Dropout(0.25)),
        *(Flatten(), Dense(512), Dropout(0.5), Dense(10, "softmax")),
    ),
    "mnist_mlp": _workload(
        *("mnist", 128, 468),
        *(Flatten(), Dense(512), Dropout(0.2), Dense(512), Dropout(0.2), Dense(10, "softmax")),
    ),
    "higgs_mlp": _workload("atlas", 128, 4000, Dense(64), Dense(64), Dense(64), Dense(2, "softmax")),
    "char_lstm": _workload("nietzsche", 128, 40, LSTM(128), Dense(CHARACTERS, "softmax")),
    "imdb_lstm": _workload(
        "imdb", 32, 40, Embedding(WORDS, 128), LSTM(64, directions=2), Dropout(0.5), Dense(1, "sigmoid")
    ),
    "cifar_resnet": _workload(
        *("cifar10", 64, 24),
        *(NormalizedConv(16), Residual(16), Residual(32, 2), Residual(64, 2)),
        *(GlobalAverage(), Dense(10, "softmax")),
    ),
    **RANDOM_CNNS,
}

DEFAULT_WORKLOADS = tuple(name for name in WORKLOADS if name not in RANDOM_CNNS)
VARIED = ("cifar_resnet", *RANDOM_CNNS)
"""A race reports the geometric mean of its lead on these."""
GPU_WORKLOADS = ("mnist_cnn", "mnist_mlp", "cifar_cnn")
"""The workloads that `make gpu-check` has time for."""
GROUPS = {"all": tuple(WORKLOADS), "varied": VARIED}


def expand_groups(names: Iterable[str]) -> list[str]:
    """Replace each group's name by its workloads, drop repeats, and refuse a name that is unknown."""
    workloads = list(dict.fromkeys(member for name in names for member in GROUPS.get(name, [name])))
    for name in workloads:
        if name not in WORKLOADS:
            raise AdamasError(
                f"There is no workload {name!r}: choose from {', '.join([*WORKLOADS, *GROUPS])}."
            )
    return workloads
