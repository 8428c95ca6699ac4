"""`adamas train`."""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import adamas as ad
from adamas.cli import job, options, outputs
from adamas.cli.reading import with_reading_flags
from adamas.cli.recipes import RECIPES
from adamas.destinations import as_path
from adamas.distributed import launch
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.process_group import ProcessGroup
    from adamas.training.reports.history import History


@with_reading_flags
def train(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA",
            help="Tables, a folder of images or of shards, a server's address, or one of the data sets "
            f"{', '.join(RECIPES)}.",
        ),
    ],
    target: options.Target = None,
    weight: options.WeightSpec = None,
    balance: options.Balance = False,
    drop: options.Drop = None,
    task: options.Kind = "auto",
    image_size: options.ImageSize = None,
    skip_unreadable: options.SkipUnreadable = False,
    negative_weights: Annotated[
        str, typer.Option(help="How to take negative weights: signed, absolute or drop.")
    ] = "signed",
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
    overwrite: options.Overwrite = False,
    ranks: Annotated[
        int | None, typer.Option(help="Train in this many processes, one for each GPU or share of the cores.")
    ] = None,
    local_steps: Annotated[
        int, typer.Option(min=1, help="Let ranks take this many steps apart, and then average their weights.")
    ] = 1,
    *,
    reading: dict[str, Any],
    roles: dict[str, str],
) -> None:
    """Train a network that suits the data, and print how well it does on rows that it has not seen."""
    with job.joined("training") as everyone:
        if resume and checkpoint is None:
            raise ad.AdamasError("--resume needs --checkpoint FILE, the file to go on from.")
        is_built_in = (
            len(sources) == 1 and sources[0] in RECIPES and not (target and Path(sources[0]).exists())
        )
        if everyone.rank == 0:
            _check_files(out, plot, checkpoint, [] if is_built_in else [*sources, *(test or [])], overwrite)
        own = (target, weight, balance, drop, image_size, skip_unreadable, group, time, test, reading)
        if is_built_in and (any(own) or (task, validation, negative_weights) != ("auto", 0.2, "signed")):
            raise ad.AdamasError(
                f"{sources[0]} is a built-in data set, which takes no flags for tables or images. "
                f"For a folder of that name, write ./{sources[0]}."
            )
        if not is_built_in and everyone.rank == 0:
            _check_own_files(sources, data)
        must_start = job.must_start(ranks)
        _check_ranks(ranks or everyone.count, batch_size, local_steps, is_asked=ranks is not None)
        if must_start:
            raise typer.Exit(job.start(ranks or 1))
        settings: dict[str, Any] = {"batch_size": batch_size, "epochs": epochs}
        settings |= {"checkpoint": checkpoint, "resume": resume or None, "overwrite": overwrite}
        settings |= {"distributed": True, "local_steps": local_steps} if everyone.count > 1 else {}
        if is_built_in:
            model, history, report = _learn_data_set(sources[0], data, settings, seed, device, everyone)
        else:
            require("polars", "Training on your own files")
            from adamas.cli import learning, tasks

            model, history, report = learning.learn(
                tasks.Task(
                    sources,
                    target,
                    weight,
                    balance,
                    drop or [],
                    task,
                    image_size,
                    skip_unreadable,
                    reading,
                    roles,
                ),
                learning.Holdout(validation, group, time, test or []),
                settings | {"negative_weights": negative_weights},
                seed,
                device,
                everyone,
            )
    if everyone.rank:
        return
    try:
        report()
    finally:
        for path, save in ((out, model.save), (plot, history.plot)):
            if path is not None:
                save(path, overwrite=overwrite)
                print(f"Saved {path}.", file=sys.stderr)


def _learn_data_set(
    name: str, folder: Path | None, settings: dict[str, Any], seed: int, device: str, ranks: "ProcessGroup"
) -> "tuple[ad.Model, History, Callable[[], None]]":

    recipe, load = RECIPES[name](), cache(lambda: ad.datasets.load(name, folder))
    model = ad.Sequential([ad.Input(recipe.image), *recipe.layers], seed=seed, device=device)
    ranks.on_first("loading the data set", lambda: len(load()))  # So that only one downloads it.
    (x, y), test = load()
    if ranks.rank == 0:
        where = job.whereabouts(model.device, ranks.count)
        print(
            f"Training {model.count_params():,} parameters on {len(x):,} images, on {where}.", file=sys.stderr
        )
    usual = {name: settings[name] or getattr(recipe, name) for name in ("batch_size", "epochs")}
    history = model.fit(
        x, y, optimizer=recipe.optimizer, metrics=["accuracy"], validation=test, **settings | usual
    )

    def report() -> None:
        print(f"test loss {history['val_loss'][-1]:.4f}")
        print(f"test accuracy {history['val_accuracy'][-1]:.4f}")

    return model, history, report


def _check_own_files(sources: list[str], data: Path | None) -> None:
    if lacking := [
        name for name in sources if not any(map(name.count, "./\\*:")) and not Path(name).exists()
    ]:
        raise ad.AdamasError(
            f"Cannot train on {lacking[0]!r}. The data sets are {', '.join(RECIPES)}, and there is no "
            "such file."
        )
    if data is not None:
        raise ad.AdamasError("--data is for the built-in data sets. Give your own files as arguments.")


def _check_ranks(count: int, batch_size: int | None, local_steps: int, *, is_asked: bool) -> None:
    if batch_size is not None and batch_size < count:
        raise ad.AdamasError(
            f"--batch-size is the rows of all ranks together, so {count} ranks need at least {count}, but it "
            f"is {batch_size}."
        )
    if local_steps > 1 and count == 1 and not is_asked and launch.announced_count() is None:
        raise ad.AdamasError("--local-steps is for several ranks. Give --ranks N, or use mpiexec or srun.")


def _check_files(
    out: Path | None, plot: Path | None, checkpoint: Path | None, sources: list[str], overwrite: bool
) -> None:
    """Better to refuse now than to lose a trained model."""
    from adamas.training.checkpoints.overwriting import model_destination
    from adamas.training.reports import plots

    out, plot, checkpoint = (path and as_path(path, "a file") for path in (out, plot, checkpoint))
    if plot:  # A wrong suffix comes first, since --overwrite would not mend it.
        plots.check(plot, overwrite=True)
    outputs.check_apart({"--out": out, "--plot": plot, "--checkpoint": checkpoint}, sources, overwrite)
    for path in filter(None, (out, checkpoint)):
        model_destination(path, overwrite)
    if plot:
        plots.check(plot, overwrite)
