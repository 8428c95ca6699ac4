"""Telling what kind of data a user gave, and making its feed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from adamas.data import batches
from adamas.data.legend import Legend
from adamas.data.shards.folder import is_shards, spooled
from adamas.data.shards.shards import Shards
from adamas.data.shards.store import Store
from adamas.data.tables import is_table
from adamas.errors import AdamasError
from adamas.nn.network import Network
from adamas.training import legends
from adamas.training.examples import examples
from adamas.training.feeds import ArrayFeed, Feed
from adamas.training.objective import Objective
from adamas.training.streaming import IterableFeed, ShardFeed


def store_of(x: object, legend: Legend | None = None) -> Store | None:
    """That of shards, or of their folder. They must have been made by the `legend`'s pipeline, if by any."""
    shards = Shards(x) if is_shards(x) else x  # type: ignore[arg-type]
    if not isinstance(shards, Shards):
        return None
    own = shards._store.legend
    if legend and legend.record and own.record and own != legend:
        raise AdamasError(
            f"{shards} were made by another pipeline than the model's, so their numbers mean other things. "
            "Prepare them with the same fitted pipeline (adamas prepare --pipeline)."
        )
    return shards._store


def is_rows(x: Any, network: Network, legend: Legend) -> bool:
    """Whether these are raw rows. Without a pipeline, a frame in memory is only an array."""
    if is_table(x):
        return legend.record is not None or not hasattr(x, "__array__")
    if legend.record is None:
        return False
    if isinstance(x, Mapping):
        is_arrays = all(getattr(own, "ndim", 0) > 1 for own in x.values())
        return not is_arrays or x.keys() != {port.name for port in network.inputs}
    is_records = isinstance(x, np.ndarray) and x.dtype.names is not None
    return is_records or (isinstance(x, list) and bool(x) and isinstance(x[0], Mapping))


@dataclass(frozen=True)
class Sources:
    objective: Objective
    legend: Legend
    negative_weights: str

    def for_training(self, x: Any, y: object, pipeline: object) -> "Sources":
        """With the legend that a fit on this data leaves the model with."""
        legend = self.legend if pipeline is None else Legend.of(pipeline)
        if y is None and (store := store_of(x, legend)):
            legend = store.legend if store.legend.record else legend
        elif y is None and legend.record is None and is_table(x):
            legend = legends.for_images(self.objective.unsized, x, legend.labels)
        if legend is not self.legend:
            legends.check(self.objective.unsized, legend)
        return replace(self, legend=legend)

    def feed(self, x: Any, y: object, weights: object, passes: int | None) -> Feed:
        """`passes` is the number of epochs, or None for one evaluation."""
        objective, negative = self.objective, self.negative_weights
        store, is_raw = store_of(x, self.legend), is_rows(x, objective.unsized, self.legend)
        if y is not None and not store and not is_raw and not isinstance(x, Iterator):
            return ArrayFeed(examples(objective, x, y, weights, negative))
        if not store and not is_table(x) and not is_raw and not batches.is_stream(x) and not _is_batches(x):
            raise AdamasError(
                "y is missing. Only shards, a table and an iterable of batches (x, y) bring their own."
            )
        if y is not None or weights is not None:
            raise AdamasError(
                "Shards, tables and iterables bring their own targets and weights, so y and sample_weight "
                "must be left out. A table's are the columns that Pipeline(target=, weight=) names."
            )
        if store:
            return ShardFeed(objective, store, negative)
        if is_raw or is_table(x):
            pipeline = (
                self.legend.pipeline or legends.for_images(objective.unsized, x, self.legend.labels).pipeline
            )
            assert pipeline is not None
            if passes is None:
                return IterableFeed(objective, lambda: pipeline._batches(x), negative)
            # Once for all epochs. Only then can the rows of different files be shuffled together.
            return ShardFeed(objective, spooled(pipeline._batches(x), self.legend), negative)
        if isinstance(x, Iterator) and (passes or 1) > 1:
            raise AdamasError(
                f"A {type(x).__name__} can be read only once, but there are {passes} epochs. "
                "Pass the function that makes it, as in fit(lambda: batches(), ...)."
            )
        return IterableFeed(objective, lambda: batches.opened(x), negative)

    def with_validation(self, feed: Feed, given: Any, seed: int, epochs: int) -> tuple[Feed, Feed | None]:
        """The rows to train on, and those to validate on."""
        if given is None:
            return feed, None
        if isinstance(given, Real):
            if any(step.get("step") == "Window" for step in (self.legend.record or {}).get("steps", ())):
                raise AdamasError(
                    "Windows overlap, so a random share of them would be scored on rows that were trained "
                    "on. Pass validation the later rows, from ad.data.split(table, time=)."
                )
            feed, held_out = feed.split(float(given), seed)
        is_source = (
            isinstance(given, Shards) or is_table(given) or batches.is_stream(given) or _is_batches(given)
        )
        is_arrays = isinstance(given, tuple | list) and len(given) in (2, 3)
        is_arrays = is_arrays and (
            (isinstance(given, tuple) and hasattr(given[1], "__array__")) or not is_source
        )
        if not (isinstance(given, Real) or is_arrays or is_source):
            raise AdamasError(
                "validation must be a share of the rows, (x, y), (x, y, weights), a table, shards or an "
                f"iterable of batches, but is a {type(given).__name__}."
            )
        try:
            if not isinstance(given, Real):
                x, y, weights = (*given, None)[:3] if is_arrays else (given, None, None)
                held_out = replace(self, objective=feed.objective).feed(x, y, weights, epochs)
            held_out.weigh(None)
        except AdamasError as error:
            raise AdamasError(f"In the validation data: {error}") from None
        return feed, held_out


def _is_batches(x: object) -> bool:
    """A list of tuples of arrays."""
    return (
        isinstance(x, list)
        and bool(x)
        and all(type(each) is tuple and len(each) > 1 and _is_part(each[0]) for each in x)
    )


def _is_part(x: object) -> bool:
    return bool(getattr(x, "ndim", 0)) or isinstance(x, Mapping | list)
