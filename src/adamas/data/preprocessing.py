"""`Preprocessing`: what the numbers that a model takes and gives, or that shards hold, stand for."""

import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from adamas.errors import AdamasError
from adamas.extras import require
from adamas.untrusted import list_of, optional

if TYPE_CHECKING:
    from adamas.data.pipeline.core import PipelineCore
    from adamas.data.pipeline.pipeline import Pipeline


@dataclass(frozen=True)
class Preprocessing:
    """A fitted pipeline, if there is one, and the names of the classes.

    The pipeline is kept as JSON until it is used, so that a program that only passes arrays needs no Polars.
    """

    record: dict[str, Any] | None = None
    """The pipeline's JSON."""
    labels: list[Any] | None = None
    columns: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For a fit on data frames with no pipeline, each frame's column names, under "inputs" and "outputs"."""
    refitted_from: str | None = None
    """If a fit learned the pipeline's statistics again, a digest of the pipeline that it was given."""
    needs_pipeline: bool = False
    """Whether a model without a pipeline shares its first weights with a model that has one."""

    @staticmethod
    def of(pipeline: object) -> "Preprocessing":
        """Return the preprocessing of a fitted pipeline, or raise for any other object."""
        require("polars", "A pipeline")
        from adamas.data.pipeline.pipeline import Pipeline, core_of

        if not isinstance(pipeline, Pipeline):
            raise AdamasError(f"Expected a fitted Pipeline, but got a {type(pipeline).__name__}.")
        preprocessing = Preprocessing(core_of(pipeline).to_json(), pipeline.labels)
        vars(preprocessing)["pipeline"] = pipeline  # This fills the cache of the property.
        return preprocessing

    @property
    def has_target(self) -> bool:
        return bool(self.record and self.record.get("target") and self.record.get("task") != "none")

    @property
    def transforms_tables(self) -> bool:
        """Whether raw rows need a pipeline. One that only loads images is what any model would do."""
        steps = list_of(self.record, "steps", dict, sys.maxsize) if self.record else None
        return self.needs_pipeline if steps is None else [s.get("step") for s in steps] != ["LoadImages"]

    def without_target(self) -> "Preprocessing":
        """Return the same pipeline for other outputs: it gives the same inputs, and unscales nothing."""
        if not self.record or not self.has_target:
            return Preprocessing(self.record)
        changes = {"task": "none", "labels": None, "balance": False}
        learned = [*list_of(self.record, "learned", dict, sys.maxsize)[:-1], {}]
        return Preprocessing(self.record | changes | {"learned": learned})

    @cached_property
    def pipeline(self) -> "Pipeline | None":
        if self.record is None:
            return None
        require("polars", "A pipeline")
        from adamas.data.pipeline.pipeline import from_record

        try:
            pipeline = from_record(self.record)
            if pipeline.labels not in (None, self.labels):
                raise AdamasError("its labels are not those that are stored beside it.")
        except AdamasError as error:
            raise AdamasError(f"Cannot use the stored pipeline: {error}") from None
        return pipeline

    @cached_property
    def core(self) -> "PipelineCore | None":
        if self.pipeline is None:
            return None
        from adamas.data.pipeline.pipeline import core_of

        return core_of(self.pipeline)

    def unscale(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Return a network's outputs in the target's own units, if a pipeline has scaled it."""
        return self.core.unscale(outputs) if self.core else outputs

    def to_json(self) -> dict[str, Any]:
        if_set = {name: getattr(self, name) for name in ("columns", "refitted_from", "needs_pipeline")}
        return {"pipeline": self.record, "labels": self.labels} | {k: v for k, v in if_set.items() if v}

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Preprocessing":
        labels = optional(record, "labels", list)
        return Preprocessing(
            optional(record, "pipeline", dict),
            None if labels is None else checked_labels(labels),
            _checked_columns(optional(record, "columns", dict) or {}),
            optional(record, "refitted_from", str),
            bool(optional(record, "needs_pipeline", bool)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessing, (
            self.record,
            self.labels,
            self.columns,
            self.refitted_from,
            self.needs_pipeline,
        )


def _checked_columns(columns: dict[str, Any]) -> dict[str, Any]:
    def are_names(names: object) -> bool:
        return isinstance(names, list) and bool(names) and all(isinstance(name, str) for name in names)

    if not all(isinstance(ports, dict) and all(map(are_names, ports.values())) for ports in columns.values()):
        raise AdamasError(f"columns must hold lists of names, but is {repr(columns)[:80]}.")
    return columns


def checked_labels(labels: list[Any]) -> list[Any]:
    """Return the labels, unless they are too few, repeat, or mix text, booleans and numbers."""
    types = {str if isinstance(label, str) else type(label) for label in labels}
    are_alike = types in ({str}, {bool}) or types <= {int, float}
    if not are_alike or len(labels) < 2 or len(set(labels)) < len(labels):
        raise AdamasError(
            f"labels must be two or more distinct names, or numbers, but is {repr(labels)[:80]}."
        )
    return labels
