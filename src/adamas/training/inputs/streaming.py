"""What is common to feeds that hold a few parts of their rows, and read the next on another thread."""

import re
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from adamas.data import batches
from adamas.data.batches import Batch
from adamas.data.prefetch import Prefetch
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.training.inputs import classes
from adamas.training.inputs.digests import digest
from adamas.training.inputs.examples import Examples, WeightMeans, examples
from adamas.training.inputs.feeds import Feed, Part
from adamas.training.objective import Objective


@contextmanager
def renumbering(numbers: Array | range | None) -> Iterator[None]:
    """Make an error name a row by its place in the whole source."""
    try:
        yield
    except AdamasError as error:
        if numbers is None:
            raise
        raise AdamasError(
            re.sub(r"^Row (\d+)", lambda row: f"Row {numbers[int(row[1])]}", str(error))
        ) from None


def examples_of(
    objective: Objective, batch: Batch, negative_weights: str, is_checked: bool = False
) -> Examples:
    with renumbering(batch.numbers):
        return examples(objective, batch.x, batch.y, batch.weights, negative_weights, is_checked)


class StreamingFeed(Feed):
    def __init__(self, objective: Objective, negative_weights: str) -> None:
        self.objective, self._negative_weights = objective, negative_weights
        self._class_weights: Array | None = None

    def _begin_with(self, first: Examples) -> None:
        self.objective, self.form = first.objective, first.form

    def _examples(self, batch: Batch, *, is_checked: bool = False) -> Examples:
        found = examples_of(self.objective, batch, self._negative_weights, is_checked)
        return classes.with_weights(found, self._class_weights)

    @abstractmethod
    def _in_turn(self) -> Iterator[Examples]:
        """This rank's rows."""

    def pieces(self) -> Generator[Examples, None, None]:
        with Prefetch(self._in_turn()) as pieces:
            yield from pieces

    def weigh(self, class_weight: object) -> None:
        self._class_weights = classes.table_of(self.objective, class_weight)
        self.form = replace(self.form, has_class_weights=class_weight is not None)

    def _taken(self, prefetch: Prefetch[Part]) -> Generator[Part, None, None]:
        before = self.waited
        with prefetch:
            for part in prefetch:
                self.waited = before + prefetch.waited
                yield part
            self.waited = before + prefetch.waited

    def _digests(self, data: object) -> dict[str, str]:
        return {
            "training data": digest(data),
            "sample weights": digest(self._negative_weights),
            "class weights": digest(None, [self._class_weights]),
        }

    def digest_for_validation(self, quickly: bool) -> str:
        return digest(self.digests(quickly))


def for_steps(found: Examples, means: WeightMeans) -> Batch:
    return Batch(found.arrays | found.scaled_weights(means), found.y, found.weights)


def in_parts(windows: Iterable[Batch], batch: int) -> Iterator[Part]:
    return map(as_part, batches.in_multiples(windows, batch))


def as_part(rows: Batch) -> Part:
    assert isinstance(rows.x, dict)
    return Part(rows.x, np.arange(len(rows), dtype=np.int64), tuple(batches.leaves(rows.y)), rows.weights)
