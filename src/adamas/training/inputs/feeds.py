"""Where a fit or an evaluation gets its rows. Here, arrays that are all in memory."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from adamas.data.batch_share import Share
from adamas.data.splits.duplicates import array_copies_together
from adamas.devices.base import Array
from adamas.process_group import SINGLE_PROCESS
from adamas.training.inputs import classes
from adamas.training.inputs.digests import digest, quick_digest, sampled
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.spec import InputSpec
from adamas.training.objective import Objective

Shuffle = tuple[int, int] | None
"""The seed and the epoch, or None for rows in turn."""


@dataclass(frozen=True)
class Part:
    """Rows to train on. All but an epoch's last fill whole batches."""

    tables: dict[str, Array]
    """As a step reads them. It is the same object for as long as they are the same."""
    order: Array
    y: tuple[Array, ...]
    weights: Array | None
    stands_for: int | None = None
    """If it holds only one rank's share, the rows of all ranks."""

    def __len__(self) -> int:
        return len(self.order) if self.stands_for is None else self.stands_for

    def own(self, run: slice, share: Share) -> Array:
        """A rank's rows of some whole batches."""
        if self.stands_for is not None:
            return self.order[share.count(run.start) : share.count(run.stop)]
        return self.order[run] if share.ranks == 1 else self.order[run][share.places(run.start, run.stop)]


class Feed(ABC):
    """Making one checks all that can be checked before the first step."""

    objective: Objective
    form: InputSpec
    rows: int | None
    """None if it is not known until they have been read."""
    ranks = SINGLE_PROCESS
    """Those that share its rows out."""
    checksum = 0
    """Of the part or the pieces that it last gave, where ranks cannot compare their rows beforehand."""
    waited = 0.0
    """The seconds that training has waited for it."""
    advice = ""
    """For when that is long."""

    @abstractmethod
    def parts(self, shuffle: Shuffle, start: int, batch: int) -> Generator[Part, None, None]:
        """An epoch, but for its first `start` rows."""

    @abstractmethod
    def pieces(self) -> Generator[Examples, None, None]:
        """This rank's rows in turn, to evaluate."""

    @abstractmethod
    def split(self, share: float, seed: int, split_copies: bool = False) -> tuple["Feed", "Feed"]:
        """The rows to train on, and a share of each class that is held out.

        The copies of a row stay on one side, unless `split_copies` is set.
        """

    @abstractmethod
    def weigh(self, class_weight: object) -> None:
        """Get ready to train. It refuses weights that are all 0."""

    @abstractmethod
    def digests(self, quickly: bool) -> dict[str, str]:
        """What a fit that resumes must have in common with this one, or `quickly`, what another rank must."""

    @abstractmethod
    def digest_for_validation(self, quickly: bool) -> str: ...

    def close(self) -> None:  # noqa: B027
        """Stop reading ahead."""


class ArrayFeed(Feed):
    def __init__(self, examples: Examples) -> None:
        self._examples, self._tables = examples, examples.arrays
        self.objective, self.form, self.rows = examples.objective, examples.form, len(examples)

    def parts(self, shuffle: Shuffle, start: int, batch: int) -> Generator[Part, None, None]:
        order = self._examples.order()
        if shuffle:
            np.random.default_rng([shuffle[0], 1, shuffle[1]]).shuffle(order)
        yield Part(self._tables, order[start:], self._examples.y, self._examples.weights)

    def pieces(self) -> Generator[Examples, None, None]:
        yield self._examples.part(self.ranks.rank, self.ranks.count)

    def split(self, share: float, seed: int, split_copies: bool = False) -> tuple[Feed, Feed]:
        own, found = self._examples, classes.first_classes(self.objective, self._examples.y)
        is_held = classes.held_out(len(own), found, share, seed)
        if not split_copies:
            corrected = partial(array_copies_together, is_held, own.x, own.y, found, seed)
            is_held = self.ranks.on_first("looking for copies", corrected)
        kept, held_out = (replace(own, chosen=np.flatnonzero(side)) for side in (~is_held, is_held))
        return ArrayFeed(kept), ArrayFeed(held_out)

    def weigh(self, class_weight: object) -> None:
        own = self._examples = classes.weighted(self._examples, class_weight)
        self.form, self._tables = own.form, own.arrays | own.scaled_weights()

    def digests(self, quickly: bool) -> dict[str, str]:
        own, of = self._examples, quick_digest if quickly else digest
        return {
            "training data": of(None, [*self._x(quickly), *own.y]),
            "sample weights": of(None, [own.weights]),
            "class weights": of(None, [own.class_weights]),
        }

    def digest_for_validation(self, quickly: bool) -> str:
        own, of = self._examples, quick_digest if quickly else digest
        rows = (*self._x(quickly), *own.y, own.weights) if own.chosen is None else ()
        return of(None, [*rows, own.chosen])

    def _x(self, quickly: bool) -> Sequence[Array]:
        """Targets and weights are always compared whole, since every rank has read them to check them."""
        return sampled(self._examples.x, self.ranks) if quickly else self._examples.x
