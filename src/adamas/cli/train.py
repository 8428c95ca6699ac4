"""`adamas train`."""

import sys
from itertools import combinations
from pathlib import Path
from typing import Annotated

import typer

import adamas as ad
from adamas.cli.recipes import RECIPES


def train(
    dataset: Annotated[str, typer.Argument(help=f"One of {', '.join(RECIPES)}. The first is included.")],
    data: Annotated[
        Path | None, typer.Option(help="A folder with the data set's files. Else they are downloaded.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Passes over the training rows. Each data set has a default.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Rows in a step. Each data set has a default.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the first weights, shuffling and dropout.")] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, opencl, or one such as cuda:1.")] = "auto",
    out: Annotated[Path | None, typer.Option(help="Save the trained model in this file.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw each epoch's loss and accuracy in this .png, .svg or .pdf file.")
    ] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Keep the state of training in this file.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint, if it exists, up to --epochs in all.")
    ] = False,
) -> None:
    """Train a convolutional network on a data set, and print its loss and accuracy on the test rows."""
    if dataset not in RECIPES:
        raise ad.AdamasError(f"Cannot train on {dataset!r}. The data sets are {', '.join(RECIPES)}.")
    if resume and checkpoint is None:
        raise ad.AdamasError("--resume needs --checkpoint FILE, the file to go on from.")
    recipe = RECIPES[dataset]()
    model = ad.Sequential([ad.Input(recipe.image), *recipe.layers], seed=seed, device=device)
    _check_files(out, plot, checkpoint)
    (x, y), test = ad.datasets.load(dataset, data)
    print(
        f"Training {model.count_params():,} parameters on {len(x):,} images, on {model.device}.",
        file=sys.stderr,
    )
    history = model.fit(
        x,
        y,
        batch_size or recipe.batch_size,
        epochs or recipe.epochs,
        optimizer=recipe.optimizer,
        metrics=["accuracy"],
        validation=test,
        checkpoint=checkpoint,
        resume=resume,
    )
    print(f"test loss {history['val_loss'][-1]:.4f}")
    print(f"test accuracy {history['val_accuracy'][-1]:.4f}")
    for path, save in ((out, model.save), (plot, history.plot)):
        if path is not None:
            save(path)
            print(f"Saved {path}.", file=sys.stderr)


def _check_files(out: Path | None, plot: Path | None, checkpoint: Path | None) -> None:
    """Better to refuse now than to lose a trained model."""
    from adamas import destinations
    from adamas.formats import model_file
    from adamas.training import plots

    paths = {
        "--out": out and model_file.destination(out),
        "--plot": plot and plots.check(plot),
        "--checkpoint": checkpoint and model_file.destination(checkpoint),
    }
    for (one, a), (other, b) in combinations(paths.items(), 2):
        if a and b and destinations.is_same_file(a, b):
            raise ad.AdamasError(f"{one} and {other} both name {a}. Give each its own file.")
