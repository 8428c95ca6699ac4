"""What `compile` was given, as goals. A loss or a metric is taken only if ours computes the same."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.formats.keras.findings import MALFORMED, Findings, printable
from adamas.formats.keras.options import is_from_keras
from adamas.nn import losses, metrics
from adamas.nn.losses import LossSpec, Targets
from adamas.nn.network import Network, Port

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


def of(compiled: Any, network: Network, findings: Findings) -> tuple[LossSpec, ...]:
    if not compiled or not compiled.get("loss"):
        return ()
    ports = network.outputs
    own_losses, weights = (_for_each(compiled.get(key), ports) for key in ("loss", "loss_weights"))
    plain, weighted = (_metrics_for_each(compiled.get(key), ports) for key in ("metrics", "weighted_metrics"))
    loss_specs = []
    for place, port in enumerate(ports):
        loss, smoothing = _loss(own_losses[place], port)
        if loss == losses.CUSTOM:
            findings.leave_out(f"the loss {_title(own_losses[place])} (give fit a loss=)", port.name)
        names = []
        for given in plain[place] + weighted[place]:
            if name := _metric(given, loss):
                names.append(name)
            else:
                findings.leave_out(f"the metric {_title(given)}", port.name)
        weight = 1.0 if weights[place] is None else number("a loss weight", weights[place], 0)
        loss_specs.append(LossSpec(loss, weight, smoothing, tuple(dict.fromkeys(names))))
    return tuple(loss_specs)


def _is_by_name(given: Any) -> bool:
    return isinstance(given, dict) and "class_name" not in given


def _for_each(given: Any, ports: Sequence[Port]) -> list[Any]:
    if _is_by_name(given):
        return [given.get(port.name) for port in ports]
    if isinstance(given, list):
        return given if len(given) == len(ports) else [None] * len(ports)
    return [given] * len(ports)


def _metrics_for_each(given: Any, ports: Sequence[Port]) -> list[list[Any]]:
    def listed(entry: Any) -> list[Any]:
        return (
            [m for each in entry for m in listed(each)] if isinstance(entry, list) else [entry] * bool(entry)
        )

    is_for_each = _is_by_name(given) or (isinstance(given, list) and len(given) == len(ports))
    return list(map(listed, _for_each(given, ports) if is_for_each else [given] * len(ports)))


def _title(given: Any) -> str:
    if isinstance(given, dict):
        given = given.get("config") if given.get("class_name") == "function" else given.get("class_name")
    return printable(given)


def _named(given: Any) -> tuple[str, dict[str, Any]]:
    """Its name as a function, and its settings that are not the usual ones."""
    if not isinstance(given, dict):
        return _snake(given), {}
    config = given["config"]
    if given["class_name"] == "function":
        return _snake(config), {}
    if not is_from_keras(given):
        raise AdamasError("It is the user's own.")
    name = config["fn"] if given["class_name"] == "MeanMetricWrapper" else given["class_name"]
    odd = {
        k: v for k, v in config.items() if v is not None and k not in _HARMLESS and v not in _USUAL.get(k, ())
    }
    return _named(name)[0], odd


def _snake(name: str) -> str:
    return re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().removesuffix("_loss")


def _loss(given: Any, port: Port) -> tuple[str, float]:
    """Its name and its label smoothing."""
    try:
        name, settings = _named(given)
        loss = losses.resolve(name)
        loss.check(port.value)
        smoothing = number("label_smoothing", settings.pop("label_smoothing", 0), 0, 1)
        # Here the last layer says whether the outputs are logits, so that must agree with the setting.
        gives_logits = (
            loss.targets is not Targets.NUMBERS and losses.logits(port.value, loss.targets) == port.value
        )
        if settings.pop("from_logits", False) == gives_logits and not settings:
            return loss.name, smoothing
    except (AdamasError, *MALFORMED):
        pass
    return losses.CUSTOM, 0.0


def _metric(given: Any, loss: str) -> str | None:
    try:
        name, settings = _named(given)
        (metric,) = metrics.resolve([name]).values()
    except (AdamasError, *MALFORMED):
        return None
    if metric.name in ("precision", "recall", "roc_auc", "f1"):  # Over several classes, Keras's are others.
        fits = loss == "binary_cross_entropy" and metric.name != "f1"
    else:
        fits = metric.is_of_classes or loss != "cross_entropy"
    return (name if isinstance(given, str) else metric.name) if fits and not settings else None
