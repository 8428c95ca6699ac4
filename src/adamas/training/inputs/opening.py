"""Turning the data arguments of `fit`, `evaluate` and the single-batch calls into checked rows."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from adamas.data.batches import Batch
from adamas.data.preprocessing import Preprocessing
from adamas.data.shards.store import ShardStore
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.network import Network
from adamas.training.inputs import columns, holdout, pipelines, source_kinds
from adamas.training.inputs.coordination import Coordinator
from adamas.training.inputs.digests import Digester
from adamas.training.inputs.examples import (
    Examples,
    check_examples,
    check_stored_batch,
    has_targets,
)
from adamas.training.inputs.feed import ArrayFeed, Feed
from adamas.training.inputs.iterable_feed import IterableFeed
from adamas.training.inputs.ports import check_inputs
from adamas.training.inputs.shard_feed import ShardFeed, ShardRows
from adamas.training.inputs.sized import sized
from adamas.training.inputs.source_kinds import SourceKind, open_store, refuse_raw_table
from adamas.training.inputs.weighting import class_weight_table, with_unscaled_weights
from adamas.training.objective import Objective

if TYPE_CHECKING:
    from adamas.data.pipeline.core import PipelineCore

VALIDATION_DATA = "validation data"
"""The key of the validation rows' digest in `TrainingData.digests`."""

_Rows = Examples | ShardRows | IterableFeed
"""Data that has been opened. Arrays and shards can still be split before they become a feed."""


@dataclass(frozen=True)
class TrainingData:
    feed: Feed
    validation_feed: Feed | None
    preprocessing: Preprocessing
    """The preprocessing that the fit leaves the model with."""

    def digests(self, digester: Digester | None = None) -> dict[str, str]:
        """Return the digests that a resumed fit must match, by the names that messages use."""
        digester = digester or Digester()
        validation = self.validation_feed.validation_digest(digester) if self.validation_feed else "none"
        return self.feed.digests(digester) | {VALIDATION_DATA: validation}


@contextmanager
def open_training_data(
    x: Any,
    y: object,
    *,
    objective: Objective,
    preprocessing: Preprocessing,
    epochs: int,
    seed: int,
    pipeline: object = None,
    validation: object = None,
    sample_weight: object = None,
    class_weight: object = None,
    negative_weights: str = "signed",
    unreadable: object = None,
    is_trained: bool = False,
    base_preprocessing: Preprocessing | None = None,
    resumed_digest: str | None = None,
    scaled_metrics: bool = False,
    coordinator: Coordinator | None = None,
) -> Iterator[TrainingData]:
    """Open and check the data of a fit. Leaving the context stops whatever its feeds still read.

    Everything but an iterable's later batches is checked here. Most arguments are those of `Model.fit`.

    Args:
        preprocessing: The model's own, from before this fit.
        is_trained: Whether the model's weights have been trained, here or elsewhere.
        base_preprocessing: That of the model which this one's first layers come from.
        resumed_digest: If the fit resumes from a checkpoint, the digest of its validation data.
        scaled_metrics: Whether errors such as the MAE stay in the units that the network is trained in.
        coordinator: What shares the work among the ranks of an MPI job.
    """
    coordinator = coordinator or Coordinator()
    own = previous = preprocessing
    if pipeline is not None:
        if base_preprocessing and base_preprocessing.record and not preprocessing.has_target:
            previous = base_preprocessing
        given = pipelines.replace_pipeline(preprocessing, pipeline)
        preprocessing = pipelines.prefer_refitted(previous, given)
    may_refit = pipelines.may_refit(previous, preprocessing, is_trained, resumes=resumed_digest is not None)
    topic = "not validating" if validation is None else "about to validate"
    seed, may_refit = coordinator.common(topic, (seed, may_refit))  # The split follows the first rank.
    share = float(validation) if isinstance(validation, Real) else None

    opener = _Opener(
        objective, preprocessing, negative_weights, unreadable, epochs, scaled_metrics, coordinator
    )
    with opener.cleanup:
        kind = opener.kind_of(x, y, sample_weight, "training")
        opener.learn_preprocessing(kind, x, y)
        kept = opener.kept_instead(own)
        class_weight = pipelines.with_numbered_classes(class_weight, opener.preprocessing, kind)
        if share is not None:
            pipelines.refuse_random_split_of_windows(opener.preprocessing)
        rows: _Rows
        if kind is SourceKind.BATCHES:
            rows = opener.open_iterable(x, class_weight, learns_columns=True)
            opener.preprocessing = rows.preprocessing
        elif kind is SourceKind.TABLE and share is not None and may_refit and kept is None:
            rows = opener.open_refitted(x, share, seed)
        else:
            rows = opener.open(kind, x, y, sample_weight)
        opener.agree_on_length(rows, "training")
        opener.objective = rows.objective  # Validation arrays are scored in the same units as these rows.

        validation_feed = None
        if share is not None:
            if isinstance(rows, IterableFeed):
                raise AdamasError(
                    "An iterable has no share to hold out. Give validation its own rows, or prepare shards."
                )
            rows, held_out = holdout.split(rows, share, seed, coordinator, resumed_digest)
            with _in_validation_data(coordinator):
                validation_feed = opener.checked_feed(held_out)
        elif validation is not None:
            has_y = has_targets(rows.objective)
            arguments = source_kinds.unpack_validation(
                validation, opener.network, opener.preprocessing, has_y
            )
            with _in_validation_data(coordinator):
                validation_rows = opener.open(opener.kind_of(*arguments, "validation"), *arguments)
                opener.agree_on_length(validation_rows, "validation")
                validation_feed = opener.checked_feed(validation_rows)
        yield TrainingData(
            opener.checked_feed(rows, class_weight), validation_feed, kept or opener.preprocessing
        )


