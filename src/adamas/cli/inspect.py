"""`adamas inspect`."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adamas import data
from adamas.cli.options import flag
from adamas.cli.reading import with_reading_flags
from adamas.cli.terminal import printable
from adamas.errors import AdamasError
from adamas.extras import require

if TYPE_CHECKING:
    from adamas.data.summary import ColumnSummary, Summary

_FREQUENT_SHOWN, _FREQUENT_IN_JSON = 3, 20


@with_reading_flags
def inspect(
    files: Annotated[
        list[str],
        typer.Argument(
            help="Tables, globs or folders, images, or one model file, folder of shards or server's address.",
            metavar="DATA",
        ),
    ],
    as_json: Annotated[bool, flag("Print JSON.", "--json")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Show a table's columns, with their types, ranges and frequent values, or a model's layers."""
    from adamas.destinations import as_path
    from adamas.formats.foreign import is_model

    if any(is_model(as_path(name, "a table or a model")) for name in files):
        if len(files) > 1:
            raise AdamasError("Inspect a model file alone. Only tables are inspected together.")
        print(_describe_model(files[0], as_json))
        return
    require("polars", "Inspecting data")
    from adamas.data.images.folders import is_images
    from adamas.data.shards.flight.addresses import is_served
    from adamas.data.shards.folder import is_shards
    from adamas.data.summary import summarize
    from adamas.data.tables.reader import open_table

    if any(is_shards(name) or is_served(name) for name in files):
        if len(files) > 1:
            raise AdamasError("Inspect shards alone. Only tables are inspected together.")
        print(_describe_shards(data.Shards(files[0]), as_json))
        return
    # A stray word or a row of totals stops other commands. Here it is a warning, so that the table is shown.
    table = data.read_images(files) if is_images(files) else open_table(files, lenient=True, **reading)
    summary = summarize(table)
    print(_table_json(summary) if as_json else _table_text(summary))


def _describe_model(name: str, as_json: bool) -> str:
    from adamas.training import storage
    from adamas.training.reports import text

    contents, _ = storage.read(name)
    network, preprocessing = contents.network, contents.preprocessing
    if not as_json:
        return _with_pipeline(text.summary(network), preprocessing.labels, preprocessing.pipeline)
    layers = [
        {"name": layer.name, "type": layer.kind, "output": _shape(layer.output.shape), "parameters": count}
        for layer, count in zip(network.layers, text.parameter_counts(network), strict=True)
    ]
    inputs = [{"name": port.name, "shape": _shape(port.value.shape)} for port in network.inputs]
    record = preprocessing.record and {k: v for k, v in preprocessing.record.items() if k != "learned"}
    document = {"inputs": inputs, "layers": layers, "parameters": network.parameter_count}
    return json.dumps(document | {"labels": preprocessing.labels, "pipeline": record}, indent=2)


def _describe_shards(shards: "data.Shards", as_json: bool) -> str:
    labels = shards.pipeline.labels if shards.pipeline else None
    if as_json:
        return json.dumps({"rows": len(shards), "shape": shards.shape, "labels": labels}, indent=2)
    return _with_pipeline(f"{_counted(len(shards), 'row')} of shape {shards.shape}", labels, shards.pipeline)


def _with_pipeline(heading: str, labels: Sequence[object] | None, pipeline: "data.Pipeline | None") -> str:
    lines = heading.split("\n") + ([f"labels: {', '.join(map(str, labels))}"] if labels else [])
    if pipeline:
        lines += [f"columns to predict from: {', '.join(pipeline.columns)}", "pipeline:"]
        lines += [f"  {step!r}" for step in pipeline.steps]
    return "\n".join(map(printable, lines))


def _shape(shape: tuple[int, ...]) -> list[int | None]:
    from adamas.graph.value import UNKNOWN

    return [size if 0 <= size != UNKNOWN else None for size in shape]


def _table_json(summary: "Summary") -> str:
    columns = [
        {
            "name": name,
            "type": str(column.dtype),
            "missing": column.missing,
            "infinite": column.infinite,
            "min": _json_value(column.min),
            "max": _json_value(column.max),
            "mean": _json_value(column.mean),
            "distinct": column.distinct,
            "frequent": [
                {"value": _json_value(v), "count": n} for v, n in column.frequent[:_FREQUENT_IN_JSON]
            ],
            "mean_words": column.mean_words,
            "lengths": column.lengths and asdict(column.lengths),
        }
        for name, column in summary.columns.items()
    ]
    return json.dumps({"rows": summary.rows, "columns": columns}, indent=2, allow_nan=False)


def _json_value(value: object) -> object:
    is_plain = math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str | None)
    return value if is_plain else str(value)


def _table_text(summary: "Summary") -> str:
    from adamas.training.reports.text import table

    rows: list[tuple[str, ...]] = [("column", "type", "missing", "min", "max", "mean", "distinct")]
    notes = ["frequent values", "-" * 15]
    for name, column in summary.columns.items():
        ranges = map(_format_value, (column.min, column.max, column.mean))
        rows.append((printable(name), _type(column), f"{column.missing:,}", *ranges, _distinct(column)))
        notes.append(_notes(column, summary.rows))
    lines = (f"{line}  {note}".rstrip() for line, note in zip(table(rows, 2).split("\n"), notes, strict=True))
    title = f"{_counted(summary.rows, 'row')}, {_counted(len(summary.columns), 'column')}"
    return "\n".join([title, "", *lines])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _type(column: "ColumnSummary") -> str:
    name = column.dtype.base_type().__name__
    return printable(str(column.dtype)) if name in ("List", "Array") else name


def _distinct(column: "ColumnSummary") -> str:
    from adamas.data.summary import MAX_DISTINCT

    if column.distinct is None:
        return f"over {MAX_DISTINCT:,}" if column.is_counted else ""
    return f"{column.distinct:,}"


def _notes(column: "ColumnSummary", rows: int) -> str:
    is_categorical = column.mean_words is not None or (column.distinct or math.inf) <= 20
    min_count = 1 if is_categorical else max(3, rows // 1000)  # Among many numbers, a few repeat by chance.
    shown = [(value, count) for value, count in column.frequent[:_FREQUENT_SHOWN] if count >= min_count]
    notes = [", ".join(f"{_format_value(value)} ({count:,})" for value, count in shown)]
    if column.infinite:
        notes.append(f"{column.infinite:,} infinite")
    if lengths := column.lengths:
        notes.append(f"lengths {lengths.min:,} to {lengths.max:,}, mean {lengths.mean:.3g}")
    return "; ".join(filter(None, notes))


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return repr(value) if len(value) <= 24 else f"{value[:21]!r}..."
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e16 else f"{value:.6g}"
    return "" if value is None else str(value)
