"""`adamas train` on the user's own tables, images or shards."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

import adamas as ad
from adamas.cli import networks, resuming
from adamas.cli.job import whereabouts
from adamas.cli.labelled import further_rows
from adamas.cli.tasks import Material, Task
from adamas.cli.terminal import tell
from adamas.data.pipeline import facts, versions
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.rows import listed
from adamas.data.shards.flight.addresses import is_served
from adamas.data.shards.folder import is_shards
from adamas.data.shards.shards import Shards, holding
from adamas.data.shards.store import Store
from adamas.data.shards.transforming import temporary
from adamas.data.splits.stratified import check_share
from adamas.data.splits.tables import split_at_random
from adamas.data.tables.row_order import mark_ordered
from adamas.devices.cpu.system import others_idle
from adamas.distributed.shard_exchange import handed_out
from adamas.process_group import ProcessGroup
from adamas.training.reports.history import History

Read = TypeVar("Read")
_STEPS_WORTH_A_LINE = 50


@dataclass(frozen=True)
class Holdout:
    share: float
    group: str | None
    time: str | None
    test: Sequence[str]


@dataclass(frozen=True)
class _Rows:
    pipeline: Any
    train: Shards
    validation: Shards | float


def learn(
    task: Task, holdout: Holdout, settings: dict[str, Any], seed: int, device: str, ranks: ProcessGroup
) -> tuple[ad.Model, History, Callable[[], None]]:
    """`settings` are for `fit`. Gives the model, its history, and what prints its results on rank 0."""
    check_share(holdout.share, seed)
    shards = _shards_in(task.sources)
    stored = None
    if settings["resume"]:
        stored = ranks.on_first("reading a checkpoint", lambda: resuming.stored_model(settings["checkpoint"]))
    if shards is None:
        rows = _of_files(task, holdout, seed, ranks, stored.pipeline if stored else None)
    else:
        rows = _of_shards(shards, task, holdout)
    pipeline, count, labels = rows.pipeline, len(rows.train), rows.pipeline.labels
    if isinstance(rows.validation, float):
        count = max(count - round(count * rows.validation), 1)
    test = _by_first(ranks, lambda: _test_rows(holdout.test, pipeline, task.reading))
    model = stored.to(device) if stored else networks.model_for(pipeline, count, seed, device)
    schedule = networks.Schedule.of(count, settings.pop("batch_size"), networks.is_image(pipeline.shape))
    aim = f"the classes {listed(labels)}" if labels else "a quantity"
    tell(
        f"Training {model.count_params():,} parameters on {count:,} rows, on "
        f"{whereabouts(model.device, ranks.count)}, for {aim}."
    )
    history = model.fit(
        rows.train,
        batch_size=schedule.batch_size,
        epochs=settings.pop("epochs") or schedule.epochs,
        verbose=schedule.steps >= _STEPS_WORTH_A_LINE or networks.is_image(pipeline.shape),
        loss="cross_entropy" if labels else "mse",
        metrics=["accuracy", *["roc_auc"] * (len(labels) == 2)] if labels else ["mae"],
        validation=rows.validation,
        callbacks=schedule.callbacks(),
        **settings,
    )
    best = int(np.argmin(history["val_loss"]))
    tell(f"Kept epoch {best + 1} of {len(history['val_loss'])}, which had the least validation loss.")

    def report() -> None:
        results = {name[4:]: each[best] for name, each in history.items() if name[:4] == "val_"}
        unit = facts.target_unit(pipeline)
        if unit is not None and stored and resuming.has_scaled_metrics(settings["checkpoint"]):
            results["mae"] *= unit
        _print("validation", results, pipeline)
        if test is not None:
            _print("test", model.evaluate(test, negative_weights=settings["negative_weights"]), pipeline)

    return model, history, report


def _print(side: str, results: dict[str, float], pipeline: Any) -> None:
    if (unit := facts.target_unit(pipeline)) is not None:
        results = {"rmse": math.sqrt(abs(results["loss"])) * unit, "mae": results["mae"]}
    for name, result in results.items():
        print(side, name, f"{result:.4f}" if pipeline.labels else f"{result:.5g}")


def _shards_in(sources: Sequence[str]) -> Shards | None:
    """If they are one folder of shards, or the addresses of its servers."""
    if any(map(is_served, sources)):
        return Shards(list(sources))
    return Shards(sources[0]) if len(sources) == 1 and is_shards(sources[0]) else None


def _by_first(ranks: ProcessGroup, read: Callable[[], Read]) -> Read | None:
    """Rank 0 reads, with all of the cores, and the others get None."""
    kept: list[Read] = []
    with others_idle():
        ranks.on_first("reading the data", lambda: kept.append(read()))
    return kept[0] if kept else None


def _of_files(task: Task, holdout: Holdout, seed: int, ranks: ProcessGroup, stored: Pipeline | None) -> _Rows:
    """A split goes by all of the rows, so one rank parses them. `stored` is a checkpoint's pipeline."""
    sides = _by_first(ranks, lambda: _split(task, holdout, seed, stored)) or (None, None)
    train, held_out = (holding(handed_out(side, ranks)) for side in sides)
    return _Rows(train.pipeline, train, held_out)


def _split(task: Task, holdout: Holdout, seed: int, stored: Pipeline | None) -> tuple[Store, Store]:
    if stored is None:
        material = Material(task, holdout.group, holdout.time)
        rows, chosen, features = material.rows, material.pipeline, material.features
    else:
        rows, chosen, features = resuming.rows_for(stored, task, [holdout.group, holdout.time]), stored, None
    table, (target,) = mark_ordered(rows.table), facts.targets(chosen)
    if holdout.group or holdout.time:
        train, held_out = ad.data.split(
            table, holdout.share, group=holdout.group, time=holdout.time, seed=seed
        )
    else:
        train, held_out = split_at_random(
            table,
            holdout.share,
            seed,
            target if chosen._declared.aim.task == "classification" else None,
            features=features,
            target=target,
            split_copies=stored is not None,
        )
    try:
        pipeline = stored or chosen.fit(train)
        return temporary(train, pipeline), temporary(held_out, pipeline)
    except ad.AdamasError as error:
        if str(error).startswith("Row "):  # Its number among some rows is of no use, so meet it among all.
            with rows.numbering():
                temporary(table, stored or chosen.fit(table))
        raise


def _of_shards(shards: Shards, task: Task, holdout: Holdout) -> _Rows:
    flags = (task.target, task.weight, task.balance, task.drop, task.image_size, task.skip_unreadable)
    if task.task != "auto" or any((*flags, task.roles, holdout.group, holdout.time)):
        raise ad.AdamasError(
            "Shards take no flags for tables or images. Their columns were settled when they were prepared."
        )
    if shards.pipeline is None:
        raise ad.AdamasError(f"{shards} were made of arrays, with no pipeline. Train on them from Python.")
    return _Rows(shards.pipeline, shards, holdout.share)


def _test_rows(sources: Sequence[str], pipeline: Any, reading: dict[str, Any]) -> Shards | None:
    """Read now, so that a fault in them costs no training."""
    if not sources:
        return None
    if (shards := _shards_in(sources)) is not None:
        if not (shards.pipeline and versions.same_encoding(shards.pipeline._record(), pipeline._record())):
            raise ad.AdamasError(f"{shards} were made by another pipeline. Prepare them with --pipeline.")
        return shards
    try:
        rows = further_rows(sources, pipeline, reading)
        with rows.numbering():
            return holding(temporary(rows.table, pipeline))
    except ad.AdamasError as error:
        raise ad.AdamasError(f"In the test data: {error}") from None
