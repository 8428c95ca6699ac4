"""Taking a model's state off its device, for a file, a process or another device, and putting it back."""

import os
from dataclasses import dataclass
from typing import Any

from adamas.devices.base import Array, Device
from adamas.formats import model_file, network_json
from adamas.nn.optimizers import Optimizer
from adamas.training.objective import Habits
from adamas.training.state import Progress, State


@dataclass(frozen=True)
class Parcel:
    """All of a state, in a form that pickles. A user's own loss function stays behind."""

    network: dict[str, Any]
    weights: list[Array]
    seed: int
    loss: str | None
    metrics: tuple[str, ...]
    optimizer: Optimizer | None
    moments: dict[str, Array]
    progress: Progress


def _contents(state: State) -> model_file.Contents:
    weights = list(state.copies(state.weights).values())
    return model_file.Contents(
        state.network, weights, state.seed, state.habits.loss_name, state.habits.metrics
    )


def _state(contents: model_file.Contents, device: Device) -> State:
    state = State(contents.network, contents.seed, device, contents.weights)
    state.habits = Habits(contents.loss, contents.metrics)
    return state


def save(state: State, path: str | os.PathLike[str]) -> None:
    model_file.write(path, _contents(state))


def load(path: str | os.PathLike[str], device: Device) -> State:
    return _state(model_file.read(path), device)


def pack(state: State) -> Parcel:
    with state.whole:
        fields: dict[str, Any] = vars(_contents(state)) | {"network": network_json.to_json(state.network)}
        moments = state.copies(state.moments)
        return Parcel(**fields, optimizer=state.optimizer, moments=moments, progress=state.progress)


def unpack(parcel: Parcel, device: Device) -> State:
    network = network_json.from_json(parcel.network)
    state = _state(
        model_file.Contents(network, parcel.weights, parcel.seed, parcel.loss, parcel.metrics), device
    )
    state.optimizer, state.progress = parcel.optimizer, parcel.progress
    state.moments = state.hold(parcel.moments.items())
    return state


def move(state: State, device: Device) -> State:
    with state.changing():
        moved = unpack(pack(state), device)
    moved.habits = state.habits
    return moved
