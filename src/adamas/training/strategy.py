"""The points at which a fit's processes must cooperate, and what one process alone does at each.

The fit loop calls only this. `distributed/strategy.py` has the form for the ranks of an MPI job.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple, TypeVar

from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array
from adamas.formats.native.model_file import Contents
from adamas.nn.network import Network
from adamas.training.checkpoints import checkpoint
from adamas.training.evaluation import Evaluation, Scored
from adamas.training.fit_config import FitConfig
from adamas.training.inputs.coordination import Coordinator
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.spec import InputSpec
from adamas.training.metrics.totals import Totals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.train_step import StepResults, TrainStep

Result = TypeVar("Result")


class Due(NamedTuple):
    """What it is time for, after a run of steps."""

    snapshot: bool
    checkpoint: bool


class Strategy:
    """Training in one process. An object serves one fit."""

    is_first = True
    """Whether this is the process that prints, and writes files."""
    coordinator = Coordinator()
    """The same seam for opening data."""

    def sharing_errors(self) -> AbstractContextManager[None]:
        """Wrap the whole fit, so that an error in one process is raised in all."""
        return nullcontext()

    def on_first(self, topic: str, work: Callable[[], Result]) -> Result:
        """Return what `work` gives in the first process. Errors call that work `topic`."""
        return work()

    def agree_on_call(self, network: Network, arguments: Mapping[str, object]) -> None:
        """Refuse, before any data is read, unless all processes have this network and these arguments."""

    def read_checkpoint(self, path: Path) -> tuple[Contents, checkpoint.Saved | None]:
        """Read a file that only the first process need see."""
        return checkpoint.read(path)

    def make_step(
        self,
        state: ModelState,
        objective: Objective,
        optimizer_state: OptimizerState,
        spec: InputSpec,
        batch: int,
    ) -> TrainStep:
        return TrainStep(state, objective, optimizer_state, spec, BatchShare(batch))

    def agree_on_config(self, config: FitConfig) -> None:
        """Refuse unless all processes have the same data and settings."""

    def synchronize(self) -> bool:
        """Give every process the first one's weights and training state. Return whether any can change."""
        return False

    def next_rows(self, wanted: int, checksum: int) -> int:
        """Return how many rows the next run of steps takes. `checksum` is of the feed's latest batches."""
        return wanted

    def add_results(
        self, step: TrainStep, results: StepResults, examples: Examples, rows: Array, due: Due
    ) -> tuple[Totals, Due]:
        """Return the epoch's totals with a run's results, and what is due by the first process's clock."""
        totals = step.state.progress.totals
        return step.metric_totals.add(totals, results.sums, results.details, examples, rows), due

    def finish_epoch(self) -> None:
        """Bring every process to the same, complete weights and moments."""

    def score_own_rows(self, validation: Evaluation) -> Scored:
        return validation.score()

    def merge_validation(self, validation: Evaluation, own: Scored) -> list[Scored]:
        """Return what `score_own_rows` gave in every process."""
        return [own]

    def after_callbacks(
        self, version: int | None, wants_to_stop: bool, logs: dict[str, float]
    ) -> tuple[bool, dict[str, float]]:
        """Return whether any process's callbacks stop the fit, and the first one's logs.

        The first process's learning rate then holds in all, as do its weights if any have changed since
        `version`.
        """
        return wants_to_stop, logs

    def on_error(self, error: BaseException) -> None:
        """Leave the model complete, when an error ends the fit in mid-epoch."""
