"""Matching a pipeline and labels to a network, and the pipeline that a network implies when it has none.

Models that are only given arrays must work without Polars, so the pipeline's modules are imported locally.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.arguments import one_of
from adamas.data.pipeline import versions
from adamas.data.pipeline.operations import Scale
from adamas.data.preprocessing import Preprocessing, checked_labels
from adamas.errors import AdamasError
from adamas.extras import require
from adamas.graph import ops
from adamas.graph.value import UNKNOWN, Shape, Value, describe
from adamas.nn.network import Network, Port
from adamas.training.inputs.columns import column_positions, refuse_table_without_pipeline
from adamas.training.inputs.digests import digest
from adamas.training.inputs.source_kinds import SourceKind
from adamas.training.losses.heads import TargetUnits
from adamas.training.objective import Objective

if TYPE_CHECKING:
    from adamas.data.pipeline.core import PipelineCore
    from adamas.data.pipeline.steps.images import LoadImages


def with_pipeline(network: Network, preprocessing: Preprocessing, pipeline: object) -> Preprocessing:
    new = replace_pipeline(preprocessing, pipeline)
    check_preprocessing(network, new)
    return new


def replace_pipeline(preprocessing: Preprocessing, pipeline: object) -> Preprocessing:
    """Replace the pipeline, or remove it with None. The labels stay unless the new pipeline has a target."""
    if pipeline is None:
        return Preprocessing(None, preprocessing.labels, preprocessing.columns)
    new = Preprocessing.of(pipeline)
    return new if new.has_target else Preprocessing(new.record, preprocessing.labels)


def with_labels(network: Network, preprocessing: Preprocessing, labels: Any) -> Preprocessing:
    if preprocessing.has_target:
        raise AdamasError("This model's labels are its pipeline's. Give them to Pipeline(labels=).")
    if labels is not None:
        if isinstance(labels, str | set) or not isinstance(labels, Iterable):
            raise AdamasError(
                f"labels must be a list, in the order of the outputs, but is {repr(labels)[:60]}."
            )
        labels = checked_labels(
            [label.item() if isinstance(label, np.generic) else label for label in labels]
        )
    check_labels(network, labels)
    return replace(preprocessing, labels=labels)


def with_unreadable(preprocessing: Preprocessing, choice: object) -> Preprocessing:
    """Set what the pipeline does with an image that cannot be read. None keeps the pipeline's own choice."""
    if choice is None:
        return preprocessing
    choice = one_of("unreadable", choice, {"error": "error", "skip": "skip"})
    record = preprocessing.record
    if record is None:
        return preprocessing
    steps = [step | {"unreadable": choice} if "unreadable" in step else step for step in record["steps"]]
    return replace(preprocessing, record=record | {"steps": steps})


def check_preprocessing(network: Network, preprocessing: Preprocessing) -> None:
    """Raise unless the labels suit the network's outputs, and the pipeline's rows suit its inputs."""
    check_labels(network, preprocessing.labels)
    _check_inputs(network, preprocessing)
    if preprocessing.record and len(network.outputs) > 1:
        raise AdamasError("A pipeline is for a network with one output. For several, pass arrays or batches.")
    _check_scaled_target(network, preprocessing)


def check_stored(network: Network, stored: Preprocessing) -> None:
    """Raise if the pipeline that made some shards has rounded what the network casts to integers."""
    if network.truncated_inputs and stored.core:
        stored.core.refuse_casts(network.truncated_inputs, "in shards", "Pass the table itself.")


def _check_scaled_target(network: Network, preprocessing: Preprocessing) -> None:
    core, outputs = preprocessing.core, network.outputs[0].value
    if core and core.scales_target and outputs.size not in (UNKNOWN, core.target_width):
        raise AdamasError(
            f"The pipeline scales its target, but the outputs have shape {describe(outputs.shape)}, "
            "which could not be scaled back. Give each target one output, or leave the target unscaled."
        )


def suited_to(network: Network, used: Preprocessing, own: Preprocessing) -> Preprocessing:
    """Return what a model keeps of the preprocessing that is `used` in a fit which needs no targets.

    A generator does not take the pipeline's rows, and keeps its `own`. An encoder takes them but does not
    predict the target, and keeps the pipeline without that.
    """
    try:
        _check_inputs(network, used)
    except AdamasError:
        return own
    try:
        check_preprocessing(network, used)
    except AdamasError:
        used = used.without_target()
        check_preprocessing(network, used)
    return used


