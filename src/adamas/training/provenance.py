"""Knowing whether a model's weights have been trained, and refusing to use those that were meant to be.

In Keras, a layer object owns its weights. Here each model that is built from one gets its own, so
`Model(inputs, hidden)` does not follow the model that it was cut from. Once that model is trained, the other
must not predict at random.
"""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from adamas.data.preprocessing import Preprocessing
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.layer import Layer
from adamas.nn.weight_store import WeightStore, owners_of
from adamas.nn.weights import Weight
from adamas.tracing.random_keys import RandomKeys


@dataclass
class _LayerUses:
    """The weights that models have made from one layer object. The first of each set stands for it."""

    is_trained: bool = False
    initial: "weakref.WeakSet[Weight]" = field(default_factory=weakref.WeakSet)
    """Those that still have only their initial values."""


class _Origin(NamedTuple):
    """The layer object that a weight was made from."""

    uses: _LayerUses
    name: str
    was_trainable: bool


_uses_by_layer: dict[int, _LayerUses] = {}
"""The key is a layer's id, since a user's own class need not be hashable."""


class Provenance:
    """Where one model's weights came from."""

    def __init__(self, weights: Sequence[Weight]) -> None:
        """Those of `weights` that other models have already keep their origins."""
        self._weights = weights
        sharers = [owner.provenance for owner in owners_of(weights)]
        known = {weight: origin for sharer in sharers for weight, origin in sharer._origins.items()}
        self._origins: dict[Weight, _Origin] = {w: known[w] for w in weights if w in known}
        self.is_pretrained = False
        """Whether the weights came from elsewhere than its own `fit`, and may have been trained there."""
        self.imported_layers: frozenset[str] = frozenset()
        """The names of the layers that were loaded from another library's file."""
        self.base_preprocessing: Preprocessing | None = None
        """The preprocessing of the model that this one's first layers come from."""
        self.function_keys: RandomKeys | None = None
        """The keys of the random ops in compiled functions that use the model and have no seed."""

    def register(self, layers: Iterable[tuple[Layer, str, Weight]]) -> None:
        """Record the layer objects that gave the model weights, with each one's name and first weight."""
        for layer, name, weight in layers:
            if id(layer) not in _uses_by_layer:
                weakref.finalize(layer, _uses_by_layer.pop, id(layer), None)
            uses = _uses_by_layer.setdefault(id(layer), _LayerUses())
            uses.initial.add(weight)
            self._origins[weight] = _Origin(uses, name, layer.trainable)
        if self.untrained_layer is not None:
            _allow_fast_path(self._weights[0].store, False)

    def _outdated(self) -> dict[Weight, _Origin]:
        """Return the weights that are still initial, though another model has trained their layers."""
        return {w: o for w, o in self._origins.items() if o.uses.is_trained and w in o.uses.initial}

    @property
    def untrained_layer(self) -> str | None:
        """A layer that another model has trained, while this one has only its initial weights."""
        return next((origin.name for origin in self._outdated().values()), None)

    def set_untrained_layer(self, name: str) -> None:
        """Make a copy of a model refuse to predict because of this layer, as its original does."""
        uses = _LayerUses(is_trained=True, initial=weakref.WeakSet(self._weights[:1]))
        self._origins[self._weights[0]] = _Origin(uses, name, was_trainable=False)
        _allow_fast_path(self._weights[0].store, False)

    def take_ownership(self, *, is_trained: bool = True) -> None:
        """Record that the model has weights of its own. If they are trained, untrained siblings refuse."""
        for weight, origin in self._origins.items():
            origin.uses.initial.discard(weight)
            origin.uses.is_trained |= is_trained
        if self._weights and not (store := self._weights[0].store).allows_fast_path:
            _allow_fast_path(store, all(owner.provenance.untrained_layer is None for owner in store.owners))
        if is_trained:
            for owner in owners_of(self._weights):
                owner.provenance.is_pretrained |= owner.provenance is not self
            for weight in self._initial_siblings():
                _allow_fast_path(weight.store, False)

    def _initial_siblings(self) -> list[Weight]:
        return [weight for origin in self._origins.values() for weight in list(origin.uses.initial)]

    def will_be_trained(self) -> None:
        self.check_frozen()
        self.take_ownership(is_trained=False)

    def weights_assigned(self, *, by_training: bool) -> None:
        self.is_pretrained = True
        self.take_ownership(is_trained=by_training)

    def is_initial_weights_of_a_sibling(self, arrays: Sequence[Array]) -> bool:
        """Return whether these are a copy of untrained weights, as is made for another device."""
        for model in owners_of(self._initial_siblings()):
            weights = model.visible_weights
            if len(weights) == len(arrays) and all(map(np.array_equal, weights, arrays)):
                return True
        return False

    def check_usable(self) -> None:
        """Refuse a call whose result depends on the weights being the intended ones."""
        if self._weights and not self._weights[0].store.allows_fast_path and self.untrained_layer:
            raise AdamasError(
                f"Another model has trained the layer {self.untrained_layer!r}, but a layer object gives "
                "each model its own weights, and this one has only its random initial ones. Take the part "
                "with trained.submodel(name), which shares them, or copy them with set_weights, or fit this "
                "model. To keep its random weights, call model.set_weights(model.get_weights())."
            )

    def check_frozen(self) -> None:
        """Refuse to train around the random weights of a layer that was frozen for its trained ones."""
        for weight, origin in self._outdated().items():
            if origin.was_trainable and weight.is_frozen:
                raise AdamasError(
                    f"The frozen layer {origin.name!r} has only random initial weights here. Another model "
                    "has trained it, but a layer object gives each model its own weights. Call the trained "
                    "model as a layer, or use trained.with_head(layers, after=, freeze=True), or copy its "
                    "weights with set_weights."
                )


def _allow_fast_path(store: WeightStore, allows: bool) -> None:
    """Turn compiled code away while any model of the store refuses, so only the slow paths need check."""
    if store.allows_fast_path != allows:
        store.allows_fast_path = allows
        store.revision += 1
        store.renew_version()
