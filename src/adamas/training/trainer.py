"""The compiled training step, bound to its data."""

from collections.abc import Mapping

import numpy as np

from adamas.devices.base import Array, Memory
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.nn.optimizers import Optimizer
from adamas.training import steps
from adamas.training.examples import Examples
from adamas.training.inference import batch_for
from adamas.training.objective import Objective
from adamas.training.state import Progress, State
from adamas.training.steps import name_of, result_name


class Trainer:
    """Making one compiles, and changes nothing."""

    def __init__(
        self, state: State, objective: Objective, optimizer: Optimizer, examples: Examples, batch_size: int
    ) -> None:
        self.state, self.objective, self.optimizer = state, objective, optimizer
        self.rows = len(examples)
        self.batch = batch_for(state.network, batch_size, self.rows)
        new_moments = optimizer.moments * (optimizer != state.optimizer)
        state.require("Training", held=new_moments, copied=1 + optimizer.moments)  # Copied for the snapshot.
        scores = objective.of_rows(state.network, examples)
        form = (scores, examples.weights is not None, optimizer.formula(), examples.x.dtype.name, self.batch)
        self.program = state.program(("train", *form), lambda: steps.training(state.network, *form))
        self._data = {name: state.device.share(array) for name, array in examples.arrays.items()}

    def new_moments(self) -> dict[str, Memory]:
        network = self.state.network
        named = zip(network.weights, steps.moment_names(network, self.optimizer), strict=True)
        return {
            name: self.state.device.zeros(weight.value.shape) for weight, names in named for name in names
        }

    def arrays(self, order: Array, progress: Progress) -> tuple[Mapping[str, Memory], Array]:
        """What the program needs, beside weights and moments, to go on from `progress` over `order`.

        Also the array, of (score, step), in which it will leave each step's totals.
        """
        starts = np.arange(0, len(order), self.batch)
        counts = np.arange(len(starts))
        totals = np.empty((len(self.objective.names), len(starts)), np.float32)
        with np.errstate(over="ignore"):
            rates = self.optimizer.rates(progress.optimizer_step + 1 + counts).astype(np.float32)
        return {
            **self._data,
            name_of(steps.ORDER): order,
            name_of(steps.RATE): rates,
            name_of(steps.ROW_SHARE): (1 / np.minimum(len(order) - starts, self.batch)).astype(np.float32),
            name_of(RANDOM_KEY): self.state.random_keys(progress.step + counts),
            name_of(FIRST_ROW): np.zeros(len(starts), np.uint32),
            **{result_name(number): row for number, row in enumerate(totals)},
        }, totals