@contextmanager
def open_evaluation_data(
    x: Any,
    y: object,
    *,
    objective: Objective,
    preprocessing: Preprocessing,
    sample_weight: object = None,
    negative_weights: str = "signed",
    unreadable: object = None,
) -> Iterator[Feed]:
    """Open data for one pass of `Feed.in_order`. Tables and shards are checked as they are read."""
    opener = _Opener(objective, preprocessing, negative_weights, unreadable)
    with opener.cleanup:
        kind = opener.kind_of(x, y, sample_weight, "evaluation")
        if kind is SourceKind.TABLE:  # A single pass needs no temporary shards.
            opener.objective = opener.table_objective()
            yield opener.open_iterable(opener.table_pipeline(x).bind_for_training(x).training_batches())
        else:
            rows = opener.open(kind, x, y, sample_weight)
            yield ShardFeed(rows) if isinstance(rows, ShardRows) else opener.checked_feed(rows)


def check_batch(
    objective: Objective,
    preprocessing: Preprocessing,
    x: Any,
    y: Any,
    sample_weight: object = None,
    *,
    class_weight: object = None,
    negative_weights: str = "signed",
    scale_weights: bool = True,
) -> Examples:
    """Check one batch to train on. With `scale_weights`, its weights are divided by their mean."""
    refuse_raw_table(x, preprocessing)
    x, y = columns.bind_batch(objective.unsized, preprocessing, x, y)
    examples = check_examples(objective, x, y, sample_weight, negative_weights)
    assert scale_weights or class_weight is None
    examples = (
        ArrayFeed(examples, class_weight).training_examples
        if scale_weights
        else with_unscaled_weights(examples)
    )
    return sized(examples) if examples.lengths else examples


def check_batch_inputs(
    network: Network, preprocessing: Preprocessing, x: Any
) -> tuple[Network, tuple[Array, ...]]:
    """Check one batch that has no targets. Return the network sized for it, and an array for each input."""
    refuse_raw_table(x, preprocessing)
    sized, arrays, _ = check_inputs(network, columns.bind_inputs(network, preprocessing, x))
    return sized, arrays


