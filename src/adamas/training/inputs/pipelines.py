"""Whether a pipeline and labels suit a network, and the pipeline that a network implies when it has none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from adamas.arguments import one_of
from adamas.data.pipeline import versions
from adamas.data.preprocessing import Preprocessing, checked_labels
from adamas.errors import AdamasError
from adamas.extras import require
from adamas.graph.value import UNKNOWN, Shape, describe
from adamas.nn.network import Network
from adamas.training.inputs.columns import places_of
from adamas.training.inputs.digests import digest

if TYPE_CHECKING:
    from adamas.data.pipeline.pipeline import Pipeline


def with_pipeline(network: Network, preprocessing: Preprocessing, pipeline: object) -> Preprocessing:
    """One that has no target leaves the labels as they are."""
    new = Preprocessing() if pipeline is None else Preprocessing.of(pipeline)
    if not new.has_target:
        new = Preprocessing(
            new.record, preprocessing.labels, preprocessing.columns if pipeline is None else {}
        )
    check(network, new)
    return new


def pipeline_digest(record: dict[str, Any]) -> str:
    return digest(versions.encoding_of(record))


def continued(trained: Preprocessing, given: Preprocessing) -> Preprocessing:
    """`given`, unless its pipeline is the one that `trained`'s was refitted from, and so stands for it."""
    if given.record is None or trained.refitted_from is None:
        return given
    is_same = given.record == trained.record or pipeline_digest(given.record) == trained.refitted_from
    return trained if is_same else given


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


def check(network: Network, preprocessing: Preprocessing) -> None:
    check_labels(network, preprocessing.labels)
    if (pipeline := preprocessing.pipeline) is None:
        return
    ports = {port.name: port.value.shape[1:] for port in network.inputs}
    shapes = (
        pipeline.shape if isinstance(pipeline.shape, dict) else dict.fromkeys(list(ports)[:1], pipeline.shape)
    )
    if shapes.keys() != ports.keys():
        raise AdamasError(
            f"The network's inputs are {', '.join(map(repr, ports))}. Give each its columns, under that "
            "name, with Pipeline(..., inputs={name: columns})."
        )
    for name, shape in shapes.items():
        if not _takes(ports[name], shape):
            raise AdamasError(
                f"The pipeline gives rows of shape {shape}, but the network's input {name!r} takes "
                f"{describe(ports[name])}. Start the network with Input(pipeline.shape)."
            )
    if len(network.outputs) > 1:
        raise AdamasError("A pipeline is for a network with one output. For several, pass arrays or batches.")


def check_share(preprocessing: Preprocessing) -> None:
    """Whether rows may be held out at random."""
    if any(step.get("step") == "Window" for step in (preprocessing.record or {}).get("steps", ())):
        raise AdamasError(
            "Windows overlap, so a random share of them would be scored on rows that were trained on. "
            "Pass validation the later rows, from ad.data.split(table, time=)."
        )


def _takes(row: Shape, given: Shape) -> bool:
    spellings = [given, (*given, 1)]
    return any(
        len(row) == len(s) and all(a in (b, UNKNOWN) for a, b in zip(row, s, strict=True)) for s in spellings
    )


def check_labels(network: Network, labels: Sequence[Any] | None) -> None:
    shapes = [port.value.shape[1:] or (1,) for port in network.outputs]
    if labels is not None and shapes != [(len(labels),)] and (shapes, len(labels)) != ([(1,)], 2):
        raise AdamasError(
            f"There are {len(labels):,} labels, from {labels[0]!r} to {labels[-1]!r}, but the network's "
            "outputs "
            f'have shape {", ".join(map(describe, shapes))}. End it with Dense({len(labels)}, "softmax"). '
            'If the target is a quantity, use Pipeline(..., task="regression").'
        )


def image_step(network: Network, *, is_training: bool = False) -> Any:
    """The step that reads images for this network, if it takes any. Only training learns a scale."""
    from adamas.data.pipeline.steps.images import LoadImages

    match [port.value.shape[1:] for port in network.inputs]:
        case [(height, width, 1 | 3 as channels)] if UNKNOWN not in (height, width):
            value_range = "learn" if is_training else "nominal"
            return LoadImages((height, width), channels, value_range=value_range)
    return None


def with_unreadable(preprocessing: Preprocessing, choice: object) -> Preprocessing:
    """The legend with this choice for images that cannot be read. None leaves it to the pipeline."""
    if choice is not None:
        choice = one_of("unreadable", choice, {"error": "error", "skip": "skip"})
    if choice is None or preprocessing.record is None:
        return preprocessing
    steps = [
        own | {"unreadable": choice} if "unreadable" in own else own for own in preprocessing.record["steps"]
    ]
    return replace(preprocessing, record=preprocessing.record | {"steps": steps})


def for_images(network: Network, x: Any, labels: Sequence[Any] | None, is_training: bool) -> Preprocessing:
    """Images need no pipeline: the network's input gives their size, and their folders the labels."""
    require("polars", "A table or a folder of images")
    from adamas.data.pipeline import tables
    from adamas.data.pipeline.pipeline import Pipeline

    step, table = image_step(network, is_training=is_training), tables.opened(x)
    if step is None or not {"path", "label"} <= set(tables.schema_of(table)):
        raise AdamasError(
            "A table needs a fitted pipeline, which names its target: fit(table, pipeline=pipeline). Only "
            "a folder with a subfolder of images for each class needs none, if the network takes (height, "
            "width, 1 or 3)."
        )
    return Preprocessing.of(Pipeline([step], target="label", inputs="image", labels=labels).fit(table))


def for_bare_rows(
    network: Network, preprocessing: Preprocessing, table: Any, keep: Sequence[str]
) -> "Pipeline":
    """For a model with no pipeline: image files, or else the columns that it was trained on, unchanged."""
    from adamas.data.pipeline import tables
    from adamas.data.pipeline.pipeline import Pipeline

    step, schema = image_step(network), tables.schema_of(table)
    if step and "path" in schema:
        return Pipeline([step], inputs="image").fit(table)
    trained = preprocessing.columns.get("inputs", {}).get(network.inputs[0].name)
    is_named = trained and (trained == [*schema] or places_of("The table", trained, [*schema]) is not None)
    pipeline = Pipeline(inputs=trained if is_named else [n for n in schema if n not in keep]).fit(table)
    try:
        check(network, Preprocessing.of(pipeline))
    except AdamasError as error:
        raise AdamasError(
            f"This model has no pipeline, so it takes a table's columns as they stand, in order. {error}"
        ) from None
    return pipeline
