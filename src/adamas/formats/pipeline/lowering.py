"""Lowering a fitted pipeline's plan to the operations that an exported file computes."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import Column, ancestors, row_shape
from adamas.data.pipeline.lookup import Vocabulary, canonical_value
from adamas.data.pipeline.messages import listed
from adamas.data.pipeline.operations import Fill, Logarithm, Mark, Operation, Scale
from adamas.data.pipeline.plan import Plan
from adamas.data.pipeline.steps import categories
from adamas.data.pipeline.steps.categories import CategoryEncoder
from adamas.data.pipeline.steps.images import LoadImages, pixel_scale
from adamas.data.pipeline.steps.structure import Cast
from adamas.data.pipeline.targets import scalings_of
from adamas.data.pipeline.time_step import TimeStepPlan
from adamas.errors import AdamasError, DataWarning
from adamas.formats.pipeline import operations as exported
from adamas.formats.pipeline.operations import (
    REFUSED,
    ExportedOperation,
    ExportedPipeline,
    Feature,
    RawColumn,
)
from adamas.formats.pipeline.text import text_lookup
from adamas.nn.network import Network


def lower(plan: Plan, network: Network, can_fold: bool, step: Network | None) -> ExportedPipeline:
    """Do the work of `exported_pipeline`."""
    keys = {port.name: plan.input_key(port.name) for port in network.inputs}
    if step:
        shapes = {port.name: port.value.shape[1:] for port in step.inputs[:-1]}
        sequences = [keys[port.name] for port in network.inputs if port.value.shape[1:] != shapes[port.name]]
        plan = TimeStepPlan(plan, sequences)
    needed = sorted(ancestors(plan.prediction_outputs()), key=lambda column: int(column.key))
    _check_exportable(plan, [column for column in needed if not column.is_source])

    columns = {name: list(plan.features[key].values()) for name, key in keys.items()}
    inputs = {name: tuple(_feature(plan, column, can_fold) for column in columns[name]) for name in columns}
    if not step:  # A network may take one more axis, of length 1.
        shapes = {p.name: (*row_shape(columns[p.name]), 1)[: len(p.value.shape) - 1] for p in network.inputs}
    elif any(sum(feature.width for feature in inputs[name]) != math.prod(shapes[name]) for name in inputs):
        raise AdamasError(
            "its pipeline spreads a sequence over several columns, so a row is not one time step."
        )
    for column in needed:
        if isinstance(plan.step_of(column), LoadImages):
            _warn_of_images(plan, column)

    used = {feature.source for features in inputs.values() for feature in features}
    order = {name: index for index, name in enumerate(plan.schema)}
    sources = [_raw_column(column) for column in needed if _is_raw(plan, column)]
    sources.sort(key=lambda source: len(order) if source.is_pixels else order[source.name])
    return ExportedPipeline(tuple(s for s in sources if s in used), inputs, shapes, _targets(plan, step))


def _warn_of_images(plan: Plan, column: Column) -> None:
    low, high = _pixel_range(plan, column) or (0, 255)
    warnings.warn(
        f"The exported file leaves out the pipeline's {plan.spec.title(column.step)}. It takes pixels from "
        f"{low:g} to {high:g}, of shape {dtypes.shape_of(column.dtype)}, so decode and resize images first.",
        DataWarning,
        stacklevel=3,
    )


def _targets(plan: Plan, step: Network | None) -> tuple[exported.Target, ...]:
    targets = tuple(exported.Target(column.width, tuple(scalings_of(column))) for column in plan.targets.y)
    if not any(target.scalings for target in targets):
        return ()
    if not step or step.outputs[0].value.size == sum(target.width for target in targets):
        return targets
    # The target is a sequence, of which a step gives one time.
    if len({target.scalings for target in targets}) > 1:
        raise AdamasError("the times of its output are different target columns, each with its own units.")
    return (exported.Target(step.outputs[0].value.size, targets[0].scalings),)


def _check_exportable(plan: Plan, columns: Sequence[Column]) -> None:
    obstacles = defaultdict(list)
    for column in columns:
        if (reason := _obstacle(plan, column)) is not None:
            obstacles[f"{plan.spec.title(column.step)}{reason}"].append(column.name)
    if obstacles:
        steps = "; ".join(f"{step} ({listed(names, 4)})" for step, names in obstacles.items())
        raise AdamasError(
            f"these steps of its pipeline cannot be exported: {steps}. Do them before the pipeline, or "
            "export the bare network with preprocessing=False (--no-preprocessing)."
        )


def _obstacle(plan: Plan, column: Column) -> str | None:
    """Return None if the column can be exported, and else any words to put after the name of its step."""
    step = plan.step_of(column)
    if isinstance(step, LoadImages):
        return None
    if not column.operation and not isinstance(step, Cast | CategoryEncoder):
        return ""
    input_type = column.inputs[0].dtype
    if isinstance(step, Cast):
        if input_type == column.dtype or (dtypes.is_feature(input_type) and dtypes.is_feature(column.dtype)):
            return None
        return f", from {input_type.base_type()} to {step.to}"

    compared: Sequence[Any] = ()
    if isinstance(step, CategoryEncoder):
        if any(isinstance(ancestor.operation, Logarithm) for ancestor in ancestors([column])):
            return ", of logarithms, whose last digit differs between libraries"
        compared = _categories(plan, column)
    elif isinstance(column.operation, Mark):
        compared = column.operation.markers
    if dtypes.is_text(input_type) and not all(isinstance(value, str) for value in compared):
        return ", of numbers spelled as text"
    is_integer = dtypes.element_type(input_type).is_integer()
    if is_integer and any(2**53 <= abs(number) < 2**127 for number in _numbers(compared)):
        return ", of whole numbers past 2**53"
    return None


def _numbers(values: Sequence[Any]) -> list[Decimal]:
    return [number for number in map(canonical_value, values) if isinstance(number, Decimal)]


def _categories(plan: Plan, column: Column) -> list[Any]:
    return [category for category in plan.graph.categories[column] if category is not None]


def _is_raw(plan: Plan, column: Column) -> bool:
    """Return whether the exported file takes this column from its caller."""
    return column.is_source or isinstance(plan.step_of(column), LoadImages)


def _raw_column(column: Column) -> RawColumn:
    shape = dtypes.shape_of(column.dtype)
    is_boolean = dtypes.element_type(column.dtype) == pl.Boolean
    return RawColumn(column.name, shape, dtypes.is_text(column.dtype), not column.is_source, is_boolean)


def _pixel_range(plan: Plan, column: Column) -> tuple[float, float] | None:
    """Return the values that become 0 and 255, if the column holds images of more than 8 bits."""
    step = plan.step_of(column)
    if not isinstance(step, LoadImages):
        return None
    scale = pixel_scale(step, plan.learned[column.step].get(column.name))
    return None if isinstance(scale, str) else scale[:2]


def _feature(plan: Plan, feature: Column, can_fold: bool) -> Feature:
    chain: list[Column] = []
    source = feature
    while not _is_raw(plan, source):
        chain.insert(0, source)
        source = source.inputs[0]

    operations: list[ExportedOperation] = []
    if pixel_range := _pixel_range(plan, source):
        low, high = pixel_range
        operations += [Fill(low), Scale(low, high - low), exported.Brightness()]
    on_text = [column.operation for column in chain if dtypes.is_text(column.dtype) and column.operation]
    for column in chain:
        if dtypes.is_text(column.dtype):
            continue
        step = plan.step_of(column)
        if dtypes.is_text(column.inputs[0].dtype):
            operations.append(_text_lookup(plan, column, on_text, can_fold))
        elif column.operation:
            operations.append(_with_floats(column.operation))
        elif isinstance(step, CategoryEncoder):
            operations.append(_number_lookup(_categories(plan, column), _unknown_code(step)))
        elif column.dtype == pl.Boolean:
            operations.append(exported.CheckInteger(0.0, 1.0))
        elif column.dtype.is_integer():
            operations.append(exported.CheckInteger(-(2.0**63), math.nextafter(2.0**63, 0)))
        if isinstance(step, categories.OneHot):
            operations.append(exported.OneHot(len(_categories(plan, column))))
    return Feature(_raw_column(source), tuple(operations))


def _with_floats(operation: Operation) -> Operation:
    if isinstance(operation, Mark):
        return Mark(tuple(map(float, operation.markers)))
    return Fill(float(operation.value)) if isinstance(operation, Fill) else operation


def _unknown_code(step: CategoryEncoder) -> int:
    return REFUSED if step.unknown == "error" else 0


def _number_lookup(known: Sequence[Any], otherwise: int) -> exported.NumberLookup:
    vocabulary = Vocabulary(known)
    keys = sorted({float(number) for number in _numbers(known)})
    codes = {key: index + 1 for key in keys if (index := vocabulary.index_of(key)) is not None}
    return exported.NumberLookup(tuple(codes), tuple(codes.values()), otherwise)


def _text_lookup(
    plan: Plan, column: Column, earlier: Sequence[Operation], can_fold: bool
) -> exported.TextLookup:
    """Return one lookup that marks and fills text, and then encodes it or tells whether it is missing."""
    step = plan.step_of(column)
    if not isinstance(step, CategoryEncoder):
        return text_lookup([], earlier, missing=1, unknown=0, ambiguous=None, can_fold=can_fold)
    ambiguous = None
    if not step.exact:
        is_cut = plan.learned[column.step].get(column.name, {}).get("cut", False)
        ambiguous = 0 if is_cut else REFUSED
    known = _categories(plan, column)
    return text_lookup(
        known, earlier, missing=0, unknown=_unknown_code(step), ambiguous=ambiguous, can_fold=can_fold
    )
