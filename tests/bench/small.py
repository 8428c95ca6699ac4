"""Small networks with every kind of layer. Whole-batch steps without dropout leave nothing to chance."""

import numpy as np

from adamas.bench.layers import (
    LSTM,
    Conv,
    Dense,
    Embedding,
    Flatten,
    GlobalAverage,
    MaxPool,
    NormalizedConv,
    Residual,
)
from adamas.bench.workloads import Workload

ROWS, CLASSES = 8, Dense(2, "softmax")

# Strides meet odd sides, at which PyTorch's padding is the others'.
NETWORKS = [
    Workload(
        "",
        (13, 13, 3),
        ROWS,
        1,
        (Conv(5, "same", 5, 2), Conv(3, size=1), Conv(4), MaxPool(), Flatten(), CLASSES),
    ),
    Workload(
        "", (5, 5, 3), ROWS, 1, (NormalizedConv(4), Residual(4), Residual(6, 2), GlobalAverage(), CLASSES)
    ),
    Workload("", (6,), ROWS, 1, (Embedding(9, 4), LSTM(3, directions=2), Dense(1, "sigmoid"))),
    Workload("", (6,), ROWS, 1, (Dense(5), CLASSES)),
]


def rows_of(workload):
    random, most = np.random.default_rng(0), 256 if workload.takes_images else 9
    x = random.integers(0, most, (ROWS, *workload.input_shape)).astype(workload.input_type)
    return x, random.integers(0, 2, ROWS, np.int32)


def losses(trainer_type):
    """Of the first step, and after enough for running statistics to forget their start."""
    found = []
    for workload in NETWORKS:
        trainer, rows = trainer_type(workload, 0), rows_of(workload)
        first, *_, last = (trainer.fit(*rows) for _ in range(40))
        found.append([first, last, trainer.evaluate(*rows)])
    return found