def has_dropped_image_labels(preprocessing: Preprocessing) -> bool:
    """Return whether this is what `suited_to` leaves of the pipeline that `for_images` makes."""
    record = preprocessing.record or {}
    return record.get("task") == "none" and [step.get("step") for step in record["steps"]] == ["LoadImages"]


def _check_inputs(network: Network, preprocessing: Preprocessing) -> None:
    pipeline = preprocessing.pipeline
    if pipeline is None:
        return
    wanted = {port.name: port.value.shape[1:] for port in network.inputs}
    given = pipeline.shape if isinstance(pipeline.shape, dict) else {network.inputs[0].name: pipeline.shape}
    if given.keys() != wanted.keys():
        raise AdamasError(
            f"The network's inputs are {', '.join(map(repr, wanted))}. Give each its columns, under that "
            "name, with Pipeline(..., inputs={name: columns})."
        )
    for name, shape in given.items():
        if not _matches(wanted[name], shape) and not _matches(wanted[name], (*shape, 1)):
            raise AdamasError(
                f"The pipeline gives rows of shape {shape}, but the network's input {name!r} takes "
                f"{describe(wanted[name])}. Start the network with Input(pipeline.shape)."
            )


def _matches(wanted: Shape, given: Shape) -> bool:
    return len(wanted) == len(given) and all(a in (b, UNKNOWN) for a, b in zip(wanted, given, strict=True))


def check_labels(network: Network, labels: Sequence[Any] | None) -> None:
    """Raise unless the network has one output, with a number for each label or one for two labels."""
    shapes = [port.value.shape[1:] or (1,) for port in network.outputs]
    if labels is None or shapes == [(len(labels),)] or (shapes == [(1,)] and len(labels) == 2):
        return
    raise AdamasError(
        f"There are {len(labels):,} labels, from {labels[0]!r} to {labels[-1]!r}, but the network's outputs "
        f'have shape {", ".join(map(describe, shapes))}. End it with Dense({len(labels)}, "softmax"). '
        'If the target is a quantity, use Pipeline(..., task="regression").'
    )


def with_numbered_classes(class_weight: object, preprocessing: Preprocessing, kind: SourceKind) -> object:
    """Replace keys of `class_weight` that are labels by the numbers of their classes.

    A key that is a number is a label only for a table or its shards. For arrays, it is a value of `y`.
    """
    labels = preprocessing.labels
    if not labels or not isinstance(class_weight, Mapping):
        return class_weight
    if isinstance(labels[0], str):
        keys_are_labels = any(isinstance(key, str) for key in class_weight)
    else:
        keys_are_labels = preprocessing.record is not None and kind in (SourceKind.TABLE, SourceKind.SHARDS)
    if not keys_are_labels:
        return class_weight
    if unknown := [key for key in class_weight if key not in labels]:
        raise AdamasError(f"class_weight has the key {unknown[0]!r}, but the labels are {repr(labels)[:80]}.")
    return {labels.index(key): weight for key, weight in class_weight.items()}


def matched_to_target(objective: Objective, preprocessing: Preprocessing) -> Objective:
    """Return the objective for a pipeline's target. Labels that the output cannot predict imply no loss."""
    match objective.heads:
        case [head] if head.loss_spec.is_optional:
            try:
                check_labels(objective.network, preprocessing.labels)
            except AdamasError:
                return objective.given_targets((False,))
        case [head] if head.reads_targets:
            _check_scaled_target(objective.network, preprocessing)
    return objective


def in_target_units(objective: Objective, preprocessing: Preprocessing) -> Objective:
    """If the pipeline scales its target, return an objective whose metrics undo that."""
    if all(metric.is_for_classification for metric in objective.metrics.values()):
        return objective
    pipeline = preprocessing.core
    if pipeline is None or not pipeline.scales_target:
        return objective
    units = TargetUnits(pipeline.unscale, pipeline.target_unit, partial(_unscaled, pipeline))
    return Objective(
        objective.network, objective.loss_specs, objective.unsized, units, objective.with_targets
    )


def _unscaled(pipeline: "PipelineCore", value: Value) -> Value:
    """Do in ops what `pipeline.unscale` does to an array."""
    from adamas.data.pipeline.targets import scalings_of

    parts, start, flat = [], 0, ops.reshape(value, (-1, value.size))
    for column in pipeline.plan.targets.y:
        part, start = flat[:, start : start + column.width], start + column.width
        for step in scalings_of(column):
            part = (
                part * step.spread + step.centre if isinstance(step, Scale) else ops.exp(part) - step.offset
            )
        parts.append(part)
    return ops.reshape(ops.concatenate(parts, 1), value.shape)


