"""The rows that are trained on, saved by the parent so that every contender loads the same bytes."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from adamas.bench.workloads import CHARACTERS, ROW_SHAPES, WORDS, Array

HELD_OUT_ROWS = 2048

Split = tuple[Array, Array]


@dataclass(frozen=True)
class Rows:
    inputs: Array
    labels: Array
    held_out_inputs: Array
    held_out_labels: Array
    repeats: bool = False
    """Whether the data set was too small for the steps, so that training on all of these overfits."""

    @classmethod
    def draw(cls, train: Split, test: Split, steps: int, batch_size: int) -> Self:
        """Whole batches, the same at every call."""
        count, held_out_steps = steps * batch_size, max(1, min(HELD_OUT_ROWS, len(test[1])) // batch_size)
        return cls(*_draw(train, count), *_draw(test, held_out_steps * batch_size), count > len(train[1]))

    def save(self, folder: Path) -> None:
        for field in fields(self):
            np.save(folder / f"{field.name}.npy", getattr(self, field.name))

    @classmethod
    def load(cls, folder: Path) -> Self:
        x, y, x_held, y_held, repeats = (np.load(folder / f"{field.name}.npy") for field in fields(cls))
        return cls(x, y, x_held, y_held, bool(repeats))


def _draw(split: Split, count: int) -> Split:
    inputs, labels = split
    chosen = np.resize(np.random.default_rng(0).permutation(len(labels)), count)
    return inputs[chosen], labels[chosen].astype(np.int32)


def stand_in(dataset: str) -> tuple[Split, Split, str]:
    """Training and test rows that need no download, and what they are. Each has something to learn."""
    if dataset in _MADE_UP:
        random = np.random.default_rng(0)
        return *held_out(*_MADE_UP[dataset](random)), f"made-up rows (not {dataset})"
    from adamas.data import datasets

    train, test = datasets.load("mnist-sample")
    if dataset == "mnist":
        return train, test, "mnist-sample"
    return tinted(train), tinted(test), "mnist-sample padded and tinted (not CIFAR-10)"


def held_out(inputs: Array, labels: Array) -> tuple[Split, Split]:
    """The last rows become the test rows."""
    cut = -min(HELD_OUT_ROWS, len(labels) // 5)
    return (inputs[:cut], labels[:cut]), (inputs[cut:], labels[cut:])


def tinted(split: Split) -> Split:
    """MNIST digits padded to CIFAR-10's 32x32x3, each in a colour of its own: the same work for a network."""
    images, labels = split
    colours = np.random.default_rng(0).uniform(0.25, 1, (len(images), 1, 1, 3)).astype(np.float32)
    return (np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0))) * colours).astype(np.uint8), labels


def passages(characters: Array) -> Split:
    """From every third place of a numbered text on, one-hot characters and the one after them."""
    length = ROW_SHAPES["nietzsche"][0]
    one_hot = np.eye(CHARACTERS, dtype=np.uint8)[characters[:-1]]
    windows = np.lib.stride_tricks.sliding_window_view(one_hot, length, axis=0).transpose(0, 2, 1)
    return windows[::3], characters[length::3]


def _events(random: np.random.Generator) -> Split:
    x = random.standard_normal((50_000, *ROW_SHAPES["atlas"]), np.float32)
    return x, x[:, 0] + x[:, 1] * x[:, 2] + random.standard_normal(len(x)) > 0


def _book(random: np.random.Generator) -> Split:
    words = [np.append(_skewed(random, CHARACTERS - 1, size) + 1, 0) for size in random.integers(2, 9, 500)]
    return passages(np.concatenate([words[word] for word in _skewed(random, len(words), 20_000)]))


def _reviews(random: np.random.Generator) -> Split:
    """A few of the words are odd or even as the label is."""
    tokens, labels = _skewed(random, WORDS, (12_000, *ROW_SHAPES["imdb"])), random.integers(0, 2, 12_000)
    telling = tokens // 2 * 2 + labels[:, None]
    return np.where(random.random(tokens.shape) < 0.1, telling, tokens).astype(np.int32), labels


def _skewed(random: np.random.Generator, kinds: int, shape: int | tuple[int, ...]) -> Array:
    """Numbers below `kinds`, as uneven as the words of a language."""
    chances = 1 / np.arange(1, kinds + 1)
    return random.choice(kinds, shape, p=chances / chances.sum())


_MADE_UP = {"atlas": _events, "nietzsche": _book, "imdb": _reviews}
