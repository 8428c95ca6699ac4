"""What the fit loop needs of its step, whether that is `fit`'s own or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array, Memory
from adamas.training.evaluation import Evaluation
from adamas.training.inputs.examples import Examples
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.spec import InputSpec
from adamas.training.metrics.totals import MetricTotals
from adamas.training.model_state import ModelState
from adamas.training.objective import Objective
from adamas.training.optimizer_state import OptimizerState
from adamas.training.own_step.variables import StepVariables
from adamas.training.snapshot import Snapshot


@dataclass(frozen=True)
class StepResults:
    """What a run of steps sends back to the host."""

    sums: Array
    """The weighted sum over each step's rows, in an array of shape (losses and metrics, steps)."""
    details: list[Array]
    """Per-row values, from which the host computes the metrics that are not means."""


class FitStep(ABC):
    """A step for one kind of data and one batch size. `compile` must come before all else."""

    metric_totals: MetricTotals

    def __init__(self, state: ModelState, objective: Objective, spec: InputSpec, share: BatchShare) -> None:
        """`share` gives the batch size, and which of each batch's rows this process computes."""
        self.state, self.objective, self.spec = state, objective, spec
        self.share, self.batch = share, share.batch
        self.variables = StepVariables()
        """What it uses beside the model's weights, and the optimizer's state that the model keeps."""

    @abstractmethod
    def compile(self) -> None:
        """Compile the step, unless it is up to date with its weights and with what the user's code reads."""

    @property
    @abstractmethod
    def optimizer_states(self) -> list[OptimizerState]: ...

    @abstractmethod
    def settings(self) -> dict[str, str]:
        """Return what decides its results, beside the data and the state. See `FitConfig.settings`."""

    def fix_variables(self) -> None:  # noqa: B027
        """Refuse from now on to use any other weights or trainers, as checkpoints and ranks need."""

    @property
    def version(self) -> tuple[int, ...]:
        """This changes whenever any weight that the step uses is written."""
        return self.state.store.version, *(weight.store.version for weight in self.variables.weights)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep other calls from changing what the step changes, and let the model speak for all of it."""
        state = self.state
        with ExitStack() as stack:
            for store in dict.fromkeys([state.store, *(weight.store for weight in self.variables.trained)]):
                stack.enter_context(store.exclusive())
            stack.callback(setattr, state, "step_variables", state.step_variables)
            state.step_variables = self.variables
            yield

    def for_examples(self, examples: Examples) -> "FitStep":
        """Return the compiled step that does the same for sequences of these lengths."""
        raise NotImplementedError

    def validation(self, feed: Feed, is_random_share: bool) -> Evaluation:
        """Return what scores the validation rows. `is_random_share` says that the fit has held them out."""
        return Evaluation(self.state, feed, training_batch=self.batch, shuffle=is_random_share)

    @abstractmethod
    def begin(self) -> None:
        """Record in the model what it is about to be trained with."""

    @abstractmethod
    def run(self, data: Mapping[str, Memory], order: Array, rows: int, snapshot: Snapshot) -> StepResults:
        """Train on the next `rows` rows. `order` has the indices in `data` of this process's share of them.

        If training diverges, raise with every weight finite.
        """
