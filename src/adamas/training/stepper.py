"""The compiled training step, which `fit` and a user's own loop both run."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from adamas.compiler.exchanges import TAKES_PART
from adamas.compiler.strips import BATCH_ROWS
from adamas.data.batch_share import Share
from adamas.devices.base import Array, Memory
from adamas.errors import AdamasError
from adamas.graph.composites import FIRST_ROW, RANDOM_KEY
from adamas.graph.value import Shape, name_of
from adamas.nn.optimizers import Optimizer
from adamas.process_group import SINGLE_PROCESS, ProcessGroup
from adamas.tracing.captures import Captures
from adamas.training import steps
from adamas.training.inputs.spec import InputSpec
from adamas.training.metrics.totals import MetricTotals
from adamas.training.objective import Objective
from adamas.training.snapshot import Snapshot
from adamas.training.state import Progress, State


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
    """Making one compiles, and changes nothing. Counts of rows, and `batch`, are of all ranks together."""

    def __init__(
        self,
        state: State,
        objective: Objective,
        optimizer: Optimizer,
        form: InputSpec,
        batch: int,
        ranks: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.state, self.objective, self.optimizer, self.batch = state, objective, optimizer, batch
        self.ranks, self.own = ranks, Share(batch, ranks.rank, ranks.count)
        if batch < ranks.count:
            raise AdamasError(
                f"batch_size is {batch}, but {ranks.count} ranks share each batch. Give at least a row for "
                "each."
            )
        new_moments = optimizer.moments * (optimizer != state.optimizer)
        state.require("Training", held=new_moments, copied=1 + optimizer.moments)  # Copied for the snapshot.
        self.metric_totals = MetricTotals(objective)
        summing = self._summing()
        if summing.count > 1 and not state.device.exchanges:
            raise AdamasError(f"The {state.device.name} device cannot share a step among ranks.")
        has_strips = summing.count > 1 and all(summing.gather("compiling", state.device.updates_strips))
        self._form, self._cuts = form, self.own.cuts if has_strips else ()
        self._compile()

    def _compile(self) -> None:
        objective, form, network = self.objective, self._form, self.objective.network
        formula = self.optimizer.formula()
        recipe = objective.scores(form), formula, form, self.own.size, self._summing(), self._cuts
        self.program = self.state.program(
            ("train", network.frozen, *recipe), lambda: steps.training(network, *recipe)
        )
        self._captures = Captures(loss_spec.loss for loss_spec in objective.loss_specs)

    def refresh(self) -> None:
        """Trace the losses again if something that they read from outside has changed."""
        if self._captures.have_changed():
            self._compile()

    def _summing(self) -> ProcessGroup:
        """Those over which a step adds up its sums."""
        return self.ranks

    def new_moments(self) -> dict[str, Memory]:
        shapes = moment_shapes(self.state, self.optimizer)
        return {name: self.state.device.zeros(shape) for name, shape in shapes.items()}

    def share(self, tables: Mapping[str, Array]) -> dict[str, Memory]:
        return {name: self.state.device.share(array) for name, array in tables.items()}

    def arrays(
        self, order: Array, progress: Progress, rows: int | None = None
    ) -> tuple[dict[str, Memory], Array, list[Array]]:
        """What the program needs, beside weights, moments and data, to go on from `progress` over `order`.

        Also the arrays in which it will leave the totals, as (score, step), and the rows' details.
        `order` is this rank's share of `rows`.
        """
        rows = len(order) if rows is None else rows
        starts = np.arange(0, rows, self.batch, dtype=np.int64)
        counts, sizes = np.arange(len(starts), dtype=np.int64), np.minimum(rows - starts, self.batch)
        takes_part = sizes > self.own.first
        order = np.asarray(order if takes_part[-1] else np.append(order, 0), np.int64)
        totals = np.empty((len(self.objective.mean_names), len(starts)), np.float32)
        details = self.metric_totals.room_for_details(len(order))
        optimizer, own_steps = self.optimizer, progress.optimizer_step + counts
        with np.errstate(over="ignore", invalid="ignore"):
            rates = optimizer.learning_rates(own_steps) * progress.rate_scale
            each_step = {
                steps.RATE: optimizer.corrected(rates, own_steps).astype(np.float32),
                steps.DECAY: (rates * (optimizer.weight_decay or 0)).astype(np.float32),
                steps.ROW_SHARE: (1 / self._averaged(sizes)).astype(np.float32),
                RANDOM_KEY: self.state.random_keys(progress.step + counts),
                FIRST_ROW: np.full(len(starts), self.own.first, np.uint32),
                TAKES_PART: takes_part.astype(np.float32),
                BATCH_ROWS: sizes.astype(np.int64),
                steps.ORDER: order,
            }
        named = {name_of(value): array for value, array in each_step.items()}
        return named | steps.named_results([*totals, *details]), totals, details

    def _averaged(self, sizes: Array) -> Array:
        """How many rows each step's loss is the mean of, in batches of these sizes."""
        return sizes

    def run(
        self, data: Mapping[str, Memory], order: Array, snapshot: Snapshot, rows: int | None = None
    ) -> tuple[Array, list[Array]]:
        """Train on these rows of the shared data, and count the steps. Gives the totals and the details."""
        state, before = self.state, self.state.progress
        with state.writing():
            with self.ranks.in_lockstep():
                totals, details = self._run(data, order, len(order) if rows is None else rows)
            finite = np.isfinite(totals[0])
            if not finite.all():
                bad = int(finite.argmin())
                snapshot.go_back(f"the loss was {totals[0, bad]} at step {before.step + bad + 1}")
        state.progress = after(before, totals.shape[1])
        return totals, details

    def _run(self, data: Mapping[str, Memory], order: Array, rows: int) -> tuple[Array, list[Array]]:
        return self._steps(data, order, rows, self.state.progress)

    def _steps(
        self, data: Mapping[str, Memory], order: Array, rows: int, progress: Progress
    ) -> tuple[Array, list[Array]]:
        state = self.state
        arrays, totals, details = self.arrays(order, progress, rows)
        self.program.run(
            {**state.weights, **state.moments, **data, **arrays}, len(arrays[name_of(steps.ORDER)])
        )
        self._gather(state.weights)
        state.has_all_moments = self.program.strips.keys().isdisjoint(state.moments)
        return totals, [each[: len(order)] for each in details]

    def gather_moments(self) -> None:
        """All ranks must call this, after the same step, before any looks at the moments."""
        if not self.state.has_all_moments:
            with self.ranks.in_lockstep():
                self._gather(self.state.moments)
            self.state.has_all_moments = True

    def _gather(self, memory: Mapping[str, Memory]) -> None:
        device, strips = self.state.device, self.program.strips
        for name in sorted(strips.keys() & memory.keys()):
            self.ranks.gatherer(whole := device.read(memory[name]), strips[name])(False)()
            device.write(memory[name], whole)

    @property
    def is_level(self) -> bool:
        """Whether all ranks have the same weights."""
        return True

    def trimmed(self, rows: int) -> int:
        """Up to `rows` more, so as to end level if that can be."""
        return rows

    def level(self) -> None:
        """Make it so, out of turn."""


def after(progress: Progress, count: int) -> Progress:
    return replace(progress, step=progress.step + count, optimizer_step=progress.optimizer_step + count)
