"""The rows of a race, saved by the parent so that every contender loads the same bytes."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.workloads import WORKLOADS, Array

HELD_OUT_ROWS = 2048

Split = tuple[Array, Array]


@dataclass(frozen=True)
class Rows:
    images: Array
    labels: Array
    held_out_images: Array
    held_out_labels: Array

    @classmethod
    def draw(cls, train: Split, test: Split, steps: int, batch_size: int) -> Self:
        """Whole batches, the same at every call. A data set too small for `steps` is repeated."""
        held_out_steps = max(1, min(HELD_OUT_ROWS, len(test[1])) // batch_size)
        return cls(*_draw(train, steps * batch_size), *_draw(test, held_out_steps * batch_size))

    def save(self, folder: Path) -> None:
        for field in fields(self):
            np.save(folder / f"{field.name}.npy", getattr(self, field.name))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(np.load(folder / f"{field.name}.npy") for field in fields(cls)))


def tinted(split: Split) -> Split:
    """MNIST digits padded to CIFAR-10's 32x32x3, each in a colour of its own: the same work for a network."""
    images, labels = split
    colours = np.random.default_rng(0).uniform(0.25, 1, (len(images), 1, 1, 3)).astype(np.float32)
    return (np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0))) * colours).astype(np.uint8), labels


def save_rows(name: str, data: Path | None, steps: int, folder: Path) -> str:
    """Save a workload's rows in `folder / name`, and say what they are. Nothing is downloaded."""
    from adamas.data import datasets

    workload = WORKLOADS[name]
    dataset = workload.dataset if data else "mnist-sample"
    train, test = datasets.load(dataset, data)
    if not data and workload.dataset == "cifar10":
        train, test, dataset = tinted(train), tinted(test), "mnist-sample padded and tinted (not CIFAR-10)"
    (folder / name).mkdir()
    Rows.draw(train, test, steps, workload.batch_size).save(folder / name)
    return dataset


def _draw(split: Split, count: int) -> Split:
    images, labels = split
    chosen = np.resize(np.random.default_rng(0).permutation(len(labels)), count)
    return images[chosen], labels[chosen].astype(np.int32)
