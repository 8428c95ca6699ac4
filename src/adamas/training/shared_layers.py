"""Noticing a model that was built to reuse trained layers, but has only its own initial weights for them.

In Keras, a layer object owns its weights. Here each model does, so `Model(inputs, hidden)` does not follow
the model that it was cut from.
"""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.nn.layer import Layer


class Untrained(Protocol):
    def _refuse_to_predict(self, layer: str) -> None: ...

    def get_weights(self) -> list[Array]: ...


@dataclass
class _Uses:
    is_trained: bool = False
    untrained: "weakref.WeakKeyDictionary[Untrained, str]" = field(default_factory=weakref.WeakKeyDictionary)
    """The models that have only initial weights, with each one's name for the layer."""


_uses: dict[int, _Uses] = {}
"""By the id of a layer, since a user's own class need not be hashable."""


class SharedLayers:
    """One model's layers that have weights, until that model is trained or is given weights."""

    def __init__(self, model: Untrained, layers: Iterable[tuple[Layer, str]]) -> None:
        self._uses = []
        for layer, name in layers:
            if id(layer) not in _uses:
                weakref.finalize(layer, _uses.pop, id(layer), None)
            self._uses.append(uses := _uses.setdefault(id(layer), _Uses()))
            uses.untrained[model] = name
            if uses.is_trained:
                model._refuse_to_predict(name)

    def untrained_models(self) -> set[Untrained]:
        """The models that use any of these layers and still have their initial weights."""
        return {model for uses in self._uses for model in list(uses.untrained)}

    def trained_elsewhere(self, model: Untrained) -> list[str]:
        """The names of the layers that another model has trained, while this one has initial weights."""
        return [uses.untrained[model] for uses in self._uses if uses.is_trained and model in uses.untrained]

    def leave(self, model: Untrained, *, has_trained: bool) -> None:
        """The model has weights of its own. If it `has_trained` them, untrained ones must not predict."""
        for uses in self._uses:
            uses.untrained.pop(model, None)
            if has_trained:
                uses.is_trained = True
                for other, name in list(uses.untrained.items()):
                    other._refuse_to_predict(name)


def frozen_untrained_error(layer: str) -> AdamasError:
    return AdamasError(
        f"The frozen layer {layer!r} has only random initial weights here. Another model has trained it, but "
        "models never share weights. Build on the trained one with trained.with_head(layers, after=, "
        "freeze=True), or copy its weights with set_weights."
    )


def untrained_error(layer: str) -> AdamasError:
    return AdamasError(
        f"Another model has trained the layer {layer!r}, but models never share weights, and this one has "
        "only its random initial ones. Copy the trained ones with set_weights, as in "
        "encoder.set_weights(whole.get_weights()[:2]) for one Dense layer, or fit this model. To keep its "
        "random weights, call model.set_weights(model.get_weights())."
    )
