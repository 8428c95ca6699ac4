"""What the scripts that run on the stand-in share. The networks are tiny, since it is slow."""

import contextlib
import io
import os
import traceback

import numpy as np

import adamas as ad
from adamas.devices import cuda
from adamas.training.pacing import Pace
from tests.support.guarded import assert_close

BATCH = 4
KERNELS = """
extern "C" __global__ __launch_bounds__(4, 1) void fill(float* out, unsigned offset) {
    float4 ones;
    ones.x = ones.y = ones.z = ones.w = 1;
    *(float4*)(out + offset + 4 * threadIdx.x) = ones;
}
extern "C" __global__ __launch_bounds__(4, 1) void diverge(float* out, unsigned offset) {
    if (threadIdx.x < 2) __syncthreads();
}
"""


def runtime():
    return cuda.open(0).runtime


def cnn(device):
    layers = [
        ad.Rescaling(1 / 255),
        ad.Conv2D(4, 3, activation="relu"),
        ad.Conv2D(4, 2, activation="tanh"),
        ad.MaxPooling2D(),
        ad.Dropout(0.25),
        ad.Flatten(),
        ad.Dense(3, activation="softmax"),
    ]
    return ad.Sequential([ad.Input((7, 7, 1)), *layers], seed=0, device=device)


def images(rows):
    random = np.random.default_rng(0)
    return random.integers(0, 256, (rows, 7, 7, 1), np.uint8), random.integers(0, 3, rows)


def fit(model, rows=10, epochs=1):
    options = {"loss": "cross_entropy", "optimizer": "adam", "batch_size": BATCH, "verbose": False}
    return model.fit(*images(rows), epochs=epochs, **options)["loss"]


def assert_same_weights(model, reference):
    for actual, expected in zip(model.get_weights(), reference.get_weights(), strict=True):
        assert_close(actual, expected, 1e-4)


def run_epochs_whole():
    """Otherwise the clock decides how many steps each call of a program runs."""
    Pace.runs = lambda _, start, stop, *limit: iter([slice(start, stop)])


def said_by(function):
    """Its result, and what it wrote to standard error."""
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        return function(), errors.getvalue()


def in_fork(function):
    """Whether the function returns, in a forked child."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
