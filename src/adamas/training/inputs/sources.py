"""Making feeds of whatever a user gave to train or evaluate on."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal, Self

from adamas.data import batches
from adamas.data.batches import Batch
from adamas.data.pipeline.versions import same_encoding
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.store import Choice, Store
from adamas.distributed.division import Division
from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS, ProcessGroup
from adamas.training.inputs import columns, pipelines
from adamas.training.inputs.examples import Examples, check_inputs, examples
from adamas.training.inputs.feeds import ArrayFeed, Feed
from adamas.training.inputs.iterable_feed import IterableFeed
from adamas.training.inputs.shard_feed import ShardFeed
from adamas.training.inputs.source_kinds import Kind, begins_with_x, kind_of, kind_without_y, store_of
from adamas.training.inputs.streaming import examples_of, renumbering
from adamas.training.objective import Objective, TargetUnits

Start = Literal["untrained", "trained", "resuming"]
"""The state of the weights that a fit starts from."""


def _may_refit(before: Preprocessing, given: Preprocessing, start: Start) -> bool:
    """Refitting shifts the inputs, so a trained model allows it only for a pipeline that replaces its own."""
    if start == "untrained":
        return True
    is_replaced = bool(before.record and given.record and not same_encoding(before.record, given.record))
    # A pipeline that is fitted again for a resumed run may differ in its last digits.
    return is_replaced and (start == "trained" or before.refitted_from is not None)


class Sources:
    """For one call. Leaving it stops whatever its feeds still read."""

    _learns_columns = False
    """Whether the rows now read are the training rows, whose column names the model keeps."""

    def __init__(
        self,
        objective: Objective,
        preprocessing: Preprocessing,
        negative_weights: str,
        ranks: ProcessGroup = SINGLE_PROCESS,
        unreadable: object = None,
        *,
        scaled_metrics: bool = False,
    ) -> None:
        """With `scaled_metrics`, errors such as the MAE stay in the units that the network is trained in."""
        self._scaled_metrics = scaled_metrics
        self._objective, self._network, self._negative = objective, objective.unsized, negative_weights
        self.preprocessing = preprocessing
        """After `for_training`, the one that the fit leaves the model with."""
        self._ranks, self._open, self._unreadable = ranks, ExitStack(), unreadable

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def for_training(
        self,
        x: Any,
        y: object,
        weights: object,
        pipeline: object,
        epochs: int,
        *,
        validation: object = None,
        seed: int = 0,
        start: Start = "untrained",
        base: Preprocessing | None = None,
    ) -> Feed:
        """If `validation` is a share, a table's pipeline is refitted without the held-out rows.

        `base` is the legend of the model that this one's first layers were copied from.
        """
        before = (
            base
            if pipeline is not None and base and base.record and not self.preprocessing.record
            else self.preprocessing
        )
        if pipeline is not None:
            self.preprocessing = pipelines.continued(
                before, pipelines.with_pipeline(self._network, self.preprocessing, pipeline)
            )
        kind = self._common_kind(x, y, weights, "training")
        if kind is Kind.SHARDS and (own := store_of(x, self.preprocessing).preprocessing).record:
            pipelines.check(self._network, own)
            self.preprocessing = pipelines.continued(self.preprocessing, own)
        elif kind is Kind.TABLE:
            may_refit, self.preprocessing = (
                _may_refit(before, self.preprocessing, start),
                self._legend_for(x, is_training=True),
            )
            if isinstance(validation, Real):
                seed, may_refit = self._ranks.gather("about to validate", (seed, may_refit))[0]
                if may_refit and (store := self._refitted(x, float(validation), seed)):
                    feed = ShardFeed(self._in_target_units(), store, self._negative)
                    return self._shared(feed, "training")
        self._learns_columns = True
        try:
            return self._shared(self.feed(x, y, weights, epochs), "training")
        finally:
            self._learns_columns = False

    def _refitted(self, table: Any, share: float, seed: int) -> Store | None:
        """Refit the legend's pipeline, and give the rows that it makes. None if it has no statistics."""
        from adamas.data.pipeline.refitting import has_statistics  # These need Polars.
        from adamas.training.inputs.refitting import on_training_rows

        def hold_out(store: Store) -> Choice:
            feed = ShardFeed(self._objective, store, self._negative)
            feed.ranks = self._ranks
            held_out = feed.split(share, seed)[1]
            assert isinstance(held_out, ShardFeed)
            assert held_out.chosen
            return held_out.chosen

        pipelines.check_share(preprocessing := self.preprocessing)
        assert preprocessing.pipeline
        assert preprocessing.record
        if not has_statistics(preprocessing.pipeline):
            return None
        store = on_training_rows(preprocessing.pipeline, table, self._ranks, self._check_batch, hold_out)
        origin = preprocessing.refitted_from or pipelines.pipeline_digest(preprocessing.record)
        self.preprocessing = replace(store.preprocessing, refitted_from=origin)
        return store

    def _in_target_units(self) -> Objective:
        """The objective for a table or its shards, whose predictions are in the target's units too."""
        objective = self._objective
        if self._scaled_metrics or all(metric.is_of_classes for metric in objective.metrics.values()):
            return objective
        if not (pipeline := self.preprocessing.pipeline) or not pipeline._scales_target:
            return objective
        from adamas.data.pipeline.facts import target_unit  # It needs Polars.

        units = TargetUnits(pipeline._in_own_units, target_unit(pipeline))
        return Objective(objective.network, objective.loss_specs, objective.unsized, units)

    def _common_kind(self, x: Any, y: object, weights: object, side: str) -> Kind:
        kind = self._kind(x, y, weights)
        self._ranks.agree(f"opening the {side} data", {f"kind of {side} data": kind.name.lower()})
        return kind

    def _shared(self, feed: Feed, side: str) -> Feed:
        feed.ranks, rows = self._ranks, "unknown" if feed.rows is None else f"{feed.rows:,}"
        self._ranks.agree(f"reading the {side} data", {f"number of {side} rows": rows})
        return feed

    def feed(self, x: Any, y: object, weights: object, epochs: int | None = None) -> Feed:
        """Without `epochs`, it is for one evaluation."""
        kind, negative = self._kind(x, y, weights), self._negative
        objective = self._in_target_units() if kind in (Kind.SHARDS, Kind.TABLE) else self._objective
        match kind:
            case Kind.ARRAYS:
                return ArrayFeed(self._examples(*self._bound(x, y), weights))
            case Kind.SHARDS:
                return ShardFeed(objective, store_of(x, self.preprocessing), negative)
            case Kind.TABLE if epochs is not None:
                # Once for all epochs. Only then can the rows of different files be shuffled together.
                return ShardFeed(objective, self._temporary(x), negative)
            case Kind.TABLE:
                rows = self._transformed(x)
                feed = IterableFeed(objective, self.preprocessing, lambda: rows, negative)
            case Kind.BATCHES:
                if isinstance(x, Iterator) and epochs and epochs > 1:
                    raise AdamasError(
                        f"A {type(x).__name__} can be read only once, but there are {epochs} epochs. "
                        "Pass the function that makes it, as in fit(lambda: batches(), ...)."
                    )
                feed = IterableFeed(objective, self.preprocessing, lambda: self._bound_batches(x), negative)
        self._open.callback(feed.close)
        return feed

    def _bound(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Put the columns of any frames in the order that training had."""
        if self._learns_columns:
            self.preprocessing = columns.with_columns(self._network, self.preprocessing, x, y)
        return columns.bound(self._network, self.preprocessing, x, y)

    def _bound_batches(self, stream: Any) -> Iterator[Any]:
        for item in batches.opened(stream):
            is_batch = isinstance(item, list | tuple) and len(item) in (2, 3)
            yield (*self._bound(*item[:2]), *item[2:]) if is_batch else item

    def with_validation(
        self, feed: Feed, given: Any, seed: int, epochs: int, resumed: str | None = None
    ) -> tuple[Feed, Feed | None]:
        """The training and validation feeds. `resumed` is a checkpoint's digest of its validation data."""
        # A share that is held out goes by rank 0's seed, as all else will.
        seed = self._ranks.gather("not validating" if given is None else "about to validate", seed)[0]
        if given is None:
            return feed, None
        self._objective, held_out = feed.objective, None
        if isinstance(given, Real):
            pipelines.check_share(self.preprocessing)
            feed, held_out = self._split(feed, float(given), seed, resumed)
            feed.ranks = self._ranks
        elif self._is_x_and_y(given):
            x, y, weights = (*given, None)[:3]
        elif kind_without_y(given, self._network, self.preprocessing) is not Kind.ARRAYS:
            x, y, weights = given, None, None
        else:
            raise AdamasError(
                "validation must be a share of the rows, (x, y), (x, y, weights), a table, shards or an "
                f"iterable of batches, but is a {type(given).__name__}."
            )
        try:
            # Ranks swap an error before it gets the words below, or they would add those twice.
            with self._ranks.together("checking the validation data"):
                if held_out is None:
                    self._common_kind(x, y, weights, "validation")
                    held_out = self.feed(x, y, weights, epochs)
                held_out = self._shared(held_out, "validation")
                held_out.weigh(None)
        except AdamasError as error:
            raise AdamasError(f"In the validation data: {error}") from None
        return feed, held_out

    def _split(self, feed: Feed, share: float, seed: int, resumed: str | None) -> tuple[Feed, Feed]:
        """A checkpoint whose run had copies of a row on both sides goes on with that split."""
        sides = feed.split(share, seed)
        if resumed is not None:
            digest = partial(sides[1].digest_for_validation, quickly=False)
            if self._ranks.on_first("reading the data for a checkpoint", digest) != resumed:
                return feed.split(share, seed, split_copies=True)
        return sides

    def by_place(self, class_weight: Any, x: Any) -> object:
        """The keys as an array's targets spell them. A table's and its shards' are their labels."""
        labels = self.preprocessing.labels
        if not labels or not isinstance(class_weight, Mapping):
            return class_weight
        if not isinstance(labels[0], str):
            kind = kind_of(x, self._network, self.preprocessing)
            if self.preprocessing.record is None or kind in (Kind.ARRAYS, Kind.BATCHES):
                return class_weight
        elif not any(isinstance(key, str) for key in class_weight):
            return class_weight
        if strangers := [key for key in class_weight if key not in labels]:
            raise AdamasError(
                f"class_weight has the key {strangers[0]!r}, but the labels are {repr(labels)[:80]}."
            )
        return {labels.index(key): weight for key, weight in class_weight.items()}

    def _kind(self, x: Any, y: object, weights: object) -> Kind:
        kind = (kind_without_y if y is None else kind_of)(x, self._network, self.preprocessing)
        if y is None and kind is Kind.ARRAYS:
            raise AdamasError(
                "y is missing. Only shards, a table and an iterable of batches (x, y) bring their own."
            )
        if kind is Kind.ARRAYS or (kind is Kind.BATCHES and y is not None and hasattr(x, "__getitem__")):
            return Kind.ARRAYS
        if y is not None or weights is not None:
            raise AdamasError(
                "Shards, tables and iterables bring their own targets and weights, so y and sample_weight "
                "must be left out. A table's are the columns that Pipeline(target=, weight=) names."
            )
        return kind

    def _is_x_and_y(self, given: Any) -> bool:
        """As opposed to two or three files, records or batches."""
        return (
            isinstance(given, tuple | list)
            and len(given) in (2, 3)
            and kind_of(given, self._network, self.preprocessing) is Kind.ARRAYS
            and not (isinstance(given, list) and all(self._is_batch(item) for item in given))
        )

    def _is_batch(self, item: Any) -> bool:
        return begins_with_x(item, self._network) and len(item) > 1

    def _legend_for(self, table: Any, is_training: bool = False) -> Preprocessing:
        preprocessing = self.preprocessing
        if not preprocessing.record:
            implied = partial(pipelines.for_images, self._network, table, preprocessing.labels, is_training)
            preprocessing = self._ranks.on_first("looking for images, for want of a pipeline", implied)
        pipelines.check(self._network, preprocessing)
        return pipelines.with_unreadable(preprocessing, self._unreadable)

    def _transformed(self, table: Any) -> Iterator[Batch]:
        pipeline = self._legend_for(table).pipeline
        assert pipeline is not None
        return pipeline._batches(table)

    def _examples(self, x: Any, y: object, weights: object) -> Examples:
        """Ranks share out the checks of x, which may be a mapped file."""
        is_shared = self._ranks.count > 1
        found = examples(self._objective, x, y, weights, self._negative, is_checked=is_shared)
        if is_shared:
            self._ranks.on_each("checking arrays", lambda: self._check_own(found))
        return found

    def _check_own(self, found: Examples) -> None:
        with renumbering(own := Division(self._ranks).of_rows(len(found))):
            check_inputs(found, own)

    def _temporary(self, table: Any) -> Store:
        """Rows are checked while each has its number in the table, and before the rest is read in vain."""
        pipeline = self._legend_for(table).pipeline
        assert pipeline is not None
        from adamas.data.shards.transforming import temporary_together
        from adamas.distributed.pipelines import portion_of  # These need Polars.

        return temporary_together(portion_of(pipeline, table, self._ranks), pipeline, self._check_batch)

    def _check_batch(self, batch: Batch) -> None:
        examples_of(self._objective, batch, self._negative)
