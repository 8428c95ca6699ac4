"""Keeping the ranks of a fit at the same step, with the same weights."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from pathlib import Path

import numpy as np

from adamas.devices.base import Array
from adamas.distributed.inputs import RankCoordinator
from adamas.distributed.train_steps import LocalStep, OwnRankStep, Replica, SynchronousStep
from adamas.distributed.world import world
from adamas.formats.native.model_file import Contents
from adamas.nn.network import Network
from adamas.process_group import ProcessGroup
from adamas.training.checkpoints import checkpoint
from adamas.training.checkpoints.resuming import architecture_of
from adamas.training.evaluation import Evaluation, Scored
from adamas.training.fit_config import FitConfig
from adamas.training.fit_step import FitStep, StepResults
from adamas.training.inputs.digests import digest
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.spec import InputSpec
from adamas.training.metrics.totals import Totals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.own_step.function import StepFunction
from adamas.training.strategy import Due, Result, Strategy
from adamas.training.train_step import TrainStep


def strategy_for_ranks(local_steps: int) -> Strategy:
    """Join the MPI job, and return the strategy for `fit(distributed=True)`."""
    ranks = world()
    return DataParallel(ranks, local_steps) if ranks.count > 1 else Strategy()


class DataParallel(Strategy):
    """Each rank computes its share of every batch. Rank 0's state, clock and callbacks decide for all."""

    coordinator: RankCoordinator
    _step: Replica

    def __init__(self, ranks: ProcessGroup, local_steps: int) -> None:
        self._ranks, self._local_steps = ranks, local_steps
        self._earlier_error = ranks.shared_error
        self.is_first = ranks.rank == 0
        self.coordinator = RankCoordinator(ranks)

    def sharing_errors(self) -> AbstractContextManager[None]:
        return self._ranks.together("ending a fit")

    def on_first(self, topic: str, work: Callable[[], Result]) -> Result:
        return self._ranks.on_first(topic, work)

    def agree_on_call(self, network: Network, arguments: Mapping[str, object]) -> None:
        settings = {
            "networks' numbers of parameters": f"{network.parameter_count:,}",
            "networks": digest(architecture_of(network)),
            "local_steps": str(self._local_steps),
        }
        self._ranks.agree("starting a fit", settings | {name: str(each) for name, each in arguments.items()})

    def read_checkpoint(self, path: Path) -> tuple[Contents, checkpoint.Saved | None]:
        local = checkpoint.read(path) if self.is_first else None
        data = np.fromfile(path, np.uint8) if local else np.empty(0, np.uint8)
        size = self._ranks.gather("reading a checkpoint", len(data))[0]
        with self._ranks.in_lockstep():
            data = data if local else np.empty(size, np.uint8)
            self._ranks.broadcast(data)
        if local:
            return local
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "checkpoint.safetensors")
            data.tofile(copy)
            return checkpoint.read(copy)

    def make_step(
        self,
        state: ModelState,
        objective: Objective,
        optimizer_state: OptimizerState,
        spec: InputSpec,
        batch: int,
    ) -> TrainStep:
        arguments = state, objective, optimizer_state, spec, batch, self._ranks
        is_local = self._local_steps > 1
        step = LocalStep(*arguments, self._local_steps) if is_local else SynchronousStep(*arguments)
        self._step = step
        return step

    def make_own_step(self, state: ModelState, function: StepFunction, feed: Feed, batch: int) -> FitStep:
        self._step = OwnRankStep(state, function, feed, batch, self._ranks)
        return self._step

    def agree_on_step(self) -> None:
        if isinstance(self._step, OwnRankStep):
            self._ranks.agree("starting an epoch", self._step.settings())

    def agree_on_config(self, config: FitConfig) -> None:
        settings = config.settings(self.coordinator.quick_digests(config.data))
        del settings["callbacks"]  # A callback of the user's own may well be for one rank only.
        self._ranks.agree("ready to train", settings)
        self._step.fix_variables()

    def synchronize(self) -> bool:
        step, state = self._step, self._step.state
        rates = [each.learning_rate for each in step.optimizer_states]
        # Only rank 0 may have trained before, and so have moments for layers that are frozen now.
        own = [step.optimizer_state] if isinstance(step, TrainStep) else []
        with_moments = [[state.index_of[weight] for weight in each.moments] for each in own]
        counts = [(rate.count, rate.scale) for rate in rates]
        local = state.seed, state.step, state.progress, counts, with_moments
        first = self._ranks.gather("starting to train", local if self.is_first else None)[0]
        assert first is not None
        with self._ranks.in_lockstep():
            state.random_keys.seed, state.random_keys.count, state.progress, counts, with_moments = first
            for rate, pair in zip(rates, counts, strict=True):
                rate.count, rate.scale = pair
            for each, indices in zip(own, with_moments, strict=True):
                each.keep_moments_of([state.weights[index] for index in indices])
            self._broadcast(with_moments=True)
        return True

    def _broadcast(self, *, with_moments: bool) -> None:
        """Give all ranks the first one's copy of every weight that the step uses."""
        step = self._step
        moments = [m for each in step.optimizer_states for ms in each.moments.values() for m in ms]
        weights = [w for w in (*step.state.weights, *step.variables.weights) if w.store.needs_locks]
        with step.state.store.writing():
            for weight in weights + moments * with_moments:
                with weight.store.writing():
                    array = weight.store.device.read(weight.memory)
                    self._ranks.broadcast(array)
                    weight.store.device.write(weight.memory, array)

    def next_rows(self, wanted: int, checksum: int) -> int:
        return self._step.limit_rows(self._agree_on_rows(wanted, checksum))

    def _agree_on_rows(self, wanted: int, checksum: int) -> int:
        """Return the fewest rows that any rank wants next. One that has come to its epoch's end wants 0."""
        counts, checksums = zip(*self._ranks.gather("training", (wanted, checksum)), strict=True)
        if min(counts) == 0 < max(counts):
            self._ranks.refuse(
                f"Rank {counts.index(0)} has come to the end of its data, but rank "
                f"{counts.index(max(counts))} has more. Every rank must pass the same rows: each takes its "
                "own share of them."
            )
        self._agree_on_batches(checksums, "training")
        return int(min(counts))

    def _agree_on_batches(self, checksums: Sequence[int], purpose: str) -> None:
        """Raise unless all ranks got the same batches. Otherwise their shares would lose or repeat rows."""
        for rank, checksum in enumerate(checksums):
            if checksum != checksums[0]:
                self._ranks.refuse(
                    f"The iterables of ranks 0 and {rank} gave different {purpose} batches. Every rank must "
                    "pass the same, and takes its own share of them. Seed any shuffling or augmentation "
                    "alike on all ranks, and use no DistributedSampler."
                )

    def add_results(
        self, step: FitStep, results: StepResults, examples: Examples, rows: Array, due: Due
    ) -> tuple[Totals, Due]:
        # The sums are of all ranks already, so only rank 0 counts them. The details are each rank's own.
        metric_totals = step.metric_totals
        local = metric_totals.add(
            metric_totals.start(), results.sums * self.is_first, results.details, examples, rows
        )
        shares, dues = zip(*self._ranks.gather("adding up results", (local, due)), strict=True)
        due = dues[0] if self._step.are_weights_equal else Due(snapshot=False, checkpoint=False)
        if any(due):
            self._step.complete_state()  # At once, since the other ranks could not hear of an error.
        return metric_totals.merged(step.state.progress.totals, shares), due

    def finish_epoch(self) -> None:
        self._agree_on_rows(0, 0)
        self._step.complete_state()

    def score_local_rows(self, validation: Evaluation) -> Scored:
        return validation.score(self._ranks.rank, self._ranks.count)

    def merge_validation(self, validation: Evaluation, local: Scored) -> list[Scored]:
        shares, checksums = zip(
            *self._ranks.gather("validating", (local, validation.feed.checksum)), strict=True
        )
        self._agree_on_batches(checksums, "validation")
        return list(shares)

    def after_callbacks(
        self, version: object, wants_to_stop: bool, logs: dict[str, float]
    ) -> tuple[bool, dict[str, float]]:
        optimizer_states = self._step.optimizer_states
        own_scales = [each.learning_rate.scale for each in optimizer_states]
        local = own_scales, self._step.version != version, wants_to_stop, logs
        scales, changes, stops, all_logs = zip(*self._ranks.gather("running callbacks", local), strict=True)
        for each, scale in zip(optimizer_states, scales[0], strict=True):
            each.learning_rate.scale = scale
        if any(changes):
            with self._ranks.in_lockstep():
                # Ranks compare the weights with their averages to see which were set, and must agree.
                self._broadcast(with_moments=any(each.optimizer.use_ema for each in optimizer_states))
        return any(stops), dict(all_logs[0])

    def on_error(self, error: BaseException) -> None:
        for optimizer_state in filter(attrgetter("is_partial"), self._step.optimizer_states):
            try:
                self._ranks.share_error(error, self._earlier_error)
                self._ranks.gather("stopping", None)
                self._step.complete_state()
            finally:
                optimizer_state.is_partial = False
