"""The networks that are raced, described once and in no framework's terms.

Every network takes uint8 channels-last images and scales them by `PIXEL_SCALE`. Hidden layers are
followed by ReLU, and the last by softmax cross-entropy.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

PIXEL_SCALE = 1 / 255
LEARNING_RATE = 1e-3
EPSILON = 1e-7
FILTER_SIZE = 3
POOL_SIZE = 2

GPU_TIMED_STEPS = 500
GPU_CHECKED_STEPS = 60
GPU_CHECKED_EPOCHS = 3


@dataclass(frozen=True)
class Conv:
    filters: int
    padding: Literal["valid", "same"] = "valid"


@dataclass(frozen=True)
class MaxPool:
    pass


@dataclass(frozen=True)
class Dropout:
    rate: float


@dataclass(frozen=True)
class Flatten:
    pass


@dataclass(frozen=True)
class Dense:
    units: int
    activation: Literal["relu", "softmax"] = "relu"


Layer = Conv | MaxPool | Dropout | Flatten | Dense


@dataclass(frozen=True)
class Workload:
    dataset: str
    image_shape: tuple[int, int, int]
    batch_size: int
    default_steps: int
    layers: tuple[Layer, ...]

    @property
    def is_convolutional(self) -> bool:
        return any(isinstance(layer, Conv) for layer in self.layers)

    def kernel_shapes(self) -> list[tuple[int, ...]]:
        """In Keras's layout: (height, width, in, out) for a convolution, (in, out) for a dense layer."""
        height, width, channels = self.image_shape
        shapes: list[tuple[int, ...]] = []
        for layer in self.layers:
            match layer:
                case Conv(filters, padding):
                    shapes.append((FILTER_SIZE, FILTER_SIZE, channels, filters))
                    border = FILTER_SIZE - 1 if padding == "valid" else 0
                    height, width, channels = height - border, width - border, filters
                case MaxPool():
                    height, width = height // POOL_SIZE, width // POOL_SIZE
                case Flatten():
                    height, width, channels = 1, 1, height * width * channels
                case Dense(units):
                    shapes.append((channels, units))
                    channels = units
        return shapes

    def initial_weights(self) -> list[Array]:
        """A Glorot-uniform kernel and a zero bias for each layer that has them; the same at every call."""
        random = np.random.default_rng(0)
        weights: list[Array] = []
        for shape in self.kernel_shapes():
            *window, inputs, outputs = shape
            limit = math.sqrt(6 / (math.prod(window) * (inputs + outputs)))
            kernel = (2 * random.random(shape, np.float32) - 1) * limit
            weights += [kernel, np.zeros(outputs, np.float32)]
        return weights


WORKLOADS = {
    "mnist_cnn": Workload(
        dataset="mnist",
        image_shape=(28, 28, 1),
        batch_size=128,
        default_steps=20,
        layers=(
            *(Conv(32), Conv(64), MaxPool(), Dropout(0.25)),
            *(Flatten(), Dense(128), Dropout(0.5), Dense(10, "softmax")),
        ),
    ),
    "mnist_mlp": Workload(
        dataset="mnist",
        image_shape=(28, 28, 1),
        batch_size=128,
        default_steps=468,
        layers=(Flatten(), Dense(512), Dropout(0.2), Dense(512), Dropout(0.2), Dense(10, "softmax")),
    ),
    "cifar_cnn": Workload(
        dataset="cifar10",
        image_shape=(32, 32, 3),
        batch_size=32,
        default_steps=60,
        layers=(
            *(Conv(32, "same"), Conv(32), MaxPool(), Dropout(0.25)),
            *(Conv(64, "same"), Conv(64), MaxPool(), Dropout(0.25)),
            *(Flatten(), Dense(512), Dropout(0.5), Dense(10, "softmax")),
        ),
    ),
}
