"""Keeping the ranks of a fit at the same step, with the same weights."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from adamas.devices.base import Array
from adamas.distributed.inputs import RankCoordinator
from adamas.distributed.train_steps import LocalStep, RankStep, SynchronousStep
from adamas.distributed.world import world
from adamas.formats.native.model_file import Contents
from adamas.nn.network import Network
from adamas.nn.weights import Weight
from adamas.process_group import ProcessGroup
from adamas.training.checkpoints import checkpoint
from adamas.training.checkpoints.resuming import architecture_of
from adamas.training.evaluation import Evaluation, Scored
from adamas.training.fit_config import FitConfig
from adamas.training.inputs.digests import digest
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.spec import InputSpec
from adamas.training.metrics.totals import Totals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.strategy import Due, Result, Strategy
from adamas.training.train_step import StepResults, TrainStep


def strategy_for_ranks(local_steps: int) -> Strategy:
    """Join the MPI job, and return the strategy for `fit(distributed=True)`."""
    ranks = world()
    return DataParallel(ranks, local_steps) if ranks.count > 1 else Strategy()


class DataParallel(Strategy):
    """Each rank computes its share of every batch. Rank 0's state, clock and callbacks decide for all."""

    coordinator: RankCoordinator
    _step: RankStep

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
        self._step = LocalStep(*arguments, self._local_steps) if is_local else SynchronousStep(*arguments)
        return self._step

    def agree_on_config(self, config: FitConfig) -> None:
        settings = config.settings(self.coordinator.quick_digests(config.data))
        del settings["callbacks"]  # A callback of the user's own may well be for one rank only.
        self._ranks.agree("ready to train", settings)

    def synchronize(self) -> bool:
        state, optimizer_state = self._step.state, self._step.optimizer_state
        rate = optimizer_state.learning_rate
        with_moments = [state.index_of[weight] for weight in optimizer_state.moments]
        local = state.seed, state.step, state.progress, rate.count, rate.scale, with_moments
        first = self._ranks.gather("starting to train", local if self.is_first else None)[0]
        assert first is not None
        with self._ranks.in_lockstep():
            state.random_keys.seed, state.random_keys.count, state.progress = first[:3]
            rate.count, rate.scale, with_moments = first[3:]
            optimizer_state.keep_moments_of([state.weights[index] for index in with_moments])
            self._broadcast([*state.weights, *self._moments()])
        return True

    def _moments(self) -> list[Weight]:
        return [moment for moments in self._step.optimizer_state.moments.values() for moment in moments]

    def _broadcast(self, weights: Iterable[Weight]) -> None:
        state = self._step.state
        with state.store.writing():
            for weight in weights:
                array = state.device.read(weight.memory)
                self._ranks.broadcast(array)
                state.device.write(weight.memory, array)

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
        self, step: TrainStep, results: StepResults, examples: Examples, rows: Array, due: Due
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
        self, version: int | None, wants_to_stop: bool, logs: dict[str, float]
    ) -> tuple[bool, dict[str, float]]:
        state, rate = self._step.state, self._step.optimizer_state.learning_rate
        local = rate.scale, state.store.version != version, wants_to_stop, logs
        scales, changes, stops, all_logs = zip(*self._ranks.gather("running callbacks", local), strict=True)
        rate.scale = scales[0]
        if any(changes):
            with self._ranks.in_lockstep():
                self._broadcast(state.weights)
                # Ranks compare the weights with their averages to see which were set, and must agree.
                if self._step.optimizer_state.optimizer.use_ema:
                    self._broadcast(self._moments())
        return any(stops), dict(all_logs[0])

    def on_error(self, error: BaseException) -> None:
        optimizer_state = self._step.optimizer_state
        if optimizer_state.is_partial:
            try:
                self._ranks.share_error(error, self._earlier_error)
                self._ranks.gather("stopping", None)
                self._step.complete_state()
            finally:
                optimizer_state.is_partial = False
