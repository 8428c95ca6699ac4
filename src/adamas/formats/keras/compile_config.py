"""Translating the arguments of Keras's `compile`.

A loss or a metric is kept only if Adamas's computes the same.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.formats.keras.compatibility import MALFORMED_ERRORS, CompatibilityReport, Problem, printable
from adamas.formats.keras.layer_config import is_from_keras
from adamas.nn.network import Network, Port
from adamas.nn.optimization import losses, metrics
from adamas.nn.optimization.losses import LossSpec, TargetKind

_USUAL: Mapping[str, Sequence[object]] = {
    "reduction": ("auto", "sum_over_batch_size", "mean"),
    "axis": (-1,),
    "delta": (1,),
    "threshold": (0.5,),
    "curve": ("ROC",),
    "multi_label": (False,),
    "from_logits": (False,),
}
_HARMLESS = ("name", "dtype", "fn", "num_thresholds", "summation_method")


def read_loss_specs(config: Any, network: Network, report: CompatibilityReport) -> tuple[LossSpec, ...]:
    """Return a spec for each output, or nothing if the model was not compiled with a loss."""
    if not config or not config.get("loss"):
        return ()
    ports = network.outputs
    output_losses, weights = (_per_output(config.get(key), ports) for key in ("loss", "loss_weights"))
    plain, weighted = (_metrics_per_output(config.get(key), ports) for key in ("metrics", "weighted_metrics"))
    is_complete = {key: _matches(config.get(key), ports) for key in ("loss", "loss_weights")}
    if not is_complete["loss_weights"]:
        report.add("loss_weights that do not match the outputs", ports[0].name, Problem.IGNORED_IN_TRAINING)
    loss_specs = []
    for index, port in enumerate(ports):
        loss, smoothing = _loss(output_losses[index], port)
        if output_losses[index] is None and is_complete["loss"]:
            loss = losses.NO_LOSS
        if loss == losses.CUSTOM:
            what = f"the loss {_display_name(output_losses[index])} (give fit a loss=)"
            report.add(what, port.name, Problem.IGNORED_IN_TRAINING)
        names = []
        for spec in plain[index] + weighted[index]:
            if name := _metric(spec, loss):
                names.append(name)
            else:
                report.add(f"the metric {_display_name(spec)}", port.name, Problem.IGNORED_IN_TRAINING)
        weight = 1.0 if weights[index] is None else number("a loss weight", weights[index], 0)
        loss_specs.append(LossSpec(loss, weight, smoothing, tuple(dict.fromkeys(names))))
    return tuple(loss_specs)


def _is_by_name(spec: Any) -> bool:
    """Return whether an argument is a dictionary by output name, and not one serialized object."""
    return isinstance(spec, dict) and "class_name" not in spec


def _matches(spec: Any, ports: Sequence[Port]) -> bool:
    """Return whether `_per_output` finds a place for every entry of an argument."""
    if _is_by_name(spec):
        return bool(spec.keys() <= {port.name for port in ports})
    return not isinstance(spec, list) or len(spec) == len(ports)


def _per_output(spec: Any, ports: Sequence[Port]) -> list[Any]:
    """Spread an argument that is one value, a list or a dictionary over the outputs."""
    if _is_by_name(spec):
        return [spec.get(port.name) for port in ports]
    if isinstance(spec, list):
        return spec if len(spec) == len(ports) else [None] * len(ports)
    return [spec] * len(ports)


def _metrics_per_output(spec: Any, ports: Sequence[Port]) -> list[list[Any]]:
    def listed(entry: Any) -> list[Any]:
        if isinstance(entry, list):
            return [metric for item in entry for metric in listed(item)]
        return [entry] if entry else []

    is_per_output = _is_by_name(spec) or (isinstance(spec, list) and len(spec) == len(ports))
    return list(map(listed, _per_output(spec, ports) if is_per_output else [spec] * len(ports)))


def _display_name(spec: Any) -> str:
    if isinstance(spec, dict):
        spec = spec.get("config") if spec.get("class_name") == "function" else spec.get("class_name")
    return printable(spec)


def _name_and_settings(spec: Any) -> tuple[str, dict[str, Any]]:
    """Return a loss's or a metric's name in snake case, and those of its settings that are unusual."""
    if not isinstance(spec, dict):
        return _snake_case(spec), {}
    config = spec["config"]
    if spec["class_name"] == "function":
        return _snake_case(config), {}
    if not is_from_keras(spec):
        raise AdamasError("It is the user's own.")
    name = config["fn"] if spec["class_name"] == "MeanMetricWrapper" else spec["class_name"]
    settings = {key: value for key, value in config.items() if value is not None and key not in _HARMLESS}
    unusual = {key: value for key, value in settings.items() if value not in _USUAL.get(key, ())}
    return _name_and_settings(name)[0], unusual


def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().removesuffix("_loss")


def _loss(spec: Any, port: Port) -> tuple[str, float]:
    """Return the name of Adamas's equal loss and its label smoothing, or `CUSTOM` if there is none."""
    try:
        name, settings = _name_and_settings(spec)
        loss = losses.resolve(name)
        loss.check(port.value)
        smoothing = number("label_smoothing", settings.pop("label_smoothing", 0), 0, 1)
        # Adamas infers from the last layer whether the outputs are logits, which must agree with the setting.
        gives_logits = (
            loss.targets is not TargetKind.NUMBERS and losses.logits(port.value, loss.targets) == port.value
        )
        if settings.pop("from_logits", False) == gives_logits and not settings:
            return loss.name, smoothing
    except (AdamasError, *MALFORMED_ERRORS):
        pass
    return losses.CUSTOM, 0.0


def _metric(spec: Any, loss: str) -> str | None:
    """Return the name of Adamas's equal metric, or None if there is none."""
    try:
        name, settings = _name_and_settings(spec)
        (metric,) = metrics.resolve([name]).values()
    except (AdamasError, *MALFORMED_ERRORS):
        return None
    if metric.name in ("precision", "recall", "roc_auc", "f1"):  # Keras's differ for several classes.
        is_same = loss == "binary_cross_entropy" and metric.name != "f1"
    else:
        is_same = metric.is_for_classification or loss != "cross_entropy"
    return (name if isinstance(spec, str) else metric.name) if is_same and not settings else None
