"""Optimizers, their schedules and the outputs' goals as JSON."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TypeVar

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.nn import losses, metrics
from adamas.nn.losses import LossSpec
from adamas.nn.optimizers import OPTIMIZERS, Optimizer
from adamas.nn.schedules import SCHEDULES, Settings
from adamas.untrusted import field, list_of

Kind = TypeVar("Kind", bound=Settings)

_MOST_METRICS = 100


def settings_to_json(settings: Settings) -> dict[str, Any]:
    def plain(value: object) -> object:
        if isinstance(value, Settings):
            return settings_to_json(value)
        return list(value) if isinstance(value, tuple) else value

    return {"kind": type(settings).__name__} | {
        f.name: plain(getattr(settings, f.name)) for f in fields(settings)
    }


def optimizer_from_json(record: dict[str, Any]) -> Optimizer:
    if isinstance(rate := record.get("learning_rate"), dict):
        record = record | {"learning_rate": _settings(rate, SCHEDULES)}
    return _settings(record, OPTIMIZERS)


def _settings(record: dict[str, Any], kinds: Sequence[type[Kind]]) -> Kind:
    name = field(record, "kind", str)
    kind = next((kind for kind in kinds if kind.__name__ == name), None)
    if kind is None:
        raise AdamasError(f"there is no optimizer or schedule {name[:60]!r}.")
    if record.keys() != {"kind", *(names := [each.name for each in fields(kind)])}:
        raise AdamasError(f"{name} must have exactly the fields {', '.join(names)}.")
    return kind(**{name: record[name] for name in names})


def loss_specs_to_json(loss_specs: Sequence[LossSpec]) -> list[dict[str, Any]]:
    return [vars(loss_spec.without_code()) | {"metrics": list(loss_spec.metrics)} for loss_spec in loss_specs]


def loss_specs_from_json(model: object, outputs: int) -> tuple[LossSpec, ...]:
    records = list_of(model, "goals", dict, MAX_ENTRIES)
    if len(records) not in (0, outputs):
        raise AdamasError(f"it has {len(records)} goals for {outputs} outputs.")
    return tuple(map(_goal, records))


def _goal(record: object) -> LossSpec:
    name = field(record, "loss", str)
    loss = name if name == losses.CUSTOM else losses.resolve(name).name
    smoothing = number("label_smoothing", field(record, "label_smoothing", float), 0, 1)
    if smoothing and not loss.endswith("cross_entropy"):
        raise AdamasError(f"the loss {loss} cannot have label_smoothing.")
    names = tuple(metrics.resolve(list_of(record, "metrics", str, _MOST_METRICS)))
    return LossSpec(loss, number("weight", field(record, "weight", float), 0), smoothing, names)
