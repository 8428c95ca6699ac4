"""The feed for an iterable of batches, which is only ever read on another thread."""

import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from adamas.data import batches
from adamas.data.batch_share import BatchShare
from adamas.data.batches import Array, Batch
from adamas.data.prefetch import Prefetch, stop_if_abandoned
from adamas.data.preprocessing import Preprocessing
from adamas.errors import AdamasError
from adamas.formats.buckets import sequence_inputs
from adamas.graph.value import UNKNOWN
from adamas.training.inputs import columns
from adamas.training.inputs.digests import Digester
from adamas.training.inputs.examples import (
    Examples,
    check_examples,
    check_stored_batch,
)
from adamas.training.inputs.feed import Feed, Shuffle, stream_digests, takes_sequences
from adamas.training.inputs.source_kinds import refuse_raw_table
from adamas.training.inputs.targets import row_classes
from adamas.training.inputs.weighting import WeightMeans, class_weight_table, with_class_weights
from adamas.training.objective import Objective

_SHUFFLED_BYTES = 32 << 20  # The size of a shuffle window.
_CHUNK_BYTES = 1 << 20  # Enough rows to be worth handing from one thread to another.
_MIN_PAIRS = 2000  # With fewer pairs of rows that share a class, sorted data cannot be told from chance.


class IterableFeed(Feed):
    """Goes through the iterable again in each epoch, and checks each batch as it comes."""

    advice = (
        "Make the iterable faster or its batches larger, "
        "or write them once with ad.data.prepare and train from those shards."
    )
    rows = None

    def __init__(
        self,
        objective: Objective,
        preprocessing: Preprocessing,
        stream: object,
        negative_weights: str,
        class_weight: object = None,
        learns_columns: bool = False,
    ) -> None:
        """Wait for the first batch, which decides the types and the fixed lengths of all the others.

        `stream` is an iterable, or a function that returns one, of a user's tuples or of a pipeline's
        `Batch` objects. With `learns_columns`, `preprocessing` gains the names of the first batch's columns.
        """
        self.objective, self.preprocessing = objective, preprocessing
        self._stream, self._negative_weights, self._learns_columns = stream, negative_weights, learns_columns
        self._first_row: Batch | None = None
        # Even the first batch is read on the other thread: a generator may hold what belongs to one thread.
        self._first_pass = Prefetch(self._read_chunks())
        try:
            chunks = iter(self._first_pass)
            first_chunks = [next(chunks)]
            if takes_sequences(self.objective):  # One batch cannot show whether the lengths vary.
                first_chunks += islice(chunks, 1)
            self._class_weights = class_weight_table(self.objective, class_weight)
            self._start_from(Examples.concatenate(first_chunks))
        except BaseException:
            self.close()
            raise
        self.spec = replace(self.spec, has_class_weights=class_weight is not None)
        self._unfinished_pass: Iterator[Examples] | None = chain(first_chunks, chunks)

    def epoch(self, shuffle: Shuffle, start: int, share: BatchShare) -> Generator[Examples, None, None]:
        reader = Prefetch(
            batches.in_multiples(self._windows(shuffle, start), share.batch, Examples.concatenate)
        )
        with closing(self._timed(reader)) as parts:
            for examples in parts:
                if share.ranks > 1:
                    self.checksum = checksum_of(examples)
                yield examples

    def in_order(self, rank: int = 0, ranks: int = 1) -> Generator[Examples, None, None]:
        def sections() -> Iterator[Examples]:
            self.checksum = 0
            for chunk in self._next_pass():
                if ranks > 1:
                    self.checksum = checksum_of(chunk, self.checksum)
                yield chunk.section(rank, ranks)

        with Prefetch(sections()) as reader:
            yield from reader

    def digests(self, digester: Digester) -> dict[str, str]:
        spec = self.spec
        # Checkpoints store the digest of exactly this text.
        text = (
            f"Form(inputs={spec.inputs}, targets={spec.targets}, "
            f"has_sample_weights={spec.has_sample_weights}, has_class_weights={spec.has_class_weights})"
        )
        return stream_digests(["an iterable", text], self._negative_weights, self._class_weights)

    def close(self) -> None:
        self._first_pass.close()

    def _windows(self, shuffle: Shuffle, start: int) -> Iterator[Examples]:
        """Yield shuffled windows of rows. Weights are scaled by their mean so far in the epoch."""
        means = WeightMeans()
        first_classes = None
        window_bytes = _SHUFFLED_BYTES if shuffle else _CHUNK_BYTES
        for number, window in enumerate(_join_to_size(self._next_pass(), window_bytes)):
            if shuffle:
                seed, epoch = shuffle
                window = window[np.random.default_rng([seed, 6, epoch, number]).permutation(len(window))]
                classes = row_classes(self.objective, window.y)
                if classes is not None:
                    first_classes = classes if first_classes is None else first_classes
                    _refuse_sorted_classes(first_classes, classes)
            window = with_class_weights(window, self._class_weights)
            means.add(window)
            if start < len(window):
                yield means.scale(window)[start:]
            start = max(start - len(window), 0)
        means.check_not_zero()

    def _next_pass(self) -> Iterator[Examples]:
        chunks = self._unfinished_pass or self._read_chunks()
        self._unfinished_pass = None
        return chunks

    def _read_chunks(self) -> Iterator[Examples]:
        """Yield the first batch at once, and join the later ones into larger chunks."""
        checked = self._read_batches()
        yield next(checked)
        yield from _join_to_size(checked, _CHUNK_BYTES)

    def _read_batches(self) -> Iterator[Examples]:
        is_empty = True
        for number, item in enumerate(batches.iterate(self._stream)):
            stop_if_abandoned()
            examples = self._check(item, number)
            if examples is None:
                continue
            batch = _with_first_steps(examples)
            if self._first_row is None:
                self._first_row, self.objective = batch[:1], examples.objective
                self._fields = examples.fields
            if examples.fields != self._fields:
                raise AdamasError(f"In batch {number}, y has other keys or shapes than in the first.")
            batches.check_same_layout(self._first_row, batch, number)
            is_empty = False
            yield examples
        if is_empty:
            hint = " If it can be read only once, pass a function that makes it anew."
            raise AdamasError(f"The data has no rows.{'' if self._first_row is None else hint}")

    def _check(self, item: object, number: int) -> Examples | None:
        """Return None for an empty batch. Copy a user's, since the iterable may fill its arrays again."""
        if isinstance(item, Batch):
            return check_stored_batch(self.objective, item, self._negative_weights) if len(item) else None
        network = self.objective.unsized
        x, y, weights = batches.unpack(item, number, needs_y=self.objective.needs_targets)
        if self._learns_columns and self._first_row is None:
            self.preprocessing = columns.learn_columns(network, self.preprocessing, x, y)
        x, y = columns.bind_batch(network, self.preprocessing, x, y)
        if _has_no_rows(x):
            return None
        try:
            refuse_raw_table(x, self.preprocessing)
            return check_examples(self.objective, x, y, weights, self._negative_weights).copy()
        except AdamasError as error:
            raise AdamasError(f"In batch {number}: {error}") from None


