"""Warning of a column that alone gives the target away, as a simulation's weights do."""

import warnings
from collections.abc import Sequence

import numpy as np
import polars as pl

from adamas.data.pipeline.messages import listed
from adamas.data.scanner import TableScanner
from adamas.data.tables.table import Table
from adamas.errors import DataWarning

_SAMPLE_ROWS = 4_000
_MIN_ROWS = 50
_MAX_UNEXPLAINED = 0.02
"""The share of the target's variation that a column may leave unexplained, and still be suspect."""


@np.errstate(over="ignore")
def warn_of_leaks(
    table: Table,
    rows: int,
    columns: Sequence[str],
    target: str,
    is_classification: bool,
    scanner: TableScanner,
) -> None:
    """Warn of each column by which, if a sample is sorted, nearly every row has its neighbour's target."""
    if rows < _MIN_ROWS or not columns or table.collect_schema()[target].is_nested():
        return
    sample = scanner.sample(table.only([target, *columns]), _SAMPLE_ROWS / rows)
    # Without shuffling, rows with equal values would keep the order of a file that is sorted by its target.
    sample = sample.sample(fraction=1, shuffle=True, seed=0)
    y = (sample[target].rank("dense") if is_classification else sample[target]).cast(pl.Float64).to_numpy()
    if not np.isfinite(y).all():
        return

    def variation(targets: np.ndarray) -> float:
        differences = np.diff(targets)
        return float(np.count_nonzero(differences) if is_classification else differences @ differences)

    limit = _MAX_UNEXPLAINED * variation(y)
    if leaks := [name for name in columns if variation(y[sample[name].arg_sort().to_numpy()]) < limit]:
        culprits = f"each of {listed(leaks)}" if len(leaks) > 1 else listed(leaks)
        warnings.warn(
            f"{target!r} can be told almost exactly from {culprits} alone. If that will not be known when "
            "you predict, the results are too good: use --drop.",
            DataWarning,
            stacklevel=2,
        )
