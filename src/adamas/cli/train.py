"""`adamas train`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import adamas as ad
from adamas.auto.recipes import RECIPES
from adamas.auto.task import RANDOM_FIFTH, Holdout, LearningTask
from adamas.cli import options, outputs
from adamas.cli.job import Job, joined, must_start_ranks, start_ranks
from adamas.cli.options import flag
from adamas.cli.reading import with_reading_flags
from adamas.cli.terminal import showing_log, tell
from adamas.destinations import as_path
from adamas.devices import launcher
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.training.reports.history import History

_Trained = tuple["ad.Model", "History", Iterable[str]]
"""The lines of scores are computed as they are printed, so that other ranks do not wait for the test rows."""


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
    weight: options.WeightColumn = None,
    balance: options.Balance = False,
    drop: options.Drop = None,
    task: options.TaskKind = "auto",
    image_size: options.ImageSize = None,
    skip_unreadable: options.SkipUnreadable = False,
    negative_weights: Annotated[
        str, flag("How to treat negative weights: signed, absolute or drop.")
    ] = "signed",
    validation: Annotated[float, flag("The share of the rows to hold out.")] = 0.2,
    group: Annotated[str | None, flag("Hold out whole groups, by this column.")] = None,
    time: Annotated[str | None, flag("Hold out the latest rows, by this column.")] = None,
    test: Annotated[
        list[str] | None, flag("Score the trained model on these rows too. May be repeated.")
    ] = None,
    data: Annotated[
        Path | None, flag("A folder with the data set's files, instead of downloading them.")
    ] = None,
    epochs: Annotated[int | None, flag("The maximum number of passes over the training rows.", min=1)] = None,
    batch_size: Annotated[
        int | None, flag("The rows in each step. The default suits the data.", min=1)
    ] = None,
    seed: Annotated[int, flag("The seed of the initial weights, shuffling and dropout.", min=0)] = 0,
    device: options.Device = "auto",
    out: Annotated[Path | None, flag("Save the trained model in this file.")] = None,
    plot: Annotated[
        Path | None, flag("Draw each epoch's loss and accuracy in this .png, .svg or .pdf file.")
    ] = None,
    checkpoint: Annotated[Path | None, flag("Keep the state of training in this file.")] = None,
    resume: Annotated[
        bool, flag("Continue from the checkpoint, if it exists, up to --epochs in all.", "--resume")
    ] = False,
    overwrite: options.Overwrite = False,
    ranks: Annotated[
        int | None, flag("Train in this many processes, one for each GPU or share of the cores.")
    ] = None,
    local_steps: Annotated[
        int, flag("Average the ranks' weights only after this many steps on their own.", min=1)
    ] = 1,
    *,
    reading: dict[str, Any],
    roles: dict[str, str],
) -> None:
    """Train a network that suits the data, and print how well it does on rows that it has not seen."""
    learning = LearningTask(
        sources, target, weight, balance, drop or [], task, image_size, skip_unreadable, reading, roles
    )
    holdout = Holdout(validation, group, time)
    is_built_in = len(sources) == 1 and sources[0] in RECIPES and not (target and Path(sources[0]).exists())
    has_table_flags = learning.has_choices or reading or test or holdout != RANDOM_FIFTH
    fit_options: dict[str, Any] = {
        "epochs": epochs,
        "batch_size": batch_size,
        "negative_weights": negative_weights,
        "checkpoint": checkpoint,
        "resume": resume or None,
        "overwrite": overwrite,
    }
    with joined("training") as job, showing_log():
        if resume and checkpoint is None:
            raise ad.AdamasError("--resume needs --checkpoint FILE, the file to go on from.")
        if job.is_first:
            _check_outputs(out, plot, checkpoint, [] if is_built_in else [*sources, *(test or [])], overwrite)
        if is_built_in and (has_table_flags or negative_weights != "signed"):
            raise ad.AdamasError(
                f"{sources[0]} is a built-in data set, which takes no flags for tables or images. "
                f"For a folder of that name, write ./{sources[0]}."
            )
        if job.is_first and not is_built_in:
            _check_sources(sources, data)
        must_start = must_start_ranks(ranks)
        _check_ranks(ranks or job.size, batch_size, local_steps, is_requested=ranks is not None)
        if ranks and must_start:
            raise typer.Exit(start_ranks(ranks))
        if job.size > 1:
            fit_options |= {"distributed": True, "local_steps": local_steps}
        if is_built_in:
            model, history, scores = _train_on_built_in(job, sources[0], data, seed, device, fit_options)
        else:
            model, history, scores = _train_on_files(job, learning, holdout, test, seed, device, fit_options)
    if not job.is_first:
        return
    try:
        for line in scores:
            print(line)
    finally:
        for path, save in ((out, model.save), (plot, history.plot)):
            if path is not None:
                save(path, overwrite=overwrite)
                print(f"Saved {path}.", file=sys.stderr)


def _train_on_built_in(
    job: Job, name: str, folder: Path | None, seed: int, device: str, fit_options: dict[str, Any]
) -> _Trained:
    recipe = RECIPES[name]()
    model = recipe.build_model(seed, device)
    load = cache(lambda: ad.datasets.load(name, folder))
    images = job.broadcast("loading the data set", lambda: len(load()[0][0]))  # Only rank 0 may download it.
    if job.is_first:
        where = job.describe_device(model.device)
        print(
            f"Training {model.count_params():,} parameters on {images:,} images, on {where}.", file=sys.stderr
        )
    history = recipe.fit(model, load(), **fit_options)
    return model, history, [f"test {name} {history[f'val_{name}'][-1]:.4f}" for name in ("loss", "accuracy")]


def _train_on_files(
    job: Job,
    task: LearningTask,
    holdout: Holdout,
    test_sources: Sequence[str] | None,
    seed: int,
    device: str,
    fit_options: dict[str, Any],
) -> _Trained:
    require("polars", "Training on your own files")
    from adamas.auto.resuming import find_earlier_run
    from adamas.auto.training import AutoTrainer, best_epoch
    from adamas.auto.training_data import load_test_data, load_training_data
    from adamas.data.pipeline.messages import listed

    earlier = None
    if fit_options["resume"]:
        earlier = job.broadcast("reading a checkpoint", lambda: find_earlier_run(fit_options["checkpoint"]))
    data = load_training_data(task, holdout, seed, earlier, job.split_on_first)
    test = None
    if test_sources:
        test = job.read_on_first(lambda: load_test_data(test_sources, data.pipeline, task.read_options))
    trainer = AutoTrainer(data, seed, device, earlier)
    model, labels = trainer.model, data.pipeline.labels
    target = f"the classes {listed(labels)}" if labels else "a quantity"
    tell(
        f"Training {model.count_params():,} parameters on {data.rows:,} rows, on "
        f"{job.describe_device(model.device)}, for {target}."
    )
    history = trainer.fit(verbose=True, **fit_options)
    epochs = len(history["val_loss"])
    tell(f"Kept epoch {best_epoch(history) + 1} of {epochs}, which had the least validation loss.")

    def lines(side: str, scores: dict[str, float]) -> list[str]:
        return [f"{side} {name} {score:{'.4f' if labels else '.5g'}}" for name, score in scores.items()]

    def all_lines() -> Iterator[str]:
        yield from lines("validation", trainer.validation_scores(history))
        if test is not None:
            yield from lines(
                "test", trainer.test_scores(test, negative_weights=fit_options["negative_weights"])
            )

    return model, history, all_lines()


def _check_sources(sources: list[str], data: Path | None) -> None:
    for name in sources:
        is_bare_word = set(name).isdisjoint("./\\*:")
        if is_bare_word and not Path(name).exists():
            raise ad.AdamasError(
                f"Cannot train on {name!r}. The data sets are {', '.join(RECIPES)}, and there is no such "
                "file."
            )
    if data is not None:
        raise ad.AdamasError("--data is for the built-in data sets. Give your own files as arguments.")


def _check_ranks(count: int, batch_size: int | None, local_steps: int, *, is_requested: bool) -> None:
    if batch_size is not None and batch_size < count:
        raise ad.AdamasError(
            f"--batch-size is the rows of all ranks together, so {count} ranks need at least {count}, but it "
            f"is {batch_size}."
        )
    if local_steps > 1 and count == 1 and not is_requested and launcher.announced_count() is None:
        raise ad.AdamasError("--local-steps is for several ranks. Give --ranks N, or use mpiexec or srun.")


def _check_outputs(
    out: Path | None, plot: Path | None, checkpoint: Path | None, sources: list[str], overwrite: bool
) -> None:
    """Refuse an output that cannot be written before training, so that no trained model is lost."""
    from adamas.training.checkpoints.overwriting import model_destination
    from adamas.training.reports import plots

    out, plot, checkpoint = (path and as_path(path, "a file") for path in (out, plot, checkpoint))
    if plot:  # A wrong suffix comes first, since --overwrite would not mend it.
        plots.check(plot, overwrite=True)
    outputs.check_distinct({"--out": out, "--plot": plot, "--checkpoint": checkpoint}, sources, overwrite)
    for path in filter(None, (out, checkpoint)):
        model_destination(path, overwrite)
    if plot:
        plots.check(plot, overwrite)
