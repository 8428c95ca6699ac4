"""What a user's step reads and changes, beside the weights of the model that is fitted."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adamas.devices.base import Array
from adamas.formats.native.settings_json import settings_to_json
from adamas.nn.weights import Weight
from adamas.training.optimizer_state import OptimizerState


def write_weights(arrays: Mapping[Weight, Array]) -> None:
    """Overwrite weights of any models. Each model gets one new version."""
    for store in {weight.store for weight in arrays}:
        store.write({weight: array for weight, array in arrays.items() if weight.store is store})


class OptimizerCounts(NamedTuple):
    """An optimizer's state, apart from its moments."""

    step: int
    rate_scale: float
    shows_average: bool


@dataclass(frozen=True)
class StepValues:
    """A host copy of a step's variables."""

    arrays: Sequence[Array]
    counts: Sequence[OptimizerCounts]


class StepVariables:
    """Other models' weights, free weights and trainers, in the order in which the step first uses them.

    Names need not be unique, so that order is what identifies each in a checkpoint, and among ranks.
    """

    def __init__(self, fitted: Iterable[Weight] = ()) -> None:
        self._fitted = set(fitted)
        self.weights: dict[Weight, bool] = {}
        """Each weight or moment, and whether it is a weight that the step assigns to."""
        self.optimizer_states: list[OptimizerState] = []

    def add(
        self, used: Iterable[Weight], assigned: Collection[Weight], optimizer_states: Iterable[OptimizerState]
    ) -> bool:
        """Include what one trace of the step uses. Return whether any of it is new."""
        before = dict(self.weights), len(self.optimizer_states)
        self.optimizer_states = list(dict.fromkeys([*self.optimizer_states, *optimizer_states]))
        moments = dict.fromkeys(
            m for each in self.optimizer_states for ms in each.moments.values() for m in ms
        )
        for weight in [*(weight for weight in used if weight not in moments), *moments]:
            if weight not in self._fitted:
                is_trained = weight in assigned and weight not in moments
                self.weights[weight] = self.weights.get(weight, False) or is_trained
        return before != (self.weights, len(self.optimizer_states))

    @property
    def trained(self) -> list[Weight]:
        """The weights that the step assigns to, without the moments."""
        return [weight for weight, is_trained in self.weights.items() if is_trained]

    def description(self) -> dict[str, str]:
        """Return what another step must have in common with this one to take its values, as settings."""
        optimizers = [json.dumps(settings_to_json(each.optimizer)) for each in self.optimizer_states]
        weights = [f"{weight.name!r} of shape {weight.shape}" for weight in self.weights]
        return {
            "step's number of trainers": str(len(optimizers)),
            **{f"step's optimizer {number}": text for number, text in enumerate(optimizers, 1)},
            **{f"step's weight {number}": text for number, text in enumerate(weights, 1)},
            "step's number of weights": str(len(weights)),
        }

    def counts(self) -> list[OptimizerCounts]:
        return [
            OptimizerCounts(each.learning_rate.count, each.learning_rate.scale, each.shows_average)
            for each in self.optimizer_states
        ]

    def set_counts(self, counts: Sequence[OptimizerCounts]) -> None:
        for each, saved in zip(self.optimizer_states, counts, strict=False):
            each.learning_rate.count, each.learning_rate.scale, each.shows_average = saved

    def read(self) -> StepValues:
        return StepValues([weight.numpy() for weight in self.weights], self.counts())

    def can_load(self, values: StepValues) -> bool:
        shapes = [array.shape for array in values.arrays]
        return shapes == [w.shape for w in self.weights] and len(values.counts) == len(self.optimizer_states)

    def load(self, values: StepValues) -> None:
        write_weights(dict(zip(self.weights, values.arrays, strict=True)))
        self.set_counts(values.counts)
