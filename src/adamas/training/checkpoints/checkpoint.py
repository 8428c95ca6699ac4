"""The checkpoint file: a model file that also holds all that training needs to go on exactly."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adamas.arguments import number
from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.formats.native import model_file
from adamas.formats.native.model_file import Contents, Training
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.formats.native.settings_json import optimizer_from_json, settings_to_json
from adamas.graph.value import Shape
from adamas.nn.network import Network, Role, WeightSpec
from adamas.nn.optimizers import Optimizer
from adamas.training.inputs.array_checks import is_finite
from adamas.training.metrics.totals import Totals
from adamas.training.model_state import EpochProgress, ModelState, TrainingState
from adamas.training.update.moments import moment_shapes
from adamas.untrusted import field, label, list_of

METRIC_UNITS = "units of the metrics"
"""The setting that is present if errors such as the MAE are in the target's own units."""
_COUNTS = ("step", "optimizer_step", "epoch", "rows_done")
_JSON_TYPES = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class FitRecord:
    """What belongs to one call of `fit`, and not to the model."""

    settings: Mapping[str, str]
    """What a call that resumes it must have in common with it."""
    history: Mapping[str, list[Any]]
    callbacks: list[dict[str, Any]]
    """Each callback's state."""
    is_stopped: bool


@dataclass(frozen=True)
class Saved:
    """What a checkpoint holds beyond a model file."""

    state: TrainingState
    fit: FitRecord

    @property
    def has_scaled_metrics(self) -> bool:
        """Whether its history and callbacks have errors such as the MAE in the network's own units."""
        return METRIC_UNITS not in self.fit.settings


def _moment_name(weight: WeightSpec, place: int) -> str:
    return f"moments/{place}/{weight.name}"


def write(path: str | os.PathLike[str], model: ModelState, fit: FitRecord) -> None:
    state = model.training_state()
    assert state.optimizer is not None
    progress = state.progress
    tensors = {
        _moment_name(model.network.weights[index], place): array
        for index, arrays in state.moments.items()
        for place, array in enumerate(arrays)
    }
    tensors["sums"] = np.array(progress.totals.sums)
    for place, blocks in enumerate(progress.totals.statistics):
        tensors[f"tallies/{place}"] = np.concatenate(blocks)
    for name, values in fit.history.items():
        tensors[f"history/{name}"] = np.array(values, np.float64)
    record = {
        "optimizer": settings_to_json(state.optimizer),
        "step": state.step,
        "optimizer_step": state.optimizer_step,
        "epoch": progress.epoch,
        "rows_done": progress.rows_done,
        "rate_scale": state.rate_scale,
        "layout": progress.layout,
        "weight_sums": list(progress.totals.weight_sums),
        "settings": dict(fit.settings),
        "history": list(fit.history),
        "callbacks": [
            _callback_record(each, f"callbacks/{place}/", tensors) for place, each in enumerate(fit.callbacks)
        ],
        "stopped": fit.is_stopped,
    }
    model_file.write(path, replace(model.contents(), training=Training(record, tensors)))


def _callback_record(state: object, prefix: str, tensors: dict[str, Array]) -> dict[str, Any]:
    """Return a callback's plain values, and put its arrays, and any floats that JSON lacks, in `tensors`."""
    if not isinstance(state, dict) or not all(isinstance(key, str) and key.isprintable() for key in state):
        raise AdamasError(
            f"A callback's state must be a dictionary with text keys, but is {repr(state)[:60]}."
        )
    record = {}
    for key, given in state.items():
        value = given.item() if isinstance(given, np.generic) else given
        if isinstance(value, float) and not np.isfinite(value):
            value = np.array(value)
        if isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64):
            tensors[prefix + key] = value
        elif isinstance(value, _JSON_TYPES):
            record[key] = value
        else:
            raise AdamasError(
                f"A checkpoint cannot hold a callback's state[{key!r}], which is {repr(value)[:60]}. "
                "It holds numbers, text, None, and float32 or float64 arrays."
            )
    return record


def read(path: str | os.PathLike[str]) -> tuple[Contents, Saved | None]:
    """Read any model file, with its training state if it is a checkpoint."""
    contents = model_file.read(path, lambda size: require_on_host(size, "reading it", "Free some memory."))
    try:
        return contents, _parse(contents.network, contents.training) if contents.training else None
    except AdamasError as error:
        raise AdamasError(f"Cannot load {path}: in its training state, {error}") from None


