"""The checkpoint file: a model file that also holds all that training needs to go on exactly."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adamas._version import __version__
from adamas.arguments import number
from adamas.devices.base import Array, require_on_host
from adamas.errors import AdamasError
from adamas.formats.native import model_file
from adamas.formats.native.model_file import Contents, Training
from adamas.formats.native.network_json import MAX_ENTRIES
from adamas.formats.native.settings_json import optimizer_from_json, settings_to_json
from adamas.graph.value import Shape
from adamas.nn.network import Network, Role, WeightSpec
from adamas.nn.optimization.optimizers import Optimizer
from adamas.training.inputs.array_checks import is_finite
from adamas.training.metrics.totals import Totals
from adamas.training.model_state import EpochProgress, ModelState, TrainingState
from adamas.training.own_step.variables import OptimizerCounts, StepValues
from adamas.training.update.moments import moment_shapes
from adamas.untrusted import field, label, list_of, optional

METRIC_UNITS = "units of the metrics"
"""The setting that is present if errors such as the MAE are in the target's own units."""
STEP_FUNCTION = "step function, or a number or an array that it captures"
"""The setting that a fit with `step=` has, and others lack. It is a digest of the traced graph."""
UNCOMPARABLE = "any"
"""Stands for that digest if another version of Adamas traced it."""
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
    step_values: StepValues | None
    """What else the step uses, if it is a user's. The model then has no optimizer of its own."""
    first_version: int
    """The version of the model file when the run began, and so when its network was built."""

    @property
    def has_scaled_metrics(self) -> bool:
        """Whether its history and callbacks have errors such as the MAE in the network's own units."""
        return METRIC_UNITS not in self.fit.settings


def _moment_name(weight: WeightSpec, place: int) -> str:
    return f"moments/{place}/{weight.name}"


def write(path: str | os.PathLike[str], model: ModelState, fit: FitRecord, first_version: int) -> None:
    has_own_step = STEP_FUNCTION in fit.settings
    state = (
        TrainingState(None, {}, model.step, 0, 1.0, model.progress)
        if has_own_step
        else model.training_state()
    )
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
        "optimizer": settings_to_json(state.optimizer) if state.optimizer else None,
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
        "first_version": first_version,
    }
    if has_own_step:
        others = model.step_variables.read()
        tensors |= {f"own_step/{place}": array for place, array in enumerate(others.arrays)}
        record["own_step"] = {"adamas": __version__, "trainers": [each._asdict() for each in others.counts]}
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

    own_step = optional(record, "own_step", dict)
    step_values = None if own_step is None else _take_step_values(own_step, tensors)
    optimizer = None if step_values else optimizer_from_json(field(record, "optimizer", dict))
    moments = _take_moments(network, optimizer, tensors) if optimizer else {}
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
    if own_step and label(own_step, "adamas") != __version__:
        settings[STEP_FUNCTION] = UNCOMPARABLE
    first_version = optional(record, "first_version", int) or model_file.OLDEST_VERSION
    return Saved(state, FitRecord(settings, history, callbacks, is_stopped), step_values, first_version)


def _take_step_values(record: dict[str, Any], tensors: dict[str, Array]) -> StepValues:
    """Return a user's step's weights, moments and counts, and remove its arrays from `tensors`."""
    arrays: list[Array] = []
    while (array := tensors.pop(name := f"own_step/{len(arrays)}", None)) is not None:
        if array.dtype != np.float32 or not is_finite(array):
            raise AdamasError(f"the tensor {name!r} must hold finite float32 numbers.")
        arrays.append(array)
    counts = []
    for trainer in list_of(record, "trainers", dict, MAX_ENTRIES):
        if not 0 <= (step := field(trainer, "step", int)) < 2**62:
            raise AdamasError("a trainer's step is out of range.")
        scale = number("rate_scale", field(trainer, "rate_scale", float), 0)
        counts.append(OptimizerCounts(step, scale, field(trainer, "shows_average", bool)))
    return StepValues(arrays, counts)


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
