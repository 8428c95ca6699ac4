"""From a fitted pipeline's columns to the features that an exported file computes."""

import math
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import polars as pl

from adamas.data.pipeline import arithmetic, feeding, kinds, spelling
from adamas.data.pipeline.flow import ONLY, Flow, row_shape
from adamas.data.pipeline.pipeline import Pipeline
from adamas.data.pipeline.plan import Column, ancestors
from adamas.data.pipeline.rows import listed
from adamas.data.pipeline.steps import categories
from adamas.data.pipeline.steps.images import LoadImages
from adamas.data.pipeline.steps.structure import Cast
from adamas.data.pipeline.targets import undoing
from adamas.data.pipeline.time_step import TimeStepFlow
from adamas.errors import AdamasError, DataWarning
from adamas.formats.pipeline import operations as neutral
from adamas.formats.pipeline.operations import REFUSED, ExportedPipeline, Feature, Operation, Source, Target
from adamas.formats.pipeline.text import text_lookup
from adamas.nn.network import Network

_ENCODINGS = (categories.OneHot, categories.Index)
_EXACT = 2**53


def described(pipeline: Pipeline, network: Network, can_fold: bool, step: Network | None) -> ExportedPipeline:
    flow = pipeline._fitted()
    keys = {port.name: port.name if port.name in flow.features() else ONLY for port in network.inputs}
    if step:
        shapes = {port.name: port.value.shape[1:] for port in step.inputs[:-1]}
        flow = TimeStepFlow(
            flow, [keys[p.name] for p in network.inputs if p.value.shape[1:] != shapes[p.name]]
        )
    needed = sorted(ancestors(feeding.for_prediction(flow)), key=lambda column: int(column.key))
    made = [column for column in needed if not column.is_given]
    _refuse_obstacles(flow, made)
    columns = {name: list(flow.features()[key].values()) for name, key in keys.items()}
    inputs = {
        name: tuple(_feature(flow, column, can_fold) for column in own) for name, own in columns.items()
    }
    if step and any(sum(each.width for each in inputs[name]) != math.prod(shapes[name]) for name in inputs):
        raise AdamasError(
            "its pipeline spreads a sequence over several columns, so a row is not one time step."
        )
    used = {feature.source for features in inputs.values() for feature in features}
    places = {name: place for place, name in enumerate(flow.schema)}
    sources = [_source(column) for column in needed if _is_source(flow, column)]
    sources.sort(key=lambda source: len(places) if source.is_pixels else places[source.name])
    for column in made:
        if _is_source(flow, column):
            low, high = _pixel_range(flow, column) or (0, 255)
            warnings.warn(
                f"The exported file leaves out the pipeline's {_title(flow, column.step)}. It takes pixels "
                f"from {low:g} to {high:g}, of shape {kinds.shape_of(column.dtype)}, so decode and resize "
                "images first.",
                DataWarning,
                stacklevel=2,
            )
    if not step:
        shapes = {p.name: (*row_shape(columns[p.name]), 1)[: len(p.value.shape) - 1] for p in network.inputs}
    targets = _targets(flow, step)
    return ExportedPipeline(tuple(source for source in sources if source in used), inputs, shapes, targets)


def _targets(flow: Flow, step: Network | None) -> tuple[Target, ...]:
    targets = tuple(map(_target, flow.targets.y))
    if not any(target.undone for target in targets):
        return ()
    if not step or (size := step.outputs[0].value.size) == sum(target.width for target in targets):
        return targets
    # The target is a sequence, of which a step gives one time.
    if len({target.undone for target in targets}) > 1:
        raise AdamasError("the times of its output are different target columns, each with its own units.")
    return (Target(size, targets[0].undone),)


def _title(flow: Flow, step: int) -> str:
    return f"step {step + 1}, {type(flow.declared.steps[step]).__name__}"


def _refuse_obstacles(flow: Flow, made: Sequence[Column]) -> None:
    names: dict[tuple[int, str], list[str]] = {}
    for column in made:
        if (why := _obstacle(flow, column)) is not None:
            names.setdefault((column.step, why), []).append(column.name)
    if names:
        steps = (f"{_title(flow, step)}{why} ({listed(own, 4)})" for (step, why), own in names.items())
        raise AdamasError(
            f"these steps of its pipeline cannot be exported: {'; '.join(steps)}. Do them before the "
            "pipeline, or export the bare network with preprocessing=False (--no-preprocessing)."
        )


def _obstacle(flow: Flow, column: Column) -> str | None:
    """What goes on from the step's name, if it cannot be exported."""
    step = flow.declared.steps[column.step]
    if isinstance(step, LoadImages):
        return None
    if not column.arithmetic and not isinstance(step, (Cast, *_ENCODINGS)):
        return ""
    before = column.inputs[0].dtype
    if isinstance(step, Cast):
        is_plain = before == column.dtype or (kinds.is_feature(before) and kinds.is_feature(column.dtype))
        return None if is_plain else f", from {before.base_type()} to {step.to}"
    if isinstance(step, _ENCODINGS) and any(
        isinstance(each.arithmetic, arithmetic.Logarithm) for each in ancestors([column])
    ):
        return ", of logarithms, whose last digit differs between libraries"
    if isinstance(column.arithmetic, arithmetic.Mark):
        compared: Sequence[Any] = column.arithmetic.markers
    else:
        compared = _known(flow, column) if isinstance(step, _ENCODINGS) else ()
    if kinds.is_text(before):
        return None if all(isinstance(each, str) for each in compared) else ", of numbers spelled as text"
    meanings = (spelling.meaning(each) for each in compared if kinds.element(before).is_integer())
    is_vague = any(isinstance(each, Decimal) and _EXACT <= abs(each) < 2**127 for each in meanings)
    return ", of whole numbers past 2**53" if is_vague else None


