"""The compiled training step, which `fit` and a user's own loop both run."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from adamas.devices.base import Array, Memory
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.graph.value import Shape
from adamas.nn.optimizers import Optimizer
from adamas.training import steps
from adamas.training.objective import Objective
from adamas.training.scoreboard import Scoreboard
from adamas.training.snapshot import Snapshot
from adamas.training.state import Progress, State
from adamas.training.steps import name_of


def moment_shapes(state: State, optimizer: Optimizer) -> dict[str, Shape]:
    moments = (moment for weight in state.network.trained for moment in steps.moments_of(weight, optimizer))
    return {name_of(moment): moment.shape for moment in moments}


def adopt(state: State, optimizer: Optimizer) -> None:
    """Make `optimizer` the state's. An equal one goes on, unless a weight that it never met has thawed.

    Then all moments start again, since their bias is corrected by one count of steps.
    """
    shapes = moment_shapes(state, optimizer)
    if optimizer == state.optimizer:
        if shapes.keys() <= state.moments.keys():
            return
        shapes |= {name: memory.shape for name, memory in state.moments.items()}
    state.moments = {name: state.device.zeros(shape) for name, shape in shapes.items()}
    state.optimizer, state.progress = optimizer, replace(state.progress, optimizer_step=0, rate_scale=1.0)


class Stepper:
    """Making one compiles, and changes nothing."""

    def __init__(
        self, state: State, objective: Objective, optimizer: Optimizer, form: steps.Form, batch: int
    ) -> None:
        self.state, self.objective, self.optimizer, self.batch = state, objective, optimizer, batch
        new_moments = optimizer.moments * (optimizer != state.optimizer)
        state.require("Training", held=new_moments, copied=1 + optimizer.moments)  # Copied for the snapshot.
        self.scoreboard = Scoreboard(objective)
        network, recipe = objective.network, (objective.scores(form), optimizer.formula(), form, batch)
        self.program = state.program(
            ("train", network.frozen, *recipe), lambda: steps.training(network, *recipe)
        )

    def new_moments(self) -> dict[str, Memory]:
        shapes = moment_shapes(self.state, self.optimizer)
        return {name: self.state.device.zeros(shape) for name, shape in shapes.items()}

    def share(self, tables: Mapping[str, Array]) -> dict[str, Memory]:
        return {name: self.state.device.share(array) for name, array in tables.items()}

    def arrays(self, order: Array, progress: Progress) -> tuple[dict[str, Memory], Array, list[Array]]:
        """What the program needs, beside weights, moments and data, to go on from `progress` over `order`.

        Also the arrays in which it will leave the totals, as (score, step), and the rows' details.
        """
        starts = np.arange(0, len(order), self.batch)
        counts = np.arange(len(starts))
        totals = np.empty((len(self.objective.mean_names), len(starts)), np.float32)
        details = self.scoreboard.room_for_details(len(order))
        optimizer, own_steps = self.optimizer, progress.optimizer_step + counts
        with np.errstate(over="ignore", invalid="ignore"):
            rates = optimizer.learning_rates(own_steps) * progress.rate_scale
            each_step = {
                steps.RATE: optimizer.corrected(rates, own_steps).astype(np.float32),
                steps.DECAY: (rates * (optimizer.weight_decay or 0)).astype(np.float32),
                steps.ROW_SHARE: (1 / np.minimum(len(order) - starts, self.batch)).astype(np.float32),
                RANDOM_KEY: self.state.random_keys(progress.step + counts),
                FIRST_ROW: np.zeros(len(starts), np.uint32),
                steps.ORDER: order,
            }
        named = {name_of(value): array for value, array in each_step.items()}
        return named | steps.named_results([*totals, *details]), totals, details

    def run(self, data: Mapping[str, Memory], order: Array, snapshot: Snapshot) -> tuple[Array, list[Array]]:
        """Train on these rows of the shared data, and count the steps. Gives the totals and the details."""
        state, before = self.state, self.state.progress
        arrays, totals, details = self.arrays(order, before)
        self.program.run({**state.weights, **state.moments, **data, **arrays}, len(order))
        state.renew_version()
        finite = np.isfinite(totals[0])
        if not finite.all():
            bad = int(finite.argmin())
            snapshot.go_back(f"the loss was {totals[0, bad]} at step {before.step + bad + 1}")
        count = totals.shape[1]
        state.progress = replace(
            before, step=before.step + count, optimizer_step=before.optimizer_step + count
        )
        return totals, details
