"""Taking a model's state off its device, for a file, a process or another device, and putting it back."""

import os
from dataclasses import dataclass
from typing import Any

from adamas.data.preprocessing import Preprocessing
from adamas.devices.base import Array, Device
from adamas.errors import AdamasError
from adamas.formats import foreign
from adamas.formats.native import model_file, network_json
from adamas.nn.losses import LossSpec
from adamas.nn.optimizers import Optimizer
from adamas.training.checkpoints import checkpoint
from adamas.training.checkpoints.overwriting import model_destination
from adamas.training.inputs import pipelines
from adamas.training.state import Progress, State


@dataclass(frozen=True)
class Parcel:
    """All of a state, in a form that pickles. A user's own loss function stays behind."""

    network: dict[str, Any]
    weights: list[Array]
    seed: int
    loss_specs: tuple[LossSpec, ...]
    optimizer: Optimizer | None
    moments: dict[str, Array]
    progress: Progress
    preprocessing: Preprocessing = Preprocessing()  # noqa: RUF009 - It never changes, and earlier pickles lack it.


def save(state: State, path: str | os.PathLike[str], overwrite: bool) -> None:
    model_file.write(model_destination(path, overwrite), checkpoint.contents_of(state))


def export(
    state: State, path: str | os.PathLike[str], with_pipeline: bool, length: int | None, overwrite: bool
) -> None:
    foreign.write(path, checkpoint.contents_of(state), with_pipeline, length, overwrite)


def read(path: str | os.PathLike[str]) -> tuple[model_file.Contents, checkpoint.Saved | None]:
    """A file of any format, and its training state if it is a checkpoint."""
    contents, saved = (found, None) if (found := foreign.read(path)) else checkpoint.read(path)
    try:
        pipelines.check_labels(contents.network, contents.preprocessing.labels)
    except AdamasError as error:
        raise AdamasError(f"Cannot load {path}: {error}") from None
    return contents, saved


def load(path: str | os.PathLike[str], device: Device) -> State:
    contents, saved = read(path)
    state = State(contents.network, contents.seed, device, contents.weights)
    state.default_losses, state.preprocessing = contents.loss_specs, contents.preprocessing
    if saved:
        state.take_up(saved.optimizer, saved.moments, saved.progress)
    return state


def pack(state: State) -> Parcel:
    with state.whole:
        return Parcel(
            network_json.to_json(state.network),
            list(state.copies(state.weights).values()),
            state.seed,
            tuple(loss_spec.without_code() for loss_spec in state.default_losses),
            state.optimizer,
            state.copies(state.moments),
            state.progress,
            state.preprocessing,
        )


def unpack(parcel: Parcel, device: Device) -> State:
    state = State(network_json.from_json(parcel.network), parcel.seed, device, parcel.weights)
    state.default_losses, state.preprocessing = parcel.loss_specs, parcel.preprocessing
    state.take_up(parcel.optimizer, parcel.moments, parcel.progress)
    return state


def move(state: State, device: Device) -> State:
    with state.changing():
        moved = State(state.network, state.seed, device, state.copies(state.weights).values())
        moved.default_losses, moved.preprocessing = state.default_losses, state.preprocessing
        moved.take_up(state.optimizer, state.copies(state.moments), state.progress)
    return moved