def refuse_random_split_of_windows(preprocessing: Preprocessing) -> None:
    if any(step.get("step") == "Window" for step in (preprocessing.record or {}).get("steps", ())):
        raise AdamasError(
            "Windows overlap, so a random share of them would be scored on rows that were trained on. "
            "Pass validation the later rows, from ad.data.split(table, time=)."
        )


def may_refit(previous: Preprocessing, given: Preprocessing, is_trained: bool, *, resumes: bool) -> bool:
    """Return whether a fit may learn the statistics of the `given` pipeline again.

    Refitting shifts the inputs, so a trained model allows it only for a pipeline that replaces its own.
    """
    if not is_trained and not resumes:
        return True
    if not previous.record or not given.record or versions.same_encoding(previous.record, given.record):
        return False
    # A pipeline that is fitted again for a resumed run may differ in its last digits.
    return not resumes or previous.refitted_from is not None


def as_refitted(refitted: Preprocessing, original: Preprocessing) -> Preprocessing:
    """Record in `refitted` which pipeline the user gave, for `prefer_refitted`."""
    assert original.record
    return replace(refitted, refitted_from=original.refitted_from or _pipeline_digest(original.record))


def prefer_refitted(trained: Preprocessing, given: Preprocessing) -> Preprocessing:
    """Return `trained` if its pipeline is the `given` one, fitted again, and otherwise `given`."""
    if given.record is None or trained.refitted_from is None:
        return given
    is_same = given.record == trained.record or _pipeline_digest(given.record) == trained.refitted_from
    return trained if is_same else given


def _pipeline_digest(record: dict[str, Any]) -> str:
    return digest(versions.encoding_of(record))


def for_images(
    network: Network, x: Any, labels: Sequence[Any] | None, is_training: bool, needs_labels: bool
) -> Preprocessing:
    """Make a pipeline for labelled images: the network's input gives their size, and folders their labels."""
    require("polars", "A table or a folder of images")
    from adamas.data.pipeline import reading
    from adamas.data.pipeline.pipeline import Pipeline

    step, table = _image_loader(network.inputs, is_training=is_training), reading.open_table(x)
    if step is None and not needs_labels:  # A generator gives images of the size to train on.
        step = _image_loader(network.outputs, is_training=is_training)
    columns = set(reading.schema_of(table))
    if step and "path" in columns and not needs_labels and not _has_classes(table, columns):
        return Preprocessing.of(Pipeline([step], inputs="image").fit(table))
    if step is None or not {"path", "label"} <= columns:
        raise AdamasError(
            "A table needs a fitted pipeline, which names its target: fit(table, pipeline=pipeline). Only "
            "a folder with a subfolder of images for each class needs none, if the network takes (height, "
            "width, 1 or 3)."
        )
    return Preprocessing.of(Pipeline([step], target="label", inputs="image", labels=labels).fit(table))


def _has_classes(table: Any, columns: set[str]) -> bool:
    from adamas.data.tables.table import frames

    return (
        "label" in columns
        and len({x for part in frames(table, columns=["label"]) for x in part["label"]}) > 1
    )


def for_unlabelled_table(
    network: Network, preprocessing: Preprocessing, table: Any, keep: Sequence[str]
) -> Preprocessing:
    """Make a pipeline to predict with: one that loads images, or else takes the columns as they stand."""
    from adamas.data.pipeline import reading
    from adamas.data.pipeline.pipeline import Pipeline

    step, names = _image_loader(network.inputs), list(reading.schema_of(table))
    if step and "path" in names:
        return Preprocessing.of(Pipeline([step], inputs="image").fit(table))
    if preprocessing.needs_pipeline:
        refuse_table_without_pipeline()
    trained = preprocessing.columns.get("inputs", {}).get(network.inputs[0].name)
    if trained and (trained == names or column_positions("The table", trained, names) is not None):
        inputs = trained
    else:
        inputs = [name for name in names if name not in keep]
    implied = Preprocessing.of(Pipeline(inputs=inputs).fit(table))
    try:
        check_preprocessing(network, implied)
    except AdamasError as error:
        raise AdamasError(
            f"This model has no pipeline, so it takes a table's columns as they stand, in order. {error}"
        ) from None
    return implied


def _image_loader(ports: Sequence[Port], *, is_training: bool = False) -> "LoadImages | None":
    """Return the step that loads these ports' images, if they have any. Only training learns their range."""
    from adamas.data.pipeline.steps.images import LoadImages

    match [port.value.shape[1:] for port in ports]:
        case [(height, width, 1 | 3 as channels)] if UNKNOWN not in (height, width):
            return LoadImages((height, width), channels, value_range="learn" if is_training else "nominal")
    return None
