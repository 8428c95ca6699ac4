"""`adamas prepare`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import adamas as ad
from adamas.auto.task import LearningTask
from adamas.cli import options
from adamas.cli.job import joined
from adamas.cli.options import flag
from adamas.cli.reading import with_reading_flags
from adamas.cli.terminal import showing_log, tell
from adamas.destinations import as_path
from adamas.devices.cpu.system import thread_count
from adamas.extras import require


@with_reading_flags
def prepare(
    sources: Annotated[list[str], typer.Argument(help="Tables, or a folder of images.", metavar="DATA")],
    out: Annotated[Path, flag("The folder of shards to write.")],
    target: options.Target = None,
    weight: options.WeightColumn = None,
    balance: options.Balance = False,
    drop: options.Drop = None,
    task: options.TaskKind = "auto",
    image_size: options.ImageSize = None,
    skip_unreadable: options.SkipUnreadable = False,
    pipeline: Annotated[
        Path | None,
        flag("Use the pipeline in this JSON file, model or folder of shards, fitting it if need be."),
    ] = None,
    overwrite: Annotated[bool, flag("Replace any shards that are in the folder.", "--overwrite")] = False,
    *,
    reading: dict[str, Any],
    roles: dict[str, str],
) -> None:
    """Transform data once, into memory-mapped shards to train from. mpiexec or srun shares out the files."""
    learning = LearningTask(
        sources, target, weight, balance, drop or [], task, image_size, skip_unreadable, reading, roles
    )
    with joined("preparing shards") as job, showing_log():
        if job.size > 1:
            os.environ.setdefault("POLARS_MAX_THREADS", str(thread_count()))
        require("polars", "Preparing shards")
        from adamas.auto.analysis import choose_pipeline
        from adamas.auto.labelled import read_for_pipeline

        folder = as_path(out, "a folder").resolve()
        job.check_preparation((learning, pipeline is None), folder, overwrite)
        if pipeline is None:
            choice = choose_pipeline(learning, scanner=job.scanner(sources, None))
            job.write_shards(choice.rows, choice.pipeline, folder, overwrite)
        elif learning.has_choices:
            raise ad.AdamasError(
                "--pipeline says what to learn, so it cannot go with --target, --drop and their kind."
            )
        else:
            stored = _load_pipeline(as_path(pipeline, "a pipeline"))
            rows = read_for_pipeline(sources, stored, reading, job.scanner(sources, stored))
            job.write_shards(rows, stored, folder, overwrite)
    if job.is_first:
        shards = ad.data.Shards(folder)
        tell(f"Wrote {len(shards):,} rows of shape {shards.shape} in {out}.")


def _load_pipeline(path: Path) -> "ad.data.Pipeline":
    """Return the pipeline of a folder of shards, a JSON file or a model's file."""
    from adamas.formats.native import model_file

    if path.is_dir():
        pipeline = ad.data.Shards(path).pipeline
    elif path.suffix.lower() == ".json":
        pipeline = ad.data.Pipeline.load(path)
    else:
        pipeline = model_file.read(path, lambda _: None).preprocessing.pipeline
    if pipeline is None:
        raise ad.AdamasError(f"{path} holds no pipeline.")
    return pipeline
