"""`adamas train`."""

import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import adamas as ad
from adamas.cli import options
from adamas.cli.reading import with_reading_flags
from adamas.cli.recipes import RECIPES
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.training.history import History


@with_reading_flags
def train(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA...",
            help=f"Tables, a folder of images or of shards, or one of the data sets {', '.join(RECIPES)}.",
        ),
    ],
    target: options.Target = None,
    weight: options.Weight = None,
    balance: options.Balance = False,
    drop: options.Drop = None,
    task: options.Kind = "auto",
    image_size: options.ImageSize = None,
    skip_unreadable: options.SkipUnreadable = False,
    negative_weights: Annotated[str, typer.Option(help="signed, absolute or drop.")] = "signed",
    validation: Annotated[float, typer.Option(help="The share of the rows to hold out.")] = 0.2,
    group: Annotated[str | None, typer.Option(help="Hold out whole groups, by this column.")] = None,
    time: Annotated[str | None, typer.Option(help="Hold out the latest rows, by this column.")] = None,
    test: Annotated[
        list[str] | None, typer.Option(help="Score the trained model on these rows too. May be repeated.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="A folder with the data set's files. Else they are downloaded.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="The most passes over the training rows.")] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Rows in a step. The default suits the data.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the first weights, shuffling and dropout.")] = 0,
    device: options.Device = "auto",
    out: Annotated[Path | None, typer.Option(help="Save the trained model in this file.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw each epoch's loss and accuracy in this .png, .svg or .pdf file.")
    ] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Keep the state of training in this file.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint, if it exists, up to --epochs in all.")
    ] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Train a network that suits the data, and print how well it does on rows that it has not seen."""
    if resume and checkpoint is None:
        raise ad.AdamasError("--resume needs --checkpoint FILE, the file to go on from.")
    _check_files(out, plot, checkpoint, [*sources, *(test or [])])
    settings: dict[str, Any] = {
        "batch_size": batch_size,
        "epochs": epochs,
        "checkpoint": checkpoint,
        "resume": resume,
    }
    if len(sources) == 1 and sources[0] in RECIPES and not (target and Path(sources[0]).exists()):
        own = (target, weight, balance, drop, image_size, skip_unreadable, group, time, test, reading)
        if any(own) or (task, validation, negative_weights) != ("auto", 0.2, "signed"):
            raise ad.AdamasError(
                f"{sources[0]} is a built-in data set, which takes no flags for tables or images. "
                f"For a folder of that name, write ./{sources[0]}."
            )
        model, history, report = _learn_data_set(sources[0], data, settings, seed, device)
    else:
        if lacking := [
            name for name in sources if not any(map(name.count, "./\\*:")) and not Path(name).exists()
        ]:
            raise ad.AdamasError(
                f"Cannot train on {lacking[0]!r}. The data sets are {', '.join(RECIPES)}, and there is no "
                "such file."
            )
        if data is not None:
            raise ad.AdamasError("--data is for the built-in data sets. Give your own files as arguments.")
        require("polars", "Training on your own files")
        from adamas.cli import learning, tasks

        model, history, report = learning.learn(
            tasks.Task(
                sources, target, weight, balance, drop or [], task, image_size, skip_unreadable, reading
            ),
            learning.Holdout(validation, group, time, test or []),
            settings | {"negative_weights": negative_weights},
            seed,
            device,
        )
    try:
        report()
    finally:
        for path, save in ((out, model.save), (plot, history.plot)):
            if path is not None:
                save(path)
                print(f"Saved {path}.", file=sys.stderr)


def _learn_data_set(
    name: str, folder: Path | None, settings: dict[str, Any], seed: int, device: str
) -> "tuple[ad.Model, History, Callable[[], None]]":
    recipe = RECIPES[name]()
    model = ad.Sequential([ad.Input(recipe.image), *recipe.layers], seed=seed, device=device)
    (x, y), test = ad.datasets.load(name, folder)
    print(
        f"Training {model.count_params():,} parameters on {len(x):,} images, on {model.device}.",
        file=sys.stderr,
    )
    usual = {name: settings[name] or getattr(recipe, name) for name in ("batch_size", "epochs")}
    history = model.fit(
        x, y, optimizer=recipe.optimizer, metrics=["accuracy"], validation=test, **settings | usual
    )

    def report() -> None:
        print(f"test loss {history['val_loss'][-1]:.4f}")
        print(f"test accuracy {history['val_accuracy'][-1]:.4f}")

    return model, history, report


def _check_files(out: Path | None, plot: Path | None, checkpoint: Path | None, sources: list[str]) -> None:
    """Better to refuse now than to lose a trained model."""
    from adamas import destinations
    from adamas.formats import model_file
    from adamas.training import plots

    paths = {
        "--out": out and model_file.destination(out),
        "--plot": plot and plots.check(plot),
        "--checkpoint": checkpoint and model_file.destination(checkpoint),
    }
    named = [*paths.items(), *(("the data", Path(name)) for name in sources if name not in RECIPES)]
    for (one, a), (other, b) in product(paths.items(), named):
        if one != other and a and b and destinations.is_same_file(a, b):
            raise ad.AdamasError(f"{one} and {other} both name {a}. Give each its own file.")
