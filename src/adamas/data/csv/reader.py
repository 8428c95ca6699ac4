"""Reading files into one table."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from adamas.data.csv.options import CsvOptions
from adamas.data.frames import explained


def read_csv(paths: Sequence[Path], options: CsvOptions) -> pl.LazyFrame:
    with explained(f"read {paths[0]}"):
        tables = [
            pl.read_csv(
                path.read_bytes(),
                separator=options.delimiter or ",",
                has_header=options.header is not False,
                schema_overrides=dict(options.types),
                infer_schema_length=None,
            )
            for path in paths
        ]
        return pl.concat(table.select(options.columns or tables[0].columns) for table in tables).lazy()
