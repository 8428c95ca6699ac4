"""`adamas train`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import adamas as ad


def _digit_network(seed: int, device: str) -> "ad.Sequential":
    layers = [
        ad.Rescaling(1 / 255),
        ad.Conv2D(32, 3, activation="relu"),
        ad.Conv2D(64, 3, activation="relu"),
        ad.MaxPooling2D(2),
        ad.Dropout(0.25),
        ad.Flatten(),
        ad.Dense(128, activation="relu"),
        ad.Dropout(0.5),
        ad.Dense(10, activation="softmax"),
    ]
    return ad.Sequential([ad.Input((28, 28, 1)), *layers], seed=seed, device=device)


_NETWORKS = dict.fromkeys(("mnist-sample", "mnist", "fashion-mnist"), _digit_network)


def train(
    dataset: Annotated[str, typer.Argument(help="mnist-sample (included), mnist or fashion-mnist.")],
    data: Annotated[
        Path | None, typer.Option(help="A folder with the data set's files. Else they are downloaded.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the training rows.")] = 12,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows in a step.")] = 128,
    seed: Annotated[int, typer.Option(min=0, help="Decides the first weights, shuffling and dropout.")] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, opencl, or one such as cuda:1.")] = "auto",
    out: Annotated[Path | None, typer.Option(help="Save the trained model in this file.")] = None,
) -> None:
    """Train a convolutional network on a data set, and print its loss and accuracy on the test rows."""
    if dataset not in _NETWORKS:
        raise ad.AdamasError(f"Cannot train on {dataset!r}. The data sets are {', '.join(_NETWORKS)}.")
    model = _NETWORKS[dataset](seed, device)
    if out is not None:
        _check_writable(out)
    (x, y), test = ad.datasets.load(dataset, data)
    print(
        f"Training {model.count_params():,} parameters on {len(x):,} images, on {model.device}.",
        file=sys.stderr,
    )
    history = model.fit(
        x, y, batch_size, epochs, optimizer=ad.Adam(1e-3), metrics=["accuracy"], validation=test
    )
    print(f"test loss {history['val_loss'][-1]:.4f}")
    print(f"test accuracy {history['val_accuracy'][-1]:.4f}")
    if out is not None:
        model.save(out)
        print(f"Saved {out}.", file=sys.stderr)


def _check_writable(out: Path) -> None:
    """Better to refuse now than to lose a trained model."""
    folder = Path(os.path.realpath(out)).parent
    if os.path.isdir(out):  # noqa: PTH112 - Path.is_dir raises where it may not look.
        raise ad.AdamasError(
            f"Cannot save to {out}: it is a folder. Give a file's name, such as model.safetensors."
        )
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):  # noqa: PTH112
        raise ad.AdamasError(f"Cannot save to {out}: {folder} is not a folder that you can write in.")
