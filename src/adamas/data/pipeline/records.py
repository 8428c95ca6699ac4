"""A pipeline's steps as plain JSON."""

from dataclasses import fields
from typing import Any

from adamas.data.pipeline.rows import shown
from adamas.data.pipeline.steps.base import Step
from adamas.data.pipeline.steps.categories import Index, OneHot
from adamas.data.pipeline.steps.dates import DateParts
from adamas.data.pipeline.steps.images import LoadImages
from adamas.data.pipeline.steps.numbers import Impute, Log, MinMax, Missing, RobustScale, Standardize
from adamas.data.pipeline.steps.sequences import Pad, Window
from adamas.data.pipeline.steps.structure import Cast, Derive, Drop, Filter, Rename, Select
from adamas.data.pipeline.steps.text import Tokenize
from adamas.errors import AdamasError
from adamas.untrusted import field

STEPS: dict[str, Any] = {
    step.__name__: step
    for step in (
        *(Select, Drop, Rename, Cast, Derive, Filter, Missing, Impute, Standardize, MinMax, RobustScale, Log),
        *(OneHot, Index, DateParts, Pad, Window, Tokenize, LoadImages),
    )
}


def step_to_json(step: Step) -> dict[str, Any]:
    """With every argument, so that a later change of a default changes no stored pipeline."""
    own = {each.name: getattr(step, each.name) for each in fields(step)}  # type: ignore[arg-type]
    return {"step": type(step).__name__} | {n: list(v) if isinstance(v, tuple) else v for n, v in own.items()}


def step_from_json(record: dict[str, Any]) -> Step:
    if (name := field(record, "step", str)) not in STEPS:
        raise AdamasError(f"there is no step {shown(name)}. The steps are {', '.join(STEPS)}.")
    known = [each.name for each in fields(STEPS[name])]
    if unknown := record.keys() - {"step", *known}:
        raise AdamasError(f"{name} has no argument {shown(min(unknown))}. It has {', '.join(known)}.")
    step: Step = STEPS[name](**{key: value for key, value in record.items() if key != "step"})
    return step