def _is_source(flow: Flow, column: Column) -> bool:
    return column.is_given or isinstance(flow.declared.steps[column.step], LoadImages)


def _source(column: Column) -> Source:
    return Source(column.name, kinds.shape_of(column.dtype), kinds.is_text(column.dtype), not column.is_given)


def _pixel_range(flow: Flow, column: Column) -> tuple[float, float] | None:
    """If the column holds images of more than 8 bits, the values that become 0 and 255."""
    step = None if column.is_given else flow.declared.steps[column.step]
    if not isinstance(step, LoadImages):
        return None
    scale = step._scale(flow.learned[column.step].get(column.name))
    return None if isinstance(scale, str) else scale[:2]


def _known(flow: Flow, column: Column) -> list[Any]:
    return [each for each in flow.plan.categories[column] if each is not None]


def _feature(flow: Flow, column: Column, can_fold: bool) -> Feature:
    chain: list[Column] = []
    while not _is_source(flow, column):
        chain.insert(0, column)
        column = column.inputs[0]
    on_text = [each.arithmetic for each in chain if kinds.is_text(each.dtype) and each.arithmetic]
    operations: list[Operation] = []
    if ends := _pixel_range(flow, column):
        operations += [neutral.Fill(ends[0]), neutral.Scale(ends[0], ends[1] - ends[0]), neutral.Brightness()]
    for each in chain:
        step = flow.declared.steps[each.step]
        if kinds.is_text(each.dtype):
            continue
        if kinds.is_text(each.inputs[0].dtype):
            operations.append(_of_text(flow, each, on_text, can_fold))
        elif each.arithmetic:
            operations.append(_operation(each.arithmetic))
        elif isinstance(step, _ENCODINGS):
            operations.append(_of_numbers(flow, each))
        elif each.dtype == pl.Boolean:
            operations.append(neutral.Whole(0.0, 1.0))
        elif each.dtype.is_integer():
            operations.append(neutral.Whole(-(2.0**63), math.nextafter(2.0**63, 0)))
        if isinstance(step, categories.OneHot):
            operations.append(neutral.OneHot(len(_known(flow, each))))
    return Feature(_source(column), tuple(operations))


def _operation(own: arithmetic.Arithmetic) -> Operation:
    match own:
        case arithmetic.Mark(markers):
            return neutral.Mark(tuple(map(float, markers)))
        case arithmetic.Fill(value):
            return neutral.Fill(float(value))
        case arithmetic.IsMissing():
            return neutral.IsMissing()
        case arithmetic.SoftClip(scale, least, most):
            return neutral.SoftClip(neutral.Scale(scale.centre, scale.spread), least, most, own.CURVATURE)
    return _reversible(own)


def _reversible(own: arithmetic.Scale | arithmetic.Logarithm) -> neutral.Scale | neutral.Logarithm:
    if isinstance(own, arithmetic.Scale):
        return neutral.Scale(own.centre, own.spread)
    return neutral.Logarithm(own.offset)


def _target(column: Column) -> Target:
    return Target(math.prod(kinds.shape_of(column.dtype)), tuple(map(_reversible, undoing(column))))


def _for_unknown(flow: Flow, column: Column) -> int | None:
    step = flow.declared.steps[column.step]
    return None if isinstance(step, _ENCODINGS) and step.unknown == "error" else 0


def _of_numbers(flow: Flow, column: Column) -> neutral.Lookup:
    lookup = spelling.Lookup(_known(flow, column))
    numbers = {float(each) for each in map(spelling.meaning, lookup.known) if isinstance(each, Decimal)}
    places = {key: place for key in sorted(numbers) if (place := lookup.place_by_meaning(key)) is not None}
    return neutral.Lookup(tuple(places), tuple(n + 1 for n in places.values()), _for_unknown(flow, column))


def _of_text(
    flow: Flow, column: Column, earlier: Sequence[arithmetic.Arithmetic], can_fold: bool
) -> neutral.TextLookup:
    """Marking, filling and then encoding text, or asking if it is missing, all become one lookup."""
    step = flow.declared.steps[column.step]
    if not isinstance(step, _ENCODINGS):
        return text_lookup([], earlier, missing=1, unknown=0, ambiguous=None, can_fold=can_fold)
    is_cut = flow.learned[column.step].get(column.name, {}).get("cut", False)
    return text_lookup(
        _known(flow, column),
        earlier,
        missing=0,
        unknown=REFUSED if step.unknown == "error" else 0,
        ambiguous=None if step.exact else 0 if is_cut else REFUSED,
        can_fold=can_fold,
    )
