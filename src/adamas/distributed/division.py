"""Sharing a table's files out among ranks. Each gets a run, so their rows in turn are the table's."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


@dataclass(frozen=True)
class Division:
    ranks: ProcessGroup = SINGLE_PROCESS
    is_whole: bool = False
    """Whether rank 0 takes everything, and the others get a table with no rows."""

    def of_rows(self, count: int) -> range:
        """This rank's, of that many that cost alike."""
        takers = 1 if self.is_whole else self.ranks.count
        start, stop = (min(-(-count * (self.ranks.rank + end) // takers), count) for end in (0, 1))
        return range(start, stop)

    def of_files(self, paths: Sequence[Path]) -> range:
        """The places of this rank's, among files that rank 0 has found."""
        sizes = self.ranks.on_first("sharing out files", lambda: [_size(path) or 0 for path in paths])
        own = runs(sizes, 1 if self.is_whole else self.ranks.count)[self.ranks.rank :]
        for place in own[0] if own else ():
            if (size := _size(paths[place])) != sizes[place]:
                found = "cannot find it" if size is None else f"finds {size:,}"
                raise AdamasError(
                    f"{paths[place]} has {sizes[place]:,} bytes for rank 0, but rank {self.ranks.rank} "
                    f"{found}. Every rank must see the same files under the same names."
                )
        return own[0] if own else range(0)


UNDIVIDED = Division()


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def runs(sizes: Sequence[int], most: int) -> list[range]:
    """At most that many runs of places, whose largest total size is the least that it can be."""

    def within(limit: int) -> list[range]:
        starts, total = [0], 0
        for place, size in enumerate(sizes):
            if (total := total + size) > limit:
                starts.append(place)
                total = size
        return list(map(range, starts, [*starts[1:], len(sizes)]))

    limits = range(max(sizes), sum(sizes) + 1)
    return within(limits[bisect_left(limits, True, key=lambda limit: len(within(limit)) <= most)])