@dataclass
class _Opener:
    """Opens all of one call's data. Opening the training rows updates `preprocessing` and `objective`."""

    objective: Objective
    preprocessing: Preprocessing
    negative_weights: str
    unreadable: object
    epochs: int = 1
    scaled_metrics: bool = False
    coordinator: Coordinator = field(default_factory=Coordinator)
    cleanup: ExitStack = field(default_factory=ExitStack)
    """Closes the feeds."""

    @property
    def network(self) -> Network:
        return self.objective.unsized

    def checked_feed(self, rows: _Rows, class_weight: object = None) -> Feed:
        """Make the rows into a feed. Shards are checked in one pass now, and not again in each epoch."""
        if isinstance(rows, IterableFeed):
            return rows
        if isinstance(rows, Examples):
            return ArrayFeed(rows, class_weight)
        rows = replace(rows, class_weights=class_weight_table(rows.objective, class_weight))
        means = self.coordinator.check_shards(rows)
        means.check_not_zero()
        return self.cleanup.enter_context(closing(ShardFeed(rows, means)))

    def kind_of(self, x: Any, y: object, sample_weight: object, purpose: str) -> SourceKind:
        needs_y = self.objective.needs_targets
        kind = source_kinds.labelled_source_kind(
            x, y, sample_weight, self.network, self.preprocessing, needs_y
        )
        self.coordinator.agree(f"opening the {purpose} data", f"kind of {purpose} data", kind.name.lower())
        return kind

    def agree_on_length(self, rows: _Rows, purpose: str) -> None:
        length = "unknown" if isinstance(rows, IterableFeed) else f"{len(rows):,}"
        self.coordinator.agree(f"reading the {purpose} data", f"number of {purpose} rows", length)

    def learn_preprocessing(self, kind: SourceKind, x: Any, y: object) -> None:
        """Take from the training data its column names, or the pipeline that it brings or implies."""
        if kind is SourceKind.ARRAYS:
            self.preprocessing = columns.learn_columns(self.network, self.preprocessing, x, y)
        elif kind is SourceKind.TABLE:
            self.preprocessing = self._table_preprocessing(x, is_training=True)
        elif kind is SourceKind.SHARDS:
            stored = open_store(x, self.preprocessing).preprocessing
            if stored.record:
                self._check(stored)
                self.preprocessing = pipelines.prefer_refitted(self.preprocessing, stored)

    def kept_instead(self, own: Preprocessing) -> Preprocessing | None:
        """Return what the model is to keep, if that is not `preprocessing`. `own` is what it has now."""
        if self.objective.needs_targets:
            if self.preprocessing.record != own.record:  # Arrays need no Polars to check the model's own.
                self._check(self.preprocessing)
            return None
        kept = pipelines.suited_to(self.network, self.preprocessing, own)
        return None if kept is self.preprocessing else kept

    def _check(self, preprocessing: Preprocessing) -> None:
        if self.objective.needs_targets:
            pipelines.check_preprocessing(self.network, preprocessing)

    def open(self, kind: SourceKind, x: Any, y: object, sample_weight: object) -> _Rows:
        match kind:
            case SourceKind.ARRAYS:
                x, y = columns.bind_batch(self.network, self.preprocessing, x, y)
                examples = check_examples(
                    self.objective, x, y, sample_weight, self.negative_weights, skip_input_values=True
                )
                self.coordinator.check_arrays(examples)
                return examples
            case SourceKind.SHARDS:
                store = open_store(x, self.preprocessing)
                pipelines.check_stored(self.network, store.preprocessing)
                return self._shard_rows(store)
            case SourceKind.TABLE:
                # Transform it once for all epochs. Only then can different files' rows be shuffled together.
                table = self.coordinator.open_table(self.table_pipeline(x), x)
                return self._shard_rows(table.to_shards(self._check_table_batch))
            case SourceKind.BATCHES:
                return self.open_iterable(x)

    def open_iterable(
        self, stream: object, class_weight: object = None, *, learns_columns: bool = False
    ) -> IterableFeed:
        if isinstance(stream, Iterator) and self.epochs > 1:
            raise AdamasError(
                f"A {type(stream).__name__} can be read only once, but there are {self.epochs} epochs. "
                "Pass the function that makes it, as in fit(lambda: batches(), ...)."
            )
        feed = IterableFeed(
            self.objective, self.preprocessing, stream, self.negative_weights, class_weight, learns_columns
        )
        return self.cleanup.enter_context(closing(feed))

    def open_refitted(self, table: object, share: float, seed: int) -> _Rows:
        """Open a table, with its pipeline's statistics learned again without the rows to be held out."""
        pipeline, check = self.table_pipeline(table), self._check_table_batch
        if not pipeline.has_statistics:
            return self.open(SourceKind.TABLE, table, None, None)
        store = holdout.refit_and_transform(
            pipeline, table, share, seed, self.coordinator, check, self._shard_rows
        )
        self.preprocessing = pipelines.as_refitted(store.preprocessing, self.preprocessing)
        return self._shard_rows(store)

    def _check_table_batch(self, batch: Batch) -> None:
        """Check rows as they are transformed, while they still have their numbers in the table."""
        objective = pipelines.matched_to_target(self.objective, self.preprocessing)
        check_stored_batch(objective, batch, self.negative_weights)

    def _table_preprocessing(self, table: object, *, is_training: bool = False) -> Preprocessing:
        preprocessing = self.preprocessing
        needs_y = self.objective.needs_targets
        if not preprocessing.record or (is_training and pipelines.has_dropped_image_labels(preprocessing)):
            labels = preprocessing.labels
            implied = partial(pipelines.for_images, self.network, table, labels, is_training, needs_y)
            preprocessing = self.coordinator.once("looking for images, for want of a pipeline", implied)
        self._check(preprocessing)
        if needs_y and not preprocessing.has_target:
            raise AdamasError("The pipeline has no target. Name that column with Pipeline(..., target=).")
        return pipelines.with_unreadable(preprocessing, self.unreadable)

    def table_pipeline(self, table: object) -> "PipelineCore":
        pipeline = self._table_preprocessing(table).core
        assert pipeline is not None
        return pipeline.for_casts(self.network.truncated_inputs)

    def _shard_rows(self, store: ShardStore) -> ShardRows:
        if store.first_row.y is None and self.objective.needs_targets:
            raise AdamasError(
                "The shards have no targets. Prepare them with a y, or with a pipeline's target."
            )
        return ShardRows.of(self.table_objective(), store, self.negative_weights)

    def table_objective(self) -> Objective:
        """Return the objective for a table or its shards, whose errors are in the units of its target."""
        objective = pipelines.matched_to_target(self.objective, self.preprocessing)
        return objective if self.scaled_metrics else pipelines.in_target_units(objective, self.preprocessing)


@contextmanager
def _in_validation_data(coordinator: Coordinator) -> Iterator[None]:
    try:
        # Ranks exchange an error before it gets its prefix, or else they would add that twice.
        with coordinator.sharing_errors("checking the validation data"):
            yield
    except AdamasError as error:
        raise AdamasError(f"In the validation data: {error}") from None
