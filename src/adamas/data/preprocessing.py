"""What a model's or some shards' numbers stand for: the pipeline that made them, and the classes' names."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from adamas.errors import AdamasError
from adamas.extras import require
from adamas.untrusted import optional

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


@dataclass(frozen=True)
class Preprocessing:
    """The pipeline is kept as JSON, so that whoever only passes arrays needs no Polars."""

    record: dict[str, Any] | None = None
    labels: list[Any] | None = None
    columns: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """With no pipeline: under "inputs" and "outputs", the columns of each frame that a fit was given."""
    refitted_from: str | None = None
    """If a fit learned the pipeline's statistics again, a digest of the pipeline that it was given."""

    @staticmethod
    def of(pipeline: object) -> "Preprocessing":
        require("polars", "A pipeline")
        from adamas.data.pipeline.pipeline import Pipeline

        if not isinstance(pipeline, Pipeline):
            raise AdamasError(f"Expected a fitted Pipeline, but got a {type(pipeline).__name__}.")
        preprocessing = Preprocessing(pipeline._record(), pipeline.labels)
        vars(preprocessing)["pipeline"] = pipeline
        return preprocessing

    @property
    def has_target(self) -> bool:
        return bool(self.record and self.record.get("target"))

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

    def to_json(self) -> dict[str, Any]:
        further = {"columns": self.columns, "refitted_from": self.refitted_from}
        return {"pipeline": self.record, "labels": self.labels} | {k: v for k, v in further.items() if v}

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Preprocessing":
        labels = optional(record, "labels", list)
        return Preprocessing(
            optional(record, "pipeline", dict),
            None if labels is None else checked_labels(labels),
            _checked_columns(optional(record, "columns", dict) or {}),
            optional(record, "refitted_from", str),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessing, (self.record, self.labels, self.columns, self.refitted_from)


def _checked_columns(columns: dict[str, Any]) -> dict[str, Any]:
    def are_names(names: object) -> bool:
        return isinstance(names, list) and bool(names) and all(isinstance(name, str) for name in names)

    if not all(isinstance(ports, dict) and all(map(are_names, ports.values())) for ports in columns.values()):
        raise AdamasError(f"columns must hold lists of names, but is {repr(columns)[:80]}.")
    return columns


def checked_labels(labels: list[Any]) -> list[Any]:
    kinds = {str if isinstance(label, str) else type(label) for label in labels}
    if not (kinds == {str} or kinds == {bool} or kinds <= {int, float}) or not 2 <= len(set(labels)) == len(
        labels
    ):
        raise AdamasError(
            f"labels must be two or more distinct names, or numbers, but is {repr(labels)[:80]}."
        )
    return labels
