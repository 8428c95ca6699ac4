"""`adamas prepare`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import adamas as ad
from adamas.cli import job, options
from adamas.cli.reading import with_reading_flags
from adamas.cli.terminal import tell
from adamas.destinations import as_path
from adamas.extras import require


@with_reading_flags
def prepare(
    sources: Annotated[list[str], typer.Argument(help="Tables, or a folder of images.", metavar="DATA")],
    out: Annotated[Path, typer.Option(help="The folder to make.")],
    target: options.Target = None,
    weight: options.WeightSpec = None,
    balance: options.Balance = False,
    drop: options.Drop = None,
    task: options.Kind = "auto",
    image_size: options.ImageSize = None,
    skip_unreadable: options.SkipUnreadable = False,
    pipeline: Annotated[
        Path | None,
        typer.Option(
            help="Use the pipeline in this JSON file, model or folder of shards, fitting it if need be."
        ),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace shards that are there.")] = False,
    *,
    reading: dict[str, Any],
    roles: dict[str, str],
) -> None:
    """Transform data once, into memory-mapped shards to train from. mpiexec or srun shares out the files."""
    with job.joined("preparing shards") as ranks:
        if ranks.count > 1:
            from adamas.devices.cpu.system import thread_count

            os.environ.setdefault("POLARS_MAX_THREADS", str(thread_count()))
        require("polars", "Preparing shards")
        from adamas.cli.labelled import Labelled, further_rows
        from adamas.cli.tasks import Material, Task
        from adamas.data.pipeline.tables import opened
        from adamas.data.shards.transforming import write_table
        from adamas.data.shards.writing import check_destination
        from adamas.distributed import pipelines

        asked = Task(
            sources, target, weight, balance, drop or [], task, image_size, skip_unreadable, reading, roles
        )
        ranks.agree("starting to prepare shards", {"arguments": repr((asked, pipeline is None))})
        check_destination(folder := as_path(out, "a folder").resolve(), overwrite, ranks)
        if pipeline is None:
            material = Material(asked, ranks=ranks)
            rows, chosen = material.rows, material.pipeline
        elif any((target, weight, balance, drop, image_size, skip_unreadable, task != "auto")):
            raise ad.AdamasError(
                "--pipeline says what to learn, so it cannot go with --target, --drop and their kind."
            )
        else:
            division = pipelines.division_for(
                chosen := _stored(as_path(pipeline, "a pipeline")), sources, ranks
            )
            if division.is_whole and ranks.count > 1:
                tell("A Window looks across rows, so rank 0 reads all the files.")
            if chosen.is_fitted:
                rows = further_rows(sources, chosen, reading, division)
            else:
                rows = Labelled(opened(sources, None, reading, division), None, ranks)
        write_table(rows, chosen if chosen.is_fitted else pipelines.fitted(chosen, rows), folder, overwrite)
    if ranks.rank == 0:
        shards = ad.data.Shards(folder)
        tell(f"Wrote {len(shards):,} rows of shape {shards.shape} in {out}.")


def _stored(path: Path) -> "ad.data.Pipeline":
    from adamas.formats.native import model_file

    if path.is_dir():
        found = ad.data.Shards(path).pipeline
    elif path.suffix.lower() == ".json":
        found = ad.data.Pipeline.load(path)
    else:
        found = model_file.read(path, lambda _: None).preprocessing.pipeline
    if found is None:
        raise ad.AdamasError(f"{path} holds no pipeline.")
    return found
