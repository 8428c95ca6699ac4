"""Converting optimizers, schedules and each output's `LossSpec` to JSON and back."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.nn.optimization import losses, metrics
from adamas.nn.optimization.losses import LossSpec
from adamas.nn.optimization.optimizers import OPTIMIZERS, Optimizer
from adamas.nn.optimization.schedules import SCHEDULES, Settings, SettingsType
from adamas.untrusted import field, list_of

_MAX_METRICS = 100
_OPTIONAL_FIELDS = (
    "use_ema",
    "ema_momentum",
    "ema_overwrite_frequency",
    "gradient_accumulation_steps",
    "exclude_from_weight_decay",
)
"""These are left out at their defaults. Released checkpoints lack them, and are compared as text."""


def settings_to_json(settings: Settings) -> dict[str, Any]:
    """Return an optimizer or a schedule as its class's name and its fields."""

    def plain(value: object) -> object:
        if isinstance(value, Settings):
            return settings_to_json(value)
        return list(value) if isinstance(value, tuple) else value

    return {"kind": type(settings).__name__} | {
        f.name: plain(getattr(settings, f.name))
        for f in fields(settings)
        if f.name not in _OPTIONAL_FIELDS or getattr(settings, f.name) != f.default
    }


def optimizer_from_json(record: dict[str, Any]) -> Optimizer:
    if isinstance(rate := record.get("learning_rate"), dict):
        record = record | {"learning_rate": _read_settings(rate, SCHEDULES)}
    return _read_settings(record, OPTIMIZERS)


def _read_settings(record: dict[str, Any], classes: Sequence[type[SettingsType]]) -> SettingsType:
    name = field(record, "kind", str)
    cls = next((cls for cls in classes if cls.__name__ == name), None)
    if cls is None:
        raise AdamasError(f"there is no optimizer or schedule {name[:60]!r}.")
    arguments = [f.name for f in fields(cls) if f.name in record or f.name not in _OPTIONAL_FIELDS]
    if record.keys() != {"kind", *arguments}:
        raise AdamasError(f"{name} must have exactly the fields {', '.join(arguments)}.")
    return cls(**{argument: record[argument] for argument in arguments})


def loss_specs_to_json(loss_specs: Sequence[LossSpec]) -> list[dict[str, Any]]:
    return [
        {"loss": s.loss, "weight": s.weight, "label_smoothing": s.label_smoothing, "metrics": list(s.metrics)}
        for s in map(LossSpec.without_code, loss_specs)
    ]


def loss_specs_from_json(model: object, outputs: int) -> tuple[LossSpec, ...]:
    """Read the loss specs of a model with this many outputs. A file calls them "goals"."""
    records = list_of(model, "goals", dict, MAX_ENTRIES)
    if len(records) not in (0, outputs):
        raise AdamasError(f"it has {len(records)} goals for {outputs} outputs.")
    return tuple(map(_read_loss_spec, records))


def _read_loss_spec(record: object) -> LossSpec:
    name = field(record, "loss", str)
    loss = name if name == losses.CUSTOM else losses.resolve(name).name
    smoothing = number("label_smoothing", field(record, "label_smoothing", float), 0, 1)
    if smoothing and not loss.endswith("cross_entropy"):
        raise AdamasError(f"the loss {loss} cannot have label_smoothing.")
    names = tuple(metrics.resolve(list_of(record, "metrics", str, _MAX_METRICS)))
    return LossSpec(loss, number("weight", field(record, "weight", float), 0), smoothing, names)
