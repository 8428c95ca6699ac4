"""Rows from shards, or from a table that was transformed into a temporary file."""

import copy
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from adamas.data.batch_share import Share
from adamas.data.prefetch import Prefetch
from adamas.data.shards.store import BaseStore, Choice
from adamas.data.splits.duplicates import copies_together
from adamas.data.splits.row_hashes import ArrayRows
from adamas.data.splits.stratified import held_rows, is_held
from adamas.devices.base import Array
from adamas.training.inputs import classes
from adamas.training.inputs.examples import Examples, WeightMeans, targets_of
from adamas.training.inputs.feeds import Feed, Part, Shuffle
from adamas.training.inputs.streaming import StreamingFeed, as_part, for_steps, in_parts, renumbering
from adamas.training.objective import Objective

_ROWS_IN_A_RUN = 1024  # That one rank checks or evaluates.


class ShardFeed(StreamingFeed):
    advice = (
        "Keep the shards on a faster disk, or on a machine with the memory to cache them, "
        "or leave a core free with ADAMAS_THREADS."
    )

    def __init__(self, objective: Objective, store: BaseStore, negative_weights: str) -> None:
        super().__init__(objective, negative_weights)
        self._store, self.rows = store, store.rows
        self.chosen: Choice | None = None
        """After a split, which of the store's rows are on this side."""
        self._choice: object = None
        self._means, self._is_checked = WeightMeans(), False
        self._ahead: dict[object, Prefetch[Part]] = {}
        self._begin_with(self._examples(store.like))

    def _in_turn(self) -> Iterator[Examples]:
        store, ranks = self._store, self.ranks
        share = Share(_ROWS_IN_A_RUN * ranks.count, ranks.rank, ranks.count)
        for batch in (
            store.verified(self.chosen) if ranks.count == 1 else store.in_turn(self.chosen, 0, share)
        ):
            yield self._examples(batch, is_checked=self._is_checked and store.is_trusted)

    def split(self, share: float, seed: int, split_copies: bool = False) -> tuple[Feed, Feed]:
        def each_class() -> Iterator[Array]:
            for batch in self._store.in_turn():
                with renumbering(batch.numbers):
                    found = classes.first_classes(
                        self.objective, targets_of(self.objective, batch.y, len(batch))
                    )
                yield np.zeros(len(batch), np.int32) if found is None else found

        mask = by_row = held_rows(each_class, share, seed)
        if not split_copies:
            rows = ArrayRows(self._store.in_turn)
            mask = self.ranks.on_first(
                "looking for copies", lambda: copies_together(by_row, rows, each_class, seed)
            )
        moved = [] if np.array_equal(mask, by_row) else ["copies together"]
        kept, held_out = copy.copy(self), copy.copy(self)
        kept.chosen, held_out.chosen = (lambda rows: ~is_held(mask, rows)), (lambda rows: is_held(mask, rows))
        kept._choice = held_out._choice = [share, seed, *moved]
        return kept, held_out

    def weigh(self, class_weight: object) -> None:
        """One pass checks every row, which no epoch then need do again."""
        super().weigh(class_weight)
        self._means, self._ahead = WeightMeans(), {}  # The two sides of a split must not share these.
        if self.ranks.count > 1:
            self.ranks.on_first("verifying shards", self._verify)
        own = WeightMeans()
        for piece in self._in_turn():
            own.add(piece)
        for means in self.ranks.gather("checking shards", own):
            self._means.merge(means)
        self._means.check()
        self.rows, self._is_checked = self._means.rows, True

    def _verify(self) -> None:
        """A checksum cannot be shared out, and may take longer than ranks wait for one that is silent."""
        if self._store.is_trusted:
            deque(self._store.verified(), maxlen=0)

    def parts(self, shuffle: Shuffle, start: int, batch: int) -> Generator[Part, None, None]:
        present = self._ahead.pop((shuffle, start), None) or self._reading(shuffle, start, batch)
        self.close()
        for count, part in enumerate(self._taken(present)):
            if not count:  # So that the next epoch does not begin with a wait.
                following = shuffle and (shuffle[0], shuffle[1] + 1)
                self._ahead = {(following, 0): self._reading(following, 0, batch)}
            yield part

    def _reading(self, shuffle: Shuffle, start: int, batch: int) -> Prefetch[Part]:
        store, chosen, share = self._store, self.chosen, Share(batch, self.ranks.rank, self.ranks.count)
        windows = (
            store.shuffled(*shuffle, chosen, start, share) if shuffle else store.in_turn(chosen, start, share)
        )
        ready = (
            for_steps(self._examples(window, is_checked=store.is_trusted), self._means) for window in windows
        )
        parts = in_parts(ready, share.size)
        return Prefetch(parts if share.ranks == 1 else self._counted(parts, start, share))

    def _counted(self, parts: Iterator[Part], start: int, share: Share) -> Iterator[Part]:
        """Each with the rows of all ranks that it stands for, and a last batch that has none of its own."""
        assert self.rows is not None
        left = self.rows - start
        for part in parts:
            rows = min(-(-len(part) // share.size) * share.batch, left)
            yield replace(part, stands_for=rows)
            left -= rows
        if left:
            any_row = as_part(for_steps(self._examples(self._store.like), self._means))
            yield replace(any_row, order=any_row.order[:0], stands_for=left)

    def close(self) -> None:
        while self._ahead:
            self._ahead.popitem()[1].close()

    def digests(self, quickly: bool) -> dict[str, str]:
        """Temporary shards have no digest yet. Ranks make those together, and so need not compare them."""
        return self._digests([self._store.written_digest if quickly else self._store.digest, self._choice])
