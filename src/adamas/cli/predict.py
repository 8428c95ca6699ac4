"""`adamas predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import adamas as ad
from adamas.cli import options
from adamas.cli.options import flag
from adamas.cli.reading import with_reading_flags
from adamas.extras import require


@with_reading_flags
def predict(
    model: Annotated[Path, typer.Argument(help="A model's file.", metavar="MODEL")],
    sources: Annotated[
        list[str], typer.Argument(help="Tables, images, shards or a server's address.", metavar="DATA")
    ],
    keep: Annotated[
        list[str] | None, flag("A column to pass through, such as an id. May be repeated.", "--keep", "--id")
    ] = None,
    out: Annotated[Path | None, flag("Write to this .csv or .parquet file instead of printing.")] = None,
    skip_unreadable: Annotated[
        bool, flag("Leave the row of an unreadable image empty.", "--skip-unreadable")
    ] = False,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Print a row of CSV for each row or image: the prediction, and each class's probability."""
    require("polars", "Predicting from files")
    from adamas.auto.labelled import check_headerless_columns
    from adamas.cli import outputs, prediction_files
    from adamas.data.images.folders import is_images
    from adamas.data.pipeline.pipeline import core_of

    loaded = ad.load(model, device)
    kept = list(dict.fromkeys(["path", *(keep or [])] if is_images(sources) else keep or []))
    if out:
        outputs.check_distinct({"--out": out}, [str(model), *sources], overwrite)
        pipeline = loaded.pipeline
        unread = set(core_of(pipeline).training_columns) - set(pipeline.columns) if pipeline else set()
        prediction_files.check_destination(out, {*kept, *unread}, overwrite)
    if loaded.pipeline is not None:
        check_headerless_columns(sources, loaded.pipeline, reading)
    is_parquet = out is not None and out.suffix.lower() == ".parquet"
    table = loaded._predict_table(
        sources if len(sources) > 1 else sources[0],
        kept,
        options=reading,
        keeps_text=not is_parquet,
        unreadable="skip" if skip_unreadable else None,
    )
    if out:
        prediction_files.save(table, out)
    else:
        prediction_files.write_csv(table, sys.stdout.buffer, sys.stdout.isatty())
