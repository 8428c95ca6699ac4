"""Cutting an epoch into runs of steps. Keras's adapters read the data, unless it is arrays in memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend import config
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter
from keras.src.trainers.epoch_iterator import EpochIterator

from adamas.arguments import are_whole_numbers
from adamas.devices.base import Array, Device, Memory
from adamas.training.pacing import Pace
from keras_adamas.src.errors import ArgumentError
from keras_adamas.src.training.batches import Batch

_MAX_COPIED_VIEW = 1 << 30
"""A larger view, such as the sliding windows over a series, is read a batch at a time."""


class Arrays:
    """All the rows of a data set, and the order in which each epoch takes them."""

    def __init__(self, adapter: ArrayDataAdapter) -> None:
        self._adapter = adapter
        self.rows, self.batch_size = int(adapter._num_samples), int(adapter.batch_size)
        self.read()

    def read(self) -> None:
        """Take the user's arrays as they are now. Some are copied, to another type or to a device."""
        self.whole = Batch(tree.map_structure(_as_keras_reads, self._adapter._inputs, none_is_leaf=False))
        self.are_checked = False
        """Whether a step's `DataChecks` have been applied to all the rows."""
        self._tables: dict[str, list[Memory]] = {}

    @staticmethod
    def can_hold(adapter: Any) -> bool:
        return type(adapter) is ArrayDataAdapter and all(map(_is_dense, tree.flatten(adapter._inputs)))

    def tables_on(self, device: Device) -> list[Memory]:
        if device.name not in self._tables:
            self._tables[device.name] = [device.share(array) for array in self.whole.arrays]
        return self._tables[device.name]

    def next_order(self) -> Array | None:
        """Return the order that Keras's adapter would give the rows now, or None if it does not shuffle."""
        shuffle, epoch = self._adapter._shuffle, int(self._adapter._epoch)
        if shuffle != "batch":
            return np.random.default_rng(epoch).permutation(self.rows) if shuffle else None
        batches = np.split(np.arange(self.rows), range(self.batch_size, self.rows, self.batch_size))
        return np.concatenate(
            [np.random.default_rng(epoch + n).permutation(x) for n, x in enumerate(batches)]
        )


def _is_dense(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.flags.c_contiguous or leaf.nbytes <= _MAX_COPIED_VIEW
    return leaf is None or (hasattr(leaf, "__array__") and not data_adapter_utils.is_tensorflow_ragged(leaf))


def _as_keras_reads(leaf: Any) -> Any:
    """Keras takes a pandas Series for a column, and converts narrow floats to its default type."""
    if data_adapter_utils.is_pandas_series(leaf):
        leaf = leaf.to_numpy()[:, None]
    return leaf.astype(config.floatx()) if isinstance(leaf, np.ndarray) and leaf.dtype == np.float16 else leaf


class Cursor:
    """One pass over `Arrays`. It is an iterator of batches, which can also hand out many at once."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self._start = arrays, 0

    @cached_property
    def order(self) -> Array | None:
        """As in Keras, this is settled when the pass begins."""
        return self.arrays.next_order()

    def advance(self, steps: int) -> range:
        """Return the places of the next steps' rows in the pass, or raise StopIteration if none is left."""
        start, self._start = self._start, min(self._start + steps * self.arrays.batch_size, self.arrays.rows)
        if start == self._start:
            raise StopIteration
        return range(start, self._start)

    def batch_at(self, places: range) -> Batch:
        part = slice(places.start, places.stop)
        return self.arrays.whole.take(part if self.order is None else self.order[part])

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        batch = self.batch_at(self.advance(1))
        return batch.nested(batch.arrays)


class Feed(EpochIterator):
    def __init__(self, **arguments: Any) -> None:
        if (size := arguments["batch_size"]) and not (are_whole_numbers([size]) and size > 0):
            raise ArgumentError(f"batch_size must be a whole number above 0, but is {size!r}.")
        super().__init__(**arguments)
        self._arrays = Arrays(self.data_adapter) if Arrays.can_hold(self.data_adapter) else None
        if self._arrays and not self._arrays.rows:
            raise ValueError("The data has no rows.")
        self._pace = Pace(batch=1)

    def _get_iterator(self) -> Any:
        return Cursor(self._arrays) if self._arrays else self.data_adapter.get_numpy_iterator()

    def read_again(self) -> None:
        if self._arrays:
            self._arrays.read()

    def first_batch(self) -> Batch:
        if self._arrays:
            return self._arrays.whole.take(slice(self._arrays.batch_size))
        adapter = self.data_adapter
        if isinstance(adapter, PyDatasetAdapter) and adapter.num_batches != 0:
            # Its workers would read ahead, and the next pass would begin with what they left over.
            return Batch(adapter._standardize_batch(adapter.py_dataset[0]))
        for data in adapter.get_numpy_iterator():
            return Batch(data)
        raise ValueError("The data has no batches.")

    def runs(self, *, may_join: bool) -> Iterator[tuple[int, int, Iterator[Any]]]:
        """Yield the first and the last step of each of an epoch's runs, and an iterator of their batches.

        A run has `steps_per_execution` steps. With `may_join`, arrays give as many more as fill a fraction of
        a second.
        """
        executions = self._enumerate_iterator()
        if may_join and self._arrays:
            for run in self._pace.runs(0, -(-self.num_batches // self.steps_per_execution)):
                for first, last, cursor in islice(executions, 1):
                    _ = cursor.order  # Looking ahead may end the epoch, which changes the order to come.
                    # Keeping them all would start garbage collections, whose callbacks swallow a Ctrl-C.
                    ahead = deque(islice(executions, run.stop - run.start - 1), maxlen=1)
                    yield first, ahead[0][1] if ahead else last, cursor
        yield from executions
