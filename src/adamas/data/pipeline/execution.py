"""Computing some columns of a graph over a table, one chunk of rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk, PassState
from adamas.data.pipeline.columns import Column, ancestors
from adamas.data.tables.table import Table, explained, frames
from adamas.errors import renumbering_rows

_CHUNK_BYTES = 48 << 20
MAX_CHUNK_ROWS = 1 << 17
_ROW_KEY = "row"
"""The key of a column that is always there, so that a frame has its height even with no other column."""


class Executor:
    """Computes the `outputs` and all that they need, in the order of `nodes`.

    `fused_inputs` are computed too, for the native kernels alone, so a column of the table among them may
    stay float32 with a divisor. An output that is a column of the table may still hold NaN.
    """

    def __init__(
        self, nodes: Iterable[Column], outputs: Sequence[Column], fused_inputs: Sequence[Column] = ()
    ) -> None:
        needed = ancestors([*outputs, *fused_inputs])
        columns = [column for column in nodes if column in needed]
        self.sources = [column for column in columns if column.is_source]
        self._need_nulls = {source for c in columns if not c.accepts_nan for source in c.inputs}
        self._only_fused = set(self.sources) - self._need_nulls - set(outputs)
        self._stages = _stages([column for column in columns if not column.is_source])
        self._kept_keys: list[set[str]] = []
        """For each stage, the keys of the earlier columns that are still needed after it."""
        live = {_ROW_KEY, *(column.key for column in (*outputs, *fused_inputs))}
        for stage in reversed(self._stages):
            live -= {column.key for column in stage}
            self._kept_keys.insert(0, set(live))
            live |= {source.key for column in stage for source in column.inputs}
        row_bytes = sum(column.row_bytes for column in columns)
        self._chunk_rows = min(max(_CHUNK_BYTES // max(row_bytes, 1), 16), MAX_CHUNK_ROWS)

    def run(self, table: Table, state: PassState, keep: Sequence[str] = ()) -> Iterator[Chunk]:
        """Yield each chunk of the table, with the further columns in `keep` among its `raw` ones.

        A chunk in which every row was dropped may lack columns.
        """
        names = list(dict.fromkeys([*(column.name for column in self.sources), *keep]))
        keys = {c.name: c.key for c in self._only_fused if c.name not in keep and c.dtype == pl.Float64}
        table, divisors = table.narrowed(keys)
        state.divisors = {keys[name]: divisor for name, divisor in divisors.items()}
        start = 0
        with closing(frames(table, self._chunk_rows, names or None)) as raw_frames:
            for raw in raw_frames:
                numbers = np.arange(start, start + raw.height)
                yield self._compute(Chunk(raw, start, pl.DataFrame({_ROW_KEY: numbers}), numbers, state))
                start += raw.height

    def _compute(self, chunk: Chunk) -> Chunk:
        with explained("run the pipeline"), renumbering_rows(lambda row: chunk.row_numbers[row]):
            chunk.frame = chunk.frame.hstack([self._load(column, chunk) for column in self.sources])
            for stage, kept_keys in zip(self._stages, self._kept_keys, strict=True):
                if len(chunk):
                    chunk.frame = _compute_stage(stage, kept_keys, chunk)
        return chunk

    def _load(self, column: Column, chunk: Chunk) -> pl.Series:
        values = chunk.raw[column.name]
        has_its_type = values.dtype == column.dtype or column.key in chunk.state.divisors
        if not has_its_type or column in self._need_nulls:
            values = dtypes.convert(column.name, values, column.dtype)
        return values.alias(column.key)


def _compute_stage(stage: Sequence[Any], kept_keys: set[str], chunk: Chunk) -> pl.DataFrame:
    if _is_expression(stage[0]):
        kept = pl.col([key for key in chunk.frame.columns if key in kept_keys])
        return chunk.frame.select(kept, **{column.key: column.compute for column in stage})
    results = {c.key: c.compute(chunk, *(chunk.frame[source.key] for source in c.inputs)) for c in stage}
    new = [values.alias(key) for key, values in results.items() if values is not None]
    return pl.DataFrame([*(old for old in chunk.frame if old.name in kept_keys), *new])


def _stages(columns: Sequence[Column]) -> list[list[Column]]:
    """Group consecutive columns that can be computed from one frame, since each call of Polars has a cost."""
    stages: list[list[Column]] = []
    current: set[Column] = set()
    for column in columns:
        if not (stages and _can_share_stage(column, stages[-1][0]) and current.isdisjoint(column.inputs)):
            stages.append([])
            current = set()
        stages[-1].append(column)
        current.add(column)
    return stages


def _can_share_stage(a: Column, b: Column) -> bool:
    return _is_expression(a) == _is_expression(b) and not a.drops_rows and not b.drops_rows


def _is_expression(column: Column) -> bool:
    return isinstance(column.compute, pl.Expr)
