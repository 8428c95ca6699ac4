"""The list of all steps, and their form in JSON."""

from dataclasses import fields
from typing import Any

from adamas.data.pipeline.messages import shown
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

STEPS: dict[str, type[Step]] = {
    step.__name__: step
    for step in (
        *(Select, Drop, Rename, Cast, Derive, Filter, Missing, Impute, Standardize, MinMax, RobustScale, Log),
        *(OneHot, Index, DateParts, Pad, Window, Tokenize, LoadImages),
    )
}


def step_to_json(step: Step) -> dict[str, Any]:
    """Return the step with every argument, so that a later change of a default changes no stored pipeline."""
    record: dict[str, Any] = {"step": type(step).__name__}
    for argument in fields(step):
        value = getattr(step, argument.name)
        record[argument.name] = list(value) if isinstance(value, tuple) else value
    return record


def step_from_json(record: dict[str, Any]) -> Step:
    name = field(record, "step", str)
    if name not in STEPS:
        raise AdamasError(f"there is no step {shown(name)}. The steps are {', '.join(STEPS)}.")
    arguments = {key: value for key, value in record.items() if key != "step"}
    known = [argument.name for argument in fields(STEPS[name])]
    if unknown := arguments.keys() - known:
        raise AdamasError(f"{name} has no argument {shown(min(unknown))}. It has {', '.join(known)}.")
    return STEPS[name](**arguments)
