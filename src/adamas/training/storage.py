"""Making a model's state: from layers, from a file or from a pickle."""

import copy
import os
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from adamas.arguments import whole_number
from adamas.data.preprocessing import Preprocessing
from adamas.destinations import as_path
from adamas.devices.base import Array, Device
from adamas.devices.choice import open_device
from adamas.errors import AdamasError
from adamas.formats import foreign
from adamas.formats.buckets import FirstLengths
from adamas.formats.native import model_file, network_json
from adamas.nn.assembly import BuiltNetwork
from adamas.nn.optimization.losses import LossSpec
from adamas.nn.weight_store import owners_of
from adamas.nn.weights import PickledWeight, Weight
from adamas.training.checkpoints import checkpoint
from adamas.training.checkpoints.overwriting import file_version
from adamas.training.inputs.pipelines import check_labels
from adamas.training.model_state import ModelState, TrainingState


def initialize(
    built: BuiltNetwork, seed: int | None, device: Device | None, copied: Sequence[Array] = ()
) -> ModelState:
    """Return the state of a new model. Its first weights are `copied`, and the rest are shared or drawn.

    Without a device, it goes where the weights that it shares are.
    """
    seed = secrets.randbits(63) if seed is None else whole_number("seed", seed, least=0)
    if seed >= 2**64:
        raise AdamasError(f"seed must be below 2**64, but is {seed}.")
    network, sources = built.network, dict(enumerate(built.sources, len(copied)))
    shared = {place: source for place, source in sources.items() if isinstance(source, Weight)}
    new = {place: source for place, source in sources.items() if not isinstance(source, Weight)}
    drawn = (
        initializer(network.weights[place].value.shape, np.random.default_rng([seed, 2, number]))
        for number, (place, initializer) in enumerate(new.items())
    )
    bases = owners_of(shared.values())
    state = ModelState(network, seed, _common_device(shared.values(), device), chain(copied, drawn), shared)
    for place, weight in shared.items():
        weight.name = network.weights[place].name
    state.layers, state.layer_calls = built.layers, built.layer_calls

    own = {network.weights[place] for place in new}
    records = (layer for layer in network.layers if layer.weights and layer.weights[0] in own)
    first = {layer.name: state.weight_of[layer.weights[0].value] for layer in records}
    state.provenance.register((layer, name, first[name]) for layer, name in built.layers if name in first)
    state.provenance.is_pretrained = any(base.is_trained for base in bases)
    state.provenance.base_preprocessing = next(
        filter(None, (base.fitted_preprocessing for base in bases)), None
    )
    return state


def _common_device(shared: Collection[Weight], chosen: Device | None) -> Device:
    device = chosen or next((weight.store.device for weight in shared), None) or open_device("auto")
    for weight in shared:
        if weight.device != device.name:
            raise AdamasError(
                f"The shared weight {weight.name!r} is on {weight.device}, but the new model would be on "
                f"{device.name}. Move each model that it calls with model.to({device.name!r}), or give "
                "Weight that device."
            )
    return device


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
    if is_imported := not model_file.has_model_header(path):
        state.provenance.imported_layers = frozenset(contents.network.layer_names)
    state.provenance.is_pretrained = was_fitted or is_imported
    return state


@dataclass(frozen=True)
class PickledState:
    """A model's state on the host. A user's own loss function, and the layer objects, stay behind."""

    network: dict[str, Any]
    constants: dict[str, Array]
    weights: list[PickledWeight]
    seed: int
    default_losses: tuple[LossSpec, ...]
    preprocessing: Preprocessing
    training: TrainingState
    is_pretrained: bool
    untrained_layer: str | None
    first_lengths: FirstLengths
    """With these, a copy pads the same lengths as the original, and so goes on to the same bits."""

    @staticmethod
    def of(state: ModelState) -> "PickledState":
        with state.store.locked():
            return PickledState(
                network_json.to_json(state.network),
                network_json.constant_arrays(state.network),
                list(map(PickledWeight.of, state.weights)),
                state.seed,
                tuple(spec.without_code() for spec in state.default_losses),
                state.preprocessing,
                state.training_state(),
                state.provenance.is_pretrained,
                state.provenance.untrained_layer,
                copy.deepcopy(state.first_lengths),
            )

    def on(self, device: Device) -> ModelState:
        network = network_json.from_json(self.network, self.constants)
        shared = {n: each.restored for n, each in enumerate(self.weights) if each.restored is not None}
        arrays = [each.array for each in self.weights if each.restored is None]
        device = _common_device(shared.values(), None if shared else device)
        state = ModelState(network, self.seed, device, arrays, shared)
        for pickled, weight in zip(self.weights, state.weights, strict=True):
            pickled.restore(weight)
        state.default_losses, state.preprocessing = self.default_losses, self.preprocessing
        state.load_training_state(self.training)
        state.first_lengths = self.first_lengths
        state.provenance.is_pretrained = self.is_pretrained
        if self.untrained_layer:
            state.provenance.set_untrained_layer(self.untrained_layer)
        return state
