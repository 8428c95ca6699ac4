"""Making a model's state: from layers, from another model, from a file or from a pickle."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from adamas.arguments import whole_number
from adamas.data.preprocessing import Preprocessing
from adamas.destinations import as_path
from adamas.devices.base import Array, Device
from adamas.errors import AdamasError
from adamas.formats import foreign
from adamas.formats.native import model_file, network_json
from adamas.nn.assembly import BuiltNetwork
from adamas.nn.grafting import graft
from adamas.nn.layer import Layer
from adamas.nn.losses import LossSpec
from adamas.training.checkpoints import checkpoint
from adamas.training.checkpoints.overwriting import file_version
from adamas.training.inputs.pipelines import check_labels
from adamas.training.model_state import ModelState, TrainingState


def initialize(
    built: BuiltNetwork, seed: int | None, device: Device, copied: Sequence[Array] = ()
) -> ModelState:
    """Return the state of a new model. Its first weights are `copied`, and the rest are drawn."""
    seed = secrets.randbits(63) if seed is None else whole_number("seed", seed, least=0)
    if seed >= 2**64:
        raise AdamasError(f"seed must be below 2**64, but is {seed}.")
    network = built.network
    new_weights = zip(network.weights[len(copied) :], built.initializers, strict=True)
    drawn = (
        initializer(weight.value.shape, np.random.default_rng([seed, 2, number]))
        for number, (weight, initializer) in enumerate(new_weights)
    )
    state = ModelState(network, seed, device, chain(copied, drawn))
    state.layers = [(layer, built.names[id(layer)]) for layer in built.layers]
    first = {layer.name: state.weight_of[layer.weights[0].value] for layer in network.layers if layer.weights}
    state.provenance.register((layer, name, first[name]) for layer, name in state.layers if name in first)
    return state


def with_head(
    base: ModelState, after: str, layers: Sequence[Layer], freeze: bool, seed: int | None
) -> ModelState:
    """Return the state of a copy of `base` as far as the layer `after`, followed by new layers."""
    grafted = graft(base.network, after, layers, freeze)
    by_name = {value.attrs["name"]: weight for value, weight in base.weight_of.items()}
    copied = base.store.read(by_name[name] for name in grafted.kept)
    state = initialize(grafted.built, seed, base.device, copied)
    state.provenance.is_pretrained = bool(copied) and base.is_trained
    has_pipeline = base.preprocessing.record is not None
    state.provenance.base_preprocessing = (
        base.preprocessing if has_pipeline else base.provenance.base_preprocessing
    )
    if columns := base.preprocessing.columns.get("inputs"):
        state.preprocessing = Preprocessing(columns={"inputs": columns})
    return state


def read(path: str | os.PathLike[str]) -> tuple[model_file.Contents, checkpoint.Saved | None]:
    """Read a model file of any format, with its training state if it is a checkpoint. It needs no device."""
    imported = foreign.read(path)
    contents, saved = (imported, None) if imported else checkpoint.read(path)
    try:
        check_labels(contents.network, contents.preprocessing.labels)
    except AdamasError as error:
        raise AdamasError(f"Cannot load {path}: {error}") from None
    return contents, saved


def load(given: str | os.PathLike[str], device: Device) -> ModelState:
    path = as_path(given, "a model file")
    version = file_version(path)
    contents, saved = read(given)
    state = ModelState(contents.network, contents.seed, device, contents.weights)
    state.default_losses, state.preprocessing = contents.loss_specs, contents.preprocessing
    if saved:
        state.load_training_state(saved.state)
    if not (
        saved and saved.step_values
    ):  # Such a file holds more than this model, so it must not be replaced.
        state.own_files.add(version)
    was_fitted = bool(contents.loss_specs or contents.preprocessing.record)
    state.provenance.is_pretrained = was_fitted or not model_file.has_model_header(path)
    return state


@dataclass(frozen=True)
class PickledState:
    """A model's state on the host. A user's own loss function, and the layer objects, stay behind."""

    network: dict[str, Any]
    constants: dict[str, Array]
    weights: list[Array]
    seed: int
    default_losses: tuple[LossSpec, ...]
    preprocessing: Preprocessing
    training: TrainingState
    is_pretrained: bool
    untrained_layer: str | None

    @staticmethod
    def of(state: ModelState) -> "PickledState":
        with state.store.locked():
            return PickledState(
                network_json.to_json(state.network),
                network_json.constant_arrays(state.network),
                state.read_weights(),
                state.seed,
                tuple(spec.without_code() for spec in state.default_losses),
                state.preprocessing,
                state.training_state(),
                state.provenance.is_pretrained,
                state.provenance.untrained_layer,
            )

    def on(self, device: Device) -> ModelState:
        state = ModelState(
            network_json.from_json(self.network, self.constants), self.seed, device, self.weights
        )
        state.default_losses, state.preprocessing = self.default_losses, self.preprocessing
        state.load_training_state(self.training)
        state.provenance.is_pretrained = self.is_pretrained
        if self.untrained_layer:
            state.provenance.set_untrained_layer(self.untrained_layer)
        return state
