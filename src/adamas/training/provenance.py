"""Knowing whether a model's weights have been trained, and refusing to use those that were meant to be.

In Keras, a layer object owns its weights. Here each model has its own, so `Model(inputs, hidden)` does not
follow the model that it was cut from. Once that model is trained, the other must not predict at random.
"""

import weakref
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from adamas.data.preprocessing import Preprocessing
from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.layer import Layer
from adamas.nn.weights import Weight
from adamas.tracing.random_keys import RandomKeys


@dataclass
class _LayerUses:
    """The models that were built from one layer object."""

    is_trained: bool = False
    untrained: "weakref.WeakKeyDictionary[Provenance, str]" = field(default_factory=weakref.WeakKeyDictionary)
    """The models that have only initial weights, with each one's name for the layer."""


_uses_by_layer: dict[int, _LayerUses] = {}
"""The key is a layer's id, since a user's own class need not be hashable."""


class Provenance:
    """Where one model's weights came from."""

    def __init__(self, weights: Sequence[Weight]) -> None:
        self._weights = weights
        self._uses: list[tuple[_LayerUses, bool]] = []
        self.frozen: Set[str] = frozenset()
        """The names of the model's frozen layers."""
        self.is_pretrained = False
        """Whether the weights came from elsewhere than `fit`, and may have been trained there."""
        self.base_preprocessing: Preprocessing | None = None
        """The preprocessing of the model that `with_head` copied this one's first layers from."""
        self.untrained_layer: str | None = None
        """A layer that another model has trained, while this one has only its initial weights."""
        self.function_keys: RandomKeys | None = None
        """The keys of the random ops in compiled functions that use the model and have no seed."""

    def register(self, layers: Iterable[tuple[Layer, str]]) -> None:
        """Record the layer objects with weights that the model was built from, with their names."""
        for layer, name in layers:
            if id(layer) not in _uses_by_layer:
                weakref.finalize(layer, _uses_by_layer.pop, id(layer), None)
            uses = _uses_by_layer.setdefault(id(layer), _LayerUses())
            self._uses.append((uses, layer.trainable))
            uses.untrained[self] = name
            if uses.is_trained:
                self.set_untrained_layer(self.untrained_layer or name)

    def set_untrained_layer(self, name: str | None) -> None:
        """Make the model refuse to predict because of this layer, or with None, allow it again."""
        if name != self.untrained_layer:
            self.untrained_layer = name
            store = self._weights[0].store
            store.allows_fast_path = name is None  # So only the slow path of `predict` need check.
            store.revision += 1
            store.renew_version()

    def take_ownership(self, *, is_trained: bool = True) -> None:
        """Record that the model has weights of its own. If they are trained, untrained siblings refuse."""
        self.set_untrained_layer(None)
        for uses, _ in self._uses:
            uses.untrained.pop(self, None)
            if is_trained:
                uses.is_trained = True
                for sibling, name in list(uses.untrained.items()):
                    sibling.set_untrained_layer(sibling.untrained_layer or name)

    def will_be_trained(self) -> None:
        self.check_frozen()
        self.take_ownership(is_trained=False)

    def weights_assigned(self, *, by_training: bool) -> None:
        self.is_pretrained = True
        self.take_ownership(is_trained=by_training)

    def is_initial_weights_of_a_sibling(self, arrays: Sequence[Array]) -> bool:
        """Return whether these are a copy of untrained weights, as is made for another device."""
        for model in {model for uses, _ in self._uses for model in list(uses.untrained)}:
            weights = model._weights
            if len(weights) == len(arrays) and all(map(np.array_equal, weights, arrays)):
                return True
        return False

    def check_usable(self) -> None:
        """Refuse a call whose result depends on the weights being the intended ones."""
        if self.untrained_layer is not None:
            raise AdamasError(
                f"Another model has trained the layer {self.untrained_layer!r}, but models never share "
                "weights, and this one has only its random initial ones. Copy the trained ones with "
                "set_weights, as in encoder.set_weights(whole.get_weights()[:2]) for one Dense layer, or fit "
                "this model. To keep its random weights, call model.set_weights(model.get_weights())."
            )

    def check_frozen(self) -> None:
        """Refuse to train around the random weights of a layer that was frozen for its trained ones."""
        for uses, was_trainable in self._uses:
            name = uses.untrained.get(self)
            if uses.is_trained and was_trainable and name in self.frozen:
                raise AdamasError(
                    f"The frozen layer {name!r} has only random initial weights here. Another model has "
                    "trained it, but models never share weights. Build on the trained one with "
                    "trained.with_head(layers, after=, freeze=True), or copy its weights with set_weights."
                )