def _parse(network: Network, training: Training) -> Saved:
    record, tensors = training.record, dict(training.tensors)

    def take(name: str, dimensions: tuple[int, ...]) -> Array:
        array = tensors.pop(name, None)
        if array is None or array.ndim not in dimensions or array.dtype != np.float64:
            raise AdamasError(f"the tensor {name!r} is missing or misshapen.")
        return array

    optimizer = optimizer_from_json(field(record, "optimizer", dict))
    moments = _take_moments(network, optimizer, tensors)
    counts = {name: field(record, name, int) for name in _COUNTS}
    if not all(0 <= count < 2**62 for count in counts.values()):
        raise AdamasError(f"a count is out of range: {repr(counts)[:200]}.")
    statistic_count = sum(name.startswith("tallies/") for name in tensors)
    weight_sums = list_of({"weight_sums": [0.0, 0.0]} | record, "weight_sums", float, 2)
    if len(weight_sums) != 2 or not abs(weight_sums[0]) <= weight_sums[1]:
        raise AdamasError("weight_sums must be the sum of some weights, and that of their absolute values.")
    totals = Totals(
        tuple(take("sums", (1,)).tolist()),
        tuple((take(f"tallies/{n}", (2,)),) for n in range(statistic_count)),
        (weight_sums[0], weight_sums[1]),
    )
    scale = number("rate_scale", field(record, "rate_scale", float), 0)
    progress = EpochProgress(counts["epoch"], counts["rows_done"], totals, field(record, "layout", str))
    state = TrainingState(optimizer, moments, counts["step"], counts["optimizer_step"], scale, progress)

    history = {}
    for name in list_of(record, "history", str, MAX_ENTRIES):
        values = take(f"history/{name}", (1, 3, 4))
        if len(values) > values.size:  # Any number of empty entries would fit in no bytes at all.
            raise AdamasError(f"the history of {name[:60]!r} has empty entries.")
        history[name] = values.tolist() if values.ndim == 1 else list(values)
    callbacks = _take_callback_states(record, tensors)
    if tensors:
        raise AdamasError(f"nothing refers to the tensor {min(tensors)[:60]!r}.")
    if not isinstance(is_stopped := record.get("stopped"), bool):
        raise AdamasError("stopped must be true or false.")
    settings = {name: label(record["settings"], name) for name in field(record, "settings", dict)}
    return Saved(state, FitRecord(settings, history, callbacks, is_stopped))


def _take_callback_states(record: dict[str, Any], tensors: dict[str, Array]) -> list[dict[str, Any]]:
    """Return each callback's state, and remove its arrays from `tensors`."""
    states = {}
    for place, plain in enumerate(list_of(record, "callbacks", dict, MAX_ENTRIES)):
        if not all(isinstance(value, _JSON_TYPES) for value in plain.values()):
            raise AdamasError(f"the state of callback {place} holds more than numbers and text.")
        states[str(place)] = dict(plain)
    for name in sorted(tensors):
        match name.split("/", 2):
            case ["callbacks", number, key] if number in states:
                array = tensors.pop(name)
                states[number][key] = float(array) if array.ndim == 0 and not np.isfinite(array) else array
    return list(states.values())


def _take_moments(
    network: Network, optimizer: Optimizer, tensors: dict[str, Array]
) -> dict[int, Sequence[Array]]:
    """Return the moments, and remove them from `tensors`. A weight that is not trained may have none."""

    def take(name: str, shape: Shape) -> Array:
        array = tensors.pop(name, None)
        if array is None or array.shape != shape or array.dtype != np.float32 or not is_finite(array):
            raise AdamasError(f"the tensor {name!r} is missing, misshapen or not finite.")
        return array

    trained = set(network.trained)
    statistics = {value for norm in network.batch_norms for value in norm.inputs[3:5]}
    moments: dict[int, Sequence[Array]] = {}
    for index, weight in enumerate(network.weights):
        kind = {"is_sparse": weight.role is Role.SPARSE, "is_statistic": weight.value in statistics}
        shapes = moment_shapes(optimizer, weight.value.shape, **kind).values()
        names = [_moment_name(weight, place) for place in range(len(shapes))]
        if names and (weight in trained or kind["is_statistic"] or any(name in tensors for name in names)):
            moments[index] = list(map(take, names, shapes))
    return moments
