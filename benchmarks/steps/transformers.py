"""The weights and batches of the two transformers, which are the same for every library.

A workload's `networks` are its embeddings, each of its blocks, and its head. Their arrays have Keras's order
and shapes, from which a contender reads the sizes.
"""

import math
from pathlib import Path

import numpy as np

from adamas.bench.workloads import Array
from benchmarks.harness import ROOT
from benchmarks.steps.workloads import BATCHES, LEARNING_RATE, Workload

NORM_EPSILON = 1e-5
BETA_2, WEIGHT_DECAY = 0.99, 0.1
WARM_UP_STEPS, DECAY_STEPS, LAST_RATE = 100, 1900, 1e-4
MLP_RATIO = 4
_SPREAD = 0.02


def char_gpt(
    rows: int = 12,
    width: int = 128,
    length: int = 64,
    blocks: int = 4,
    heads: int = 4,
    text: str = "",
) -> Workload:
    """Return nanoGPT's network for a CPU, and passages from the first nine tenths of a text.

    Without a text of its own, it reads this repository's guides.
    """
    random = np.random.default_rng(0)
    paths = [Path(text)] if text else sorted((ROOT / "docs" / "guides").glob("*.md"))
    alphabet, codes = np.unique(list(b"".join(path.read_bytes() for path in paths)), return_inverse=True)
    starts = random.integers(len(codes) * 9 // 10 - length, size=(BATCHES, rows, 1))
    passages = codes[starts + np.arange(length + 1)]
    networks = [
        [_normal(random, len(alphabet), width), _normal(random, length, width)],
        *(_block(random, width, heads) for _ in range(blocks)),
        [*_norm(width), *_dense(random, (width,), (len(alphabet),))],
    ]
    return Workload(networks, [(each[:, :-1].copy(), each[:, 1:].copy()) for each in passages])


def set_transformer(
    rows: int = 32, width: int = 64, length: int = 64, blocks: int = 2, heads: int = 4
) -> Workload:
    """Return a classifier of sets, and MNIST digits as sets of `length` patches of `width` pixels each."""
    from adamas.data import datasets

    random = np.random.default_rng(0)
    (images, labels), _ = datasets.load("mnist-sample")
    side, height = math.isqrt(width - 1) + 1, images.shape[1]
    down, across = np.divmod(np.arange(width), side)
    top, left = random.integers(height, size=(2, length, 1))
    chosen = random.integers(len(images), size=(BATCHES, rows))
    pixels = images.reshape(-1, height, height)[chosen][..., (top + down) % height, (left + across) % height]
    sets = (pixels / pixels.max()).astype(np.float32, order="C")
    networks = [[], *(_block(random, width, heads) for _ in range(blocks)), _dense(random, (width,), (10,))]
    return Workload(networks, list(zip(sets, labels[chosen].astype(np.int64), strict=True)))


def gpt_learning_rate(step: int) -> float:
    if step < WARM_UP_STEPS:
        return LEARNING_RATE * step / WARM_UP_STEPS
    progress = min((step - WARM_UP_STEPS) / DECAY_STEPS, 1)
    return LAST_RATE + (LEARNING_RATE - LAST_RATE) * (1 + math.cos(math.pi * progress)) / 2


def _block(random: np.random.Generator, width: int, heads: int) -> list[Array]:
    """Return a norm, the projections of queries, keys, values and results, another norm, and the MLP."""
    by_head, hidden = (heads, width // heads), (MLP_RATIO * width,)
    attention = [array for _ in range(3) for array in _dense(random, (width,), by_head)]
    attention += _dense(random, by_head, (width,))
    mlp = _dense(random, (width,), hidden) + _dense(random, hidden, (width,))
    return [*_norm(width), *attention, *_norm(width), *mlp]


def _norm(width: int) -> list[Array]:
    return [np.ones(width, np.float32), np.zeros(width, np.float32)]


def _dense(random: np.random.Generator, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> list[Array]:
    return [_normal(random, *inputs, *outputs), np.zeros(outputs, np.float32)]


def _normal(random: np.random.Generator, *shape: int) -> Array:
    return random.normal(0, _SPREAD, shape).astype(np.float32)
