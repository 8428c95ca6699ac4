"""The points at which a fit's processes must cooperate, and what one process alone does at each.

The fit loop knows of other processes only through `Strategy`. `distributed/strategy.py` has the subclass for
the ranks of an MPI job.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array
from adamas.formats.native.model_file import Contents
from adamas.nn.network import Network
from adamas.training.checkpoints import checkpoint
from adamas.training.evaluation import Evaluation, Scored
from adamas.training.fit_config import FitConfig
from adamas.training.fit_step import FitStep, StepResults
from adamas.training.inputs.coordination import Coordinator
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.spec import InputSpec
from adamas.training.metrics.totals import Totals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.train_step import TrainStep

if TYPE_CHECKING:
    from adamas.training.own_step.function import StepFunction

Result = TypeVar("Result")


class Due(NamedTuple):
    """Whether a snapshot and a checkpoint are due after a run of steps."""

    snapshot: bool
    checkpoint: bool


class Strategy:
    """The strategy for a single process. Each method's docstring says what it must do for several.

    An object serves one fit.
    """

    is_first = True
    """Whether this is the process that prints, and writes files."""
    coordinator = Coordinator()
    """The points at which processes cooperate while they open the data."""

    def sharing_errors(self) -> AbstractContextManager[None]:
        """Wrap the whole fit, so that an error in one process is raised in all."""
        return nullcontext()

    def on_first(self, topic: str, work: Callable[[], Result]) -> Result:
        """Run `work` in the first process, and return its result in all. `topic` names it in errors."""
        return work()

    def agree_on_call(self, network: Network, arguments: Mapping[str, object]) -> None:
        """Refuse, before any data is read, unless all processes have this network and these arguments."""

    def read_checkpoint(self, path: Path) -> tuple[Contents, checkpoint.Saved | None]:
        """Read a checkpoint for all processes. Only the first needs access to the file."""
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

    def make_own_step(self, state: ModelState, function: "StepFunction", feed: Feed, batch: int) -> FitStep:
        from adamas.training.own_step.step import OwnStep  # Other fits need not load it.

        return OwnStep(state, function, feed, batch)

    def agree_on_step(self) -> None:
        """Refuse if callbacks have changed a user's step in only some processes."""

    def agree_on_config(self, config: FitConfig) -> None:
        """Refuse unless all processes have the same data and settings."""

    def synchronize(self) -> bool:
        """Copy the first process's weights and training state to all. Return whether a copy was made."""
        return False

    def next_rows(self, wanted: int, checksum: int) -> int:
        """Return how many rows the next run of steps takes. `checksum` is of the feed's latest batches."""
        return wanted

    def add_results(
        self, step: FitStep, results: StepResults, examples: Examples, rows: Array, due: Due
    ) -> tuple[Totals, Due]:
        """Return the epoch's totals with a run's results, and what is due by the first process's clock."""
        totals = step.state.progress.totals
        return step.metric_totals.add(totals, results.sums, results.details, examples, rows), due

    def finish_epoch(self) -> None:
        """Bring every process to the same, complete weights and moments."""

    def score_local_rows(self, validation: Evaluation) -> Scored:
        return validation.score()

    def merge_validation(self, validation: Evaluation, local: Scored) -> list[Scored]:
        """Return what `score_local_rows` gave in every process."""
        return [local]

    def after_callbacks(
        self, version: object, wants_to_stop: bool, logs: dict[str, float]
    ) -> tuple[bool, dict[str, float]]:
        """Return whether any process's callbacks stop the fit, and the first one's logs.

        All processes take the first one's learning rates. They take its weights too, if any process's step
        is not at `version`, its version before the callbacks ran. None always copies the weights.
        """
        return wants_to_stop, logs

    def on_error(self, error: BaseException) -> None:
        """Leave the model complete, when an error ends the fit in mid-epoch."""
