"""Finding a column that alone gives the target away, as a simulation's weights do."""

import warnings
from collections.abc import Sequence

import numpy as np
import polars as pl

from adamas.data.pipeline.rows import listed
from adamas.data.tables.frames import frames
from adamas.distributed.portion import rows_before
from adamas.errors import DataWarning
from adamas.process_group import ProcessGroup

_SAMPLE = 4_000
_FEWEST = 50
_MOST_LEFT = 0.02
"""The share of the target's variety that a column may leave unexplained, and still be suspect."""


@np.errstate(over="ignore")
def warn_of_leaks(
    table: pl.LazyFrame, rows: int, names: Sequence[str], target: str, is_classes: bool, ranks: ProcessGroup
) -> None:
    """Sorted by such a column, each row has nearly its neighbour's target."""
    if rows < _FEWEST or not names or table.collect_schema()[target].is_nested():
        return
    random, share = np.random.default_rng(0), _SAMPLE / rows
    random.bit_generator.advance(rows_before(table, ranks))  # type: ignore[attr-defined]

    def sampled() -> list[pl.DataFrame]:
        return [
            part.filter(random.random(part.height) < share) for part in frames(table.select(target, *names))
        ]

    parts = [part for theirs in ranks.on_each("sampling rows", sampled) for part in theirs]
    # Shuffled, or rows with equal values would keep the order of a file that is sorted by its target.
    sample = pl.concat(parts).sample(fraction=1, shuffle=True, seed=0)
    y = (sample[target].rank("dense") if is_classes else sample[target]).cast(pl.Float64).to_numpy()
    if not np.isfinite(y).all():
        return

    def unevenness(ordered: np.ndarray) -> float:
        steps = np.diff(ordered)
        return float(np.count_nonzero(steps) if is_classes else steps @ steps)

    limit = _MOST_LEFT * unevenness(y)
    if leaks := [name for name in names if unevenness(y[sample[name].arg_sort().to_numpy()]) < limit]:
        warnings.warn(
            f"{target!r} can be told almost exactly from {'each of ' * (len(leaks) > 1)}{listed(leaks)} "
            "alone. If that will not be known when you predict, the results are too good: use --drop.",
            DataWarning,
            stacklevel=2,
        )
