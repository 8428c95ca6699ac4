"""The interface through which a fit or an evaluation gets its rows, and the feed for arrays."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from adamas.data.batch_share import BatchShare
from adamas.data.prefetch import Prefetch
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.formats.buckets import coarse_size_for, sequence_inputs, size_for
from adamas.training.inputs.digests import Digester, digest
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.free_form import StepObjective
from adamas.training.inputs.sized import SizeRule, row_lengths, sized
from adamas.training.inputs.spec import InputSpec
from adamas.training.inputs.weighting import WeightMeans, class_weight_table, with_class_weights
from adamas.training.objective import Objective

Shuffle = tuple[int, int] | None
"""The seed and the number of the epoch, or None to keep the rows in order."""


class Feed(ABC):
    """A source of checked rows. The functions in `opening` make feeds, and close them."""

    objective: Objective
    spec: InputSpec
    """That of the program to compile first. Sequences of other lengths go into buckets."""
    size_rule: SizeRule = staticmethod(size_for)
    _longest_row: Examples | None = None
    """If it has sequences that may be padded, the longest of the rows that it has read at first."""
    rows: int | None
    """How many rows an epoch has, or None if that is unknown until they have been read."""
    checksum = 0
    """A checksum of the rows last yielded, where ranks cannot compare their data in advance."""
    waited = 0.0
    """The seconds that training has spent waiting for rows."""
    advice = ""
    """What to tell a user whose fit waits for long."""

    @abstractmethod
    def epoch(self, shuffle: Shuffle, start: int, share: BatchShare) -> Generator[Examples, None, None]:
        """Yield the rows to train on, after the epoch's first `start`, with their scaled weights.

        Every item but the last holds a whole number of batches.
        """

    @abstractmethod
    def in_order(self, rank: int = 0, ranks: int = 1) -> Generator[Examples, None, None]:
        """Yield the rows that this rank evaluates."""

    @abstractmethod
    def digests(self, digester: Digester) -> dict[str, str]:
        """Return the digests that identify these rows as training data, by the names that messages use."""

    def validation_digest(self, digester: Digester) -> str:
        """Return the digest that identifies these rows as validation data."""
        return digest(self.digests(digester))

    def close(self) -> None:  # noqa: B027
        """Stop any thread that is reading ahead."""

    @property
    def can_pad(self) -> bool:
        return self._longest_row is not None

    def choose_buckets(self, *, always: bool, coarse: bool = False) -> None:
        """Say how to pad the rows, before anything is compiled for them.

        Args:
            always: Whether to pad even rows that all have one length.
            coarse: Whether to use only every second bucket.
        """
        if (row := self._longest_row) is None:
            return
        if coarse and row.lengths:
            self.size_rule = partial(coarse_size_for, anchor=int(row_lengths(row)[0]))
        elif coarse:
            self.size_rule = coarse_size_for
        if always or row.lengths:
            row = sized(row, self.size_rule)
            self.objective = row.objective
            self.spec = replace(self.spec, inputs=row.spec.inputs, targets=row.spec.targets)

    def _start_from(self, examples: Examples) -> None:
        """Take the objective and the spec from the first rows, or from the longest if they differ."""
        self.objective, self.spec = examples.objective, examples.spec
        if takes_sequences(examples.objective):
            rows = examples.row_numbers(slice(None))
            self._longest_row = examples[rows[[row_lengths(examples)[rows].argmax()]]]
            self.choose_buckets(always=False)

    def _timed(self, prefetch: Prefetch[Examples]) -> Generator[Examples, None, None]:
        """Yield what another thread has read, and add the time spent waiting for it to `waited`."""
        waited_before = self.waited
        with prefetch:
            for examples in prefetch:
                self.waited = waited_before + prefetch.waited
                yield examples
            self.waited = waited_before + prefetch.waited


def takes_sequences(objective: Objective) -> bool:
    """Return whether its rows may differ in length. A user's step sees its shapes, so those may not."""
    return not isinstance(objective, StepObjective) and bool(sequence_inputs(objective.unsized))


def stream_digests(identity: object, negative_weights: str, class_weights: Array | None) -> dict[str, str]:
    """Return `Feed.digests` for data that is not in memory, and that the JSON value `identity` stands for."""
    return {
        "training data": digest(identity),
        "sample weights": digest(negative_weights),
        "class weights": digest(None, [class_weights]),
    }


class ArrayFeed(Feed):
    """Yields the same arrays in every epoch, and shuffles only their order. A device needs them just once."""

    def __init__(self, examples: Examples, class_weight: object = None) -> None:
        examples = with_class_weights(examples, class_weight_table(examples.objective, class_weight))
        class_weights = examples.class_weights
        if class_weights is not None and not class_weights[examples.rows_in(slice(None))].any():
            raise AdamasError(
                "class_weight is 0 for the class of every row, so there is nothing to train on."
            )
        self._examples = examples
        self._means = WeightMeans([examples])
        self._means.check_not_zero()
        self.rows = len(examples)
        self._start_from(examples)

    @cached_property
    def training_examples(self) -> Examples:
        """All of the rows, with their scaled weights."""
        return self._means.scale(self._examples)

    def epoch(self, shuffle: Shuffle, start: int, share: BatchShare) -> Generator[Examples, None, None]:
        examples = self.training_examples
        order = np.arange(len(examples), dtype=np.int64) if examples.order is None else examples.order.copy()
        if shuffle:
            seed, epoch = shuffle
            np.random.default_rng([seed, 1, epoch]).shuffle(order)
        yield replace(examples, order=order[start:])

    def in_order(self, rank: int = 0, ranks: int = 1) -> Generator[Examples, None, None]:
        yield self._examples.section(rank, ranks)

    def digests(self, digester: Digester) -> dict[str, str]:
        examples = self._examples
        return {
            "training data": digester.of_arrays([*examples.y, *examples.lengths.values()], inputs=examples.x),
            "sample weights": digester.of_arrays([examples.weights]),
            "class weights": digester.of_arrays([examples.class_weights]),
        }

    def validation_digest(self, digester: Digester) -> str:
        examples = self._examples
        if examples.order is not None:  # These rows were held out, so the training data's digest covers them.
            return digester.of_arrays([examples.order])
        return digester.of_arrays([*examples.y, examples.weights, None], inputs=examples.x)
