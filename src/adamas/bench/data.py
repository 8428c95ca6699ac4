"""The rows that the workloads train on. The parent saves them, so every contender loads the same bytes."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from adamas.bench.workloads import CHARACTERS, ROW_SHAPES, WORDS, Array

HELD_OUT_ROWS = 2048

Split = tuple[Array, Array]
"""Inputs and their labels."""


@dataclass(frozen=True)
class BenchData:
    inputs: Array
    labels: Array
    held_out_inputs: Array
    held_out_labels: Array
    has_repeats: bool = False
    """Whether the data set was too small for the steps, so that training on all of these rows overfits."""

    @classmethod
    def sample(cls, train: Split, test: Split, steps: int, batch_size: int) -> Self:
        """Return `steps` batches of training rows and some batches of test rows, the same at every call."""
        rows = steps * batch_size
        held_out_steps = max(1, min(HELD_OUT_ROWS, len(test[1])) // batch_size)
        return cls(*_sample(train, rows), *_sample(test, held_out_steps * batch_size), rows > len(train[1]))

    def save(self, folder: Path) -> None:
        for field in fields(self):
            np.save(folder / f"{field.name}.npy", getattr(self, field.name))

    @classmethod
    def load(cls, folder: Path) -> Self:
        x, y, x_test, y_test, has_repeats = (np.load(folder / f"{field.name}.npy") for field in fields(cls))
        return cls(x, y, x_test, y_test, bool(has_repeats))


def _sample(split: Split, count: int) -> Split:
    inputs, labels = split
    rows = np.resize(np.random.default_rng(0).permutation(len(labels)), count)
    return inputs[rows], labels[rows].astype(np.int32)


def substitute_for(dataset: str) -> tuple[Split, Split, str]:
    """Return learnable training and test rows of a data set's shape, with no download, and a description."""
    if dataset in _SYNTHETIC:
        inputs, labels = _SYNTHETIC[dataset](np.random.default_rng(0))
        return *hold_out_last(inputs, labels), f"made-up rows (not {dataset})"
    from adamas.data import datasets

    train, test = datasets.load("mnist-sample")
    if dataset == "mnist":
        return train, test, "mnist-sample"
    return tinted(train), tinted(test), "mnist-sample padded and tinted (not CIFAR-10)"


def hold_out_last(inputs: Array, labels: Array) -> tuple[Split, Split]:
    """Split the rows into training rows and, from their end, test rows."""
    cut = -min(HELD_OUT_ROWS, len(labels) // 5)
    return (inputs[:cut], labels[:cut]), (inputs[cut:], labels[cut:])


def tinted(split: Split) -> Split:
    """Pad MNIST digits to CIFAR-10's 32x32x3, and give each a random colour."""
    images, labels = split
    colours = np.random.default_rng(0).uniform(0.25, 1, (len(images), 1, 1, 3)).astype(np.float32)
    return (np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0))) * colours).astype(np.uint8), labels


def passages(characters: Array) -> Split:
    """Return a one-hot window from every third character of a text, with the next character as its label."""
    length = ROW_SHAPES["nietzsche"][0]
    one_hot = np.eye(CHARACTERS, dtype=np.uint8)[characters[:-1]]
    windows = np.lib.stride_tricks.sliding_window_view(one_hot, length, axis=0).transpose(0, 2, 1)
    return windows[::3], characters[length::3]


def _synthetic_events(random: np.random.Generator) -> Split:
    x = random.standard_normal((50_000, *ROW_SHAPES["atlas"]), np.float32)
    return x, x[:, 0] + x[:, 1] * x[:, 2] + random.standard_normal(len(x)) > 0


def _synthetic_book(random: np.random.Generator) -> Split:
    words = [np.append(_zipf(random, CHARACTERS - 1, size) + 1, 0) for size in random.integers(2, 9, 500)]
    return passages(np.concatenate([words[word] for word in _zipf(random, len(words), 20_000)]))


def _synthetic_reviews(random: np.random.Generator) -> Split:
    """Return random tokens, of which a tenth have the parity of their row's label."""
    tokens = _zipf(random, WORDS, (12_000, *ROW_SHAPES["imdb"]))
    labels = random.integers(0, 2, 12_000)
    informative = tokens // 2 * 2 + labels[:, None]
    return np.where(random.random(tokens.shape) < 0.1, informative, tokens).astype(np.int32), labels


def _zipf(random: np.random.Generator, limit: int, shape: int | tuple[int, ...]) -> Array:
    """Draw integers below `limit` by Zipf's law, which the words of a language follow."""
    weights = 1 / np.arange(1, limit + 1)
    return random.choice(limit, shape, p=weights / weights.sum())


_SYNTHETIC = {"atlas": _synthetic_events, "nietzsche": _synthetic_book, "imdb": _synthetic_reviews}