def _with_first_steps(examples: Examples) -> Batch:
    """Return a batch with the layout that all must share, in which sequences of any length have one step."""
    objective, x, y = examples.objective, list(examples.x), list(examples.y)
    if takes_sequences(objective):
        for number in sequence_inputs(objective.unsized):
            x[number] = x[number][:, :1]
        for place, number in enumerate(objective.with_targets or ()):
            if y[place].ndim > 1 and objective.unsized.outputs[number].value.shape[1:2] == (UNKNOWN,):
                y[place] = y[place][:, :1]
    return Batch(tuple(x), tuple(y), examples.weights)


def _has_no_rows(x: Any) -> bool:
    if isinstance(x, Mapping):
        x = list(x.values())
    arrays = x if isinstance(x, list | tuple) else [x]
    return all(getattr(array, "shape", ())[:1] == (0,) for array in arrays)


def _all_arrays(examples: Examples) -> list[Array]:
    return [*examples.arrays.values(), *batches.leaves(examples.weights)]


def checksum_of(examples: Examples, checksum: int = 0) -> int:
    for array in (*_all_arrays(examples), *examples.lengths.values()):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _join_to_size(parts: Iterable[Examples], min_bytes: int) -> Iterator[Examples]:
    """Join consecutive parts until they have at least `min_bytes`. The last result may have fewer.

    Joining pads the rows to the longest, and that padding counts.
    """
    pending: list[Examples] = []
    rows = widest = 0
    for part in parts:
        row_bytes = sum(array.nbytes for array in _all_arrays(part)) // len(part)
        if row_bytes > widest and rows * row_bytes >= min_bytes:
            yield Examples.concatenate(pending)
            pending, rows = [], 0
        pending.append(part)
        rows, widest = rows + len(part), max(widest, row_bytes)
        if rows * widest >= min_bytes:
            yield Examples.concatenate(pending)
            pending, rows, widest = [], 0, 0
    if pending:
        yield Examples.concatenate(pending)


def _refuse_sorted_classes(first: Array, later: Array) -> None:
    """Raise if the classes in two shuffle windows show that the stream is sorted by class.

    In mixed data, two rows share a class as often across windows as within one, however rare a class is.
    """
    classes = max(first.max(), later.max()) + 1
    counts = np.array([np.bincount(window, minlength=classes) for window in (first, later)], float)
    rows, pairs_within = counts.sum(axis=1), (counts * (counts - 1)).sum(axis=1)
    if pairs_within.min() < _MIN_PAIRS:
        return
    chance_within = (pairs_within / (rows * (rows - 1))).mean()
    if counts[0] @ counts[1] / rows.prod() < chance_within / 2:
        raise AdamasError(
            f"The iterable is sorted by class: its first {len(first):,} rows have other classes than later "
            f"ones. Only {_SHUFFLED_BYTES >> 20} MiB are shuffled at a time, so the network would forget the "
            "earlier classes. Shuffle the source, or train from the shards that ad.data.prepare makes of it. "
            "To train in this order, pass shuffle=False."
        )
