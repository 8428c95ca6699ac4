"""A checkpoint: a model file that also holds all that training needs to go on exactly."""

import os
from collections.abc import Mapping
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
from adamas.graph.value import name_of
from adamas.nn.network import Network
from adamas.nn.optimizers import Optimizer
from adamas.training.inputs.array_checks import is_finite
from adamas.training.metrics.totals import Totals
from adamas.training.state import Progress, State
from adamas.training.steps import moments_of
from adamas.untrusted import field, label, list_of

_COUNTS = ("step", "optimizer_step", "epoch", "rows_done")
_PLAIN = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Run:
    """What belongs to one call of `fit`, and not to the model."""

    settings: Mapping[str, str]
    """What a call that resumes it must have in common with it."""
    history: Mapping[str, list[Any]]
    callbacks: list[dict[str, Any]]
    """Each one's state."""
    is_stopped: bool


@dataclass(frozen=True)
class Saved:
    optimizer: Optimizer
    moments: dict[str, Array]
    progress: Progress
    run: Run


def contents_of(state: State) -> Contents:
    with state.whole:
        weights = list(state.copies(state.weights).values())
        return Contents(state.network, weights, state.seed, state.default_losses, state.preprocessing)


def _moment_names(network: Network, optimizer: Optimizer) -> dict[str, tuple[str, tuple[int, ...]]]:
    """For each moment's name in a state, its name in a file and its shape."""
    return {
        name_of(moment): (f"moments/{place}/{weight.name}", moment.shape)
        for weight in network.weights
        for place, moment in enumerate(moments_of(weight, optimizer))
    }


def write(path: str | os.PathLike[str], state: State, run: Run) -> None:
    assert state.optimizer is not None
    progress, names = state.progress, _moment_names(state.network, state.optimizer)
    tensors = {names[name][0]: array for name, array in state.copies(state.moments).items()}
    tensors["sums"] = np.array(progress.totals.sums)
    tensors |= {f"tallies/{place}": np.concatenate(kept) for place, kept in enumerate(progress.totals.kept)}
    tensors |= {f"history/{name}": np.array(values, np.float64) for name, values in run.history.items()}
    record = {
        "optimizer": settings_to_json(state.optimizer),
        **{name: getattr(progress, name) for name in (*_COUNTS, "rate_scale", "layout")},
        "weight_sums": list(progress.totals.weight_sums),
        "settings": dict(run.settings),
        "history": list(run.history),
        "callbacks": [
            _packed(each, f"callbacks/{place}/", tensors) for place, each in enumerate(run.callbacks)
        ],
        "stopped": run.is_stopped,
    }
    model_file.write(path, replace(contents_of(state), training=Training(record, tensors)))


def _packed(state: object, prefix: str, tensors: dict[str, Array]) -> dict[str, Any]:
    """A callback's plain values. Its arrays, and the floats that JSON lacks, go into `tensors`."""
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
        elif isinstance(value, _PLAIN):
            record[key] = value
        else:
            raise AdamasError(
                f"A checkpoint cannot hold a callback's state[{key!r}], which is {repr(value)[:60]}. "
                "It holds numbers, text, None, and float32 or float64 arrays."
            )
    return record


def _unpacked(array: Array) -> Array | float:
    return float(array) if array.ndim == 0 and not np.isfinite(array) else array


def read(path: str | os.PathLike[str]) -> tuple[Contents, Saved | None]:
    """Any model file, and its training state if it is a checkpoint."""
    contents = model_file.read(path, lambda size: require_on_host(size, "reading it", "Free some memory."))
    try:
        return contents, _saved(contents.network, contents.training) if contents.training else None
    except AdamasError as error:
        raise AdamasError(f"Cannot load {path}: in its training state, {error}") from None


def _saved(network: Network, training: Training) -> Saved:
    record, tensors = training.record, dict(training.tensors)

    def take(name: str, ranks: tuple[int, ...]) -> Array:
        array = tensors.pop(name, None)
        if array is None or array.ndim not in ranks or array.dtype != np.float64:
            raise AdamasError(f"the tensor {name!r} is missing or misshapen.")
        return array

    optimizer = optimizer_from_json(field(record, "optimizer", dict))
    moments = _moments(network, optimizer, tensors)
    counts = {name: field(record, name, int) for name in _COUNTS}
    if not all(0 <= count < 2**62 for count in counts.values()):
        raise AdamasError(f"a count is out of range: {repr(counts)[:200]}.")
    tallies = sum(name.startswith("tallies/") for name in tensors)
    weight_sums = list_of({"weight_sums": [0.0, 0.0]} | record, "weight_sums", float, 2)
    if len(weight_sums) != 2 or not abs(weight_sums[0]) <= weight_sums[1]:
        raise AdamasError("weight_sums must be the sum of some weights, and that of their absolute values.")
    totals = Totals(
        tuple(take("sums", (1,)).tolist()),
        tuple((take(f"tallies/{n}", (2,)),) for n in range(tallies)),
        (weight_sums[0], weight_sums[1]),
    )
    scale = number("rate_scale", field(record, "rate_scale", float), 0)
    progress = Progress(**counts, rate_scale=scale, totals=totals, layout=field(record, "layout", str))

    history = {}
    for name in list_of(record, "history", str, MAX_ENTRIES):
        values = take(f"history/{name}", (1, 3, 4))
        if len(values) > values.size:  # Any number of empty entries would fit in no bytes at all.
            raise AdamasError(f"the history of {name[:60]!r} has empty entries.")
        history[name] = values.tolist() if values.ndim == 1 else list(values)
    callbacks = _callbacks(record, tensors)
    if tensors:
        raise AdamasError(f"nothing refers to the tensor {min(tensors)[:60]!r}.")
    if not isinstance(is_stopped := record.get("stopped"), bool):
        raise AdamasError("stopped must be true or false.")
    settings = {name: label(record["settings"], name) for name in field(record, "settings", dict)}
    return Saved(optimizer, moments, progress, Run(settings, history, callbacks, is_stopped))


def _callbacks(record: dict[str, Any], tensors: dict[str, Array]) -> list[dict[str, Any]]:
    """Each one's state, with its arrays taken out of `tensors`."""
    states = {}
    for place, plain in enumerate(list_of(record, "callbacks", dict, MAX_ENTRIES)):
        if not all(isinstance(value, _PLAIN) for value in plain.values()):
            raise AdamasError(f"the state of callback {place} holds more than numbers and text.")
        states[str(place)] = dict(plain)
    for name in sorted(tensors):
        match name.split("/", 2):
            case ["callbacks", number, key] if number in states:
                states[number][key] = _unpacked(tensors.pop(name))
    return list(states.values())


def _moments(network: Network, optimizer: Optimizer, tensors: dict[str, Array]) -> dict[str, Array]:
    """Taken out of `tensors`. A weight that is not trained may lack them."""
    needed = {name_of(moment) for weight in network.trained for moment in moments_of(weight, optimizer)}
    moments = {}
    for name, (stored, shape) in _moment_names(network, optimizer).items():
        if name in needed or stored in tensors:
            array = tensors.pop(stored, None)
            if array is None or array.shape != shape or array.dtype != np.float32 or not is_finite(array):
                raise AdamasError(f"the tensor {stored!r} is missing, misshapen or not finite.")
            moments[name] = array
    return moments
