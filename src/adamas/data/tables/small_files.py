"""Keeping the rows of many small files in memory, since opening each costs far more than its rows do."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from adamas.data.tables.part import FRAME_BYTES, FRAME_ROWS

Read = Callable[[list[str]], Iterator[pl.DataFrame]]

_MIN_FILES = 50
_MAX_MEAN_BYTES = 256 << 10
_MAX_BYTES = 256 << 20


def are_many_and_small(sizes: Sequence[int], ranks: int) -> bool:
    most = min(len(sizes) * _MAX_MEAN_BYTES, ranks * _MAX_BYTES // 2)
    return len(sizes) >= _MIN_FILES and sum(sizes) <= most


class Cached:
    """Reads all the columns in its first whole pass, and replays them afterwards if they fit in memory."""

    def __init__(self, read: Read, names: list[str]) -> None:
        self._read, self._names = read, names
        self._kept: list[pl.DataFrame] | None = None
        self._fits = True

    def __call__(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        if not self._fits:
            return _joined(self._read(columns))
        return (frame[columns] for frame in (self._first_pass() if self._kept is None else self._kept))

    def _first_pass(self) -> Iterator[pl.DataFrame]:
        kept, size = list[pl.DataFrame](), 0.0
        for frame in _joined(self._read(self._names)):
            kept.append(frame)
            if (size := size + frame.estimated_size()) > _MAX_BYTES:
                self._fits = False
                kept.clear()
            yield frame
        if self._fits:
            self._kept = kept


def _joined(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, rows, size = list[pl.DataFrame](), 0, 0.0
    for frame in frames:
        waiting.append(frame)
        rows, size = rows + frame.height, size + frame.estimated_size()
        if rows >= FRAME_ROWS or size >= FRAME_BYTES:
            yield pl.concat(waiting, rechunk=True)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)
