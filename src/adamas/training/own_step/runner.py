"""Running a user's step on many batches: one program for the full ones, and another for a short last one."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np

from adamas.compiler.partition import partitioned
from adamas.data.batch_share import BatchShare
from adamas.devices.base import Array, Memory
from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS, ProcessGroup
from adamas.tracing.requirements import Requirement
from adamas.training.inputs.feed import Feed
from adamas.training.inputs.free_form import StepObjective
from adamas.training.model_state import ModelState
from adamas.training.own_step.function import StepFunction
from adamas.training.own_step.traced import TracedStep

_ANY_ROW = np.zeros(1, np.int64)
"""What a rank gathers, and ignores, if it has no rows in a short batch."""


class BatchRunner:
    """The step for each size of batch that a feed gives. The model keeps them for its next fit."""

    def __init__(
        self,
        state: ModelState,
        function: StepFunction,
        feed: Feed,
        batch: int,
        ranks: ProcessGroup = SINGLE_PROCESS,
        *,
        trains: bool = True,
        on_trace: Callable[[TracedStep], None] = lambda _: None,
    ) -> None:
        assert isinstance(feed.objective, StepObjective)
        self._state, self._function, self._ranks = state, function, ranks
        self._spec, self._nestings = feed.spec, feed.objective.nestings
        self._share = BatchShare(batch, ranks.rank, ranks.count)
        self._trains, self._on_trace = trains, on_trace
        self._sizes = [size for size, _ in self._batches(feed.rows or batch)]
        self._steps: dict[int, TracedStep] = {}
        self.names: tuple[str, ...] = ()
        """The names of the results. Unless they are set first, they are those of the first trace."""

    @property
    def digest(self) -> str:
        return self._steps[self._sizes[0]].digest

    def _batches(self, rows: int) -> list[tuple[int, int]]:
        """Return each size of batch that these rows make, with how many have it."""
        full, rest = divmod(rows, self._share.batch)
        return [(size, count) for size, count in ((self._share.batch, full), (rest, 1)) if size and count]

    def compile(self) -> None:
        """Trace the function for the sizes that are known in advance, unless that is up to date."""
        self._steps = {size: step for size, step in self._steps.items() if step.is_current}
        for size in self._sizes:
            self._step_for(size)

    def _step_for(self, size: int) -> TracedStep:
        if size in self._steps:
            return self._steps[size]
        function, cache = self._function.function, self._state.compiled_steps
        identity = function if isinstance(function, Hashable) else id(function)
        key = identity, self._spec, self._nestings, size, self._trains, self._share, self._ranks
        step = cache.get(key)
        if not isinstance(step, TracedStep) or not step.is_current:
            # A function may change what it captures as it is traced, as one that counts its calls does.
            others = (each for each in list(cache.values()) if isinstance(each, TracedStep))
            siblings = [each for each in others if each.function == function and each.is_current]
            step = cache[key] = self._trace(size)
            self._state.step_shapes.add(function, (self._spec.inputs, self._spec.targets))
            for sibling in siblings:
                sibling.captures = step.captures
        self.names = self.names or step.names
        if step.names != self.names:
            raise AdamasError(
                f"The step returned {', '.join(self.names)} at first, and then {', '.join(step.names)}. "
                "It must always return the same keys."
            )
        self._on_trace(step)
        self._steps[size] = step
        return step

    def _trace(self, size: int) -> TracedStep:
        cuts = tuple(min(cut, size) for cut in self._share.cuts)
        own_part = partial(partitioned, cuts=cuts, ranks=self._ranks) if self._ranks.count > 1 else None
        try:
            return TracedStep(
                self._state, self._function, self._spec, self._nestings, size, self._trains, own_part
            )
        except AdamasError as error:
            if self._nestings[1].kind is None and "NoneType" in str(error):
                error.args = (f"{error} The step's y is None, since the data has no targets.",)
            elif size < self._share.batch and (self._steps or not self._trains):
                error.args = (f"{error} This is a last batch, of {size} rows. Take sizes from len(x).",)
            raise

    def run(
        self, data: Mapping[str, Memory], order: Array, rows: int, keys: Array
    ) -> tuple[Array, Requirement | None]:
        """Run on `rows` rows, of which `order` has this rank's, with a random key for each step.

        Returns:
            Each result times its batch's rows, in an array of shape (results, steps). And the requirement
            that stopped the run, if one did. It is the same on all ranks.
        """
        batches = [(self._step_for(size), count) for size, count in self._batches(rows)]
        results, failure = np.zeros((len(self.names), len(keys)), np.float32), None
        with self._ranks.in_lockstep():
            for step, count in batches:
                steps = slice(0, count) if step.rows == self._share.batch else slice(-1, None)
                own_rows, order = np.split(order, [count * self._share.count(step.rows)])
                try:
                    step.run_batches(
                        data, own_rows if len(own_rows) else _ANY_ROW, keys[steps], results[:, steps]
                    )
                except AdamasError as error:
                    if (failure := getattr(error, "requirement", None)) is None:
                        raise
                    break
        sizes = np.repeat([step.rows for step, _ in batches], [count for _, count in batches])
        return results * sizes, failure
