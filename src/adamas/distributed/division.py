"""Dividing rows or files among ranks. Each gets a contiguous run, so rank order is the table's order."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


@dataclass(frozen=True)
class Division:
    """How some ranks divide a table."""

    ranks: ProcessGroup = SINGLE_PROCESS
    first_takes_all: bool = False
    """Whether rank 0 takes everything, and the others get a table with no rows."""

    @property
    def _shares(self) -> int:
        return 1 if self.first_takes_all else self.ranks.count

    def of_rows(self, count: int) -> range:
        """Return this rank's indices among `count` rows. The ranks' numbers of rows differ by at most one."""

        def first_row(rank: int) -> int:
            return min((count * rank + self._shares - 1) // self._shares, count)

        return range(first_row(self.ranks.rank), first_row(self.ranks.rank + 1))

    def of_files(self, paths: Sequence[Path]) -> range:
        """Return this rank's indices among the files that rank 0 found. The runs are balanced by size."""
        rank = self.ranks.rank
        sizes = self.ranks.on_first("sharing out files", lambda: [_size(path) or 0 for path in paths])
        shares = runs(sizes, self._shares)
        share = shares[rank] if rank < len(shares) else range(0)
        for index in share:
            size = _size(paths[index])
            if size != sizes[index]:
                found = "cannot find it" if size is None else f"finds {size:,}"
                raise AdamasError(
                    f"{paths[index]} has {sizes[index]:,} bytes for rank 0, but rank {rank} {found}. "
                    "Every rank must see the same files under the same names."
                )
        return share


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def runs(sizes: Sequence[int], most: int) -> list[range]:
    """Cut the indices of `sizes` into at most `most` runs, making the largest run as small as it can be."""

    def runs_within(limit: int) -> list[range]:
        starts, total = [0], 0
        for index, size in enumerate(sizes):
            total += size
            if total > limit:
                starts.append(index)
                total = size
        return list(map(range, starts, [*starts[1:], len(sizes)]))

    limits = range(max(sizes), sum(sizes) + 1)
    return runs_within(limits[bisect_left(limits, True, key=lambda limit: len(runs_within(limit)) <= most)])
