"""`adamas predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import adamas as ad
from adamas.cli import options
from adamas.cli.reading import with_reading_flags
from adamas.extras import require


@with_reading_flags
def predict(
    model: Annotated[Path, typer.Argument(help="A model's file.", metavar="MODEL")],
    sources: Annotated[
        list[str], typer.Argument(help="Tables, images, shards or a server's address.", metavar="DATA")
    ],
    keep: Annotated[
        list[str] | None,
        typer.Option("--keep", "--id", help="A column to pass through, such as an id. May be repeated."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write this .csv or .parquet file instead.")] = None,
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Leave the row of an unreadable image empty.")
    ] = False,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Print a row of CSV for each row or image: the prediction, and each class's probability."""
    require("polars", "Predicting from files")
    from adamas.cli import labelled, outputs, sheets
    from adamas.data.images import is_images
    from adamas.data.pipeline import facts
    from adamas.inference import result_tables

    loaded, are_images = ad.load(model, device), is_images(sources)
    kept = list(dict.fromkeys(["path"] * are_images + (keep or [])))
    if out:
        outputs.check_apart({"--out": out}, [str(model), *sources], overwrite)
        unread = set(facts.given_columns(own)) - set(own.columns) if (own := loaded.pipeline) else set()
        sheets.check_destination(out, {*kept, *unread}, overwrite)
    if loaded.pipeline is not None:
        labelled.check_places(sources, loaded.pipeline, reading)
    is_typed = out is not None and out.suffix.lower() == ".parquet"
    source = sources if len(sources) > 1 else sources[0]
    unreadable = "skip" if skip_unreadable else None
    table = result_tables.table_of(
        loaded._state, loaded._predicting(None), source, kept, reading, not is_typed, unreadable
    )
    if out:
        sheets.save(table, out)
    else:
        sheets.write_csv(table, sys.stdout.buffer, sys.stdout.isatty())
