"""The interface through which the processes of a job cooperate, and its trivial form for one process.

Each process is a *rank*, numbered from 0. Every method is collective: all ranks must make the same calls in
the same order. `adamas.distributed` implements the interface over MPI.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn, TypeVar, final

from numpy.typing import NDArray

from adamas.errors import AdamasError

Result = TypeVar("Result")
Wait = Callable[[], None]
"""A function that blocks until a transfer has finished."""
Start = Callable[[bool], Wait]
"""A function that starts a transfer. Its argument says whether the transfer should overlap other work."""


class ProcessGroup(ABC):
    """The ranks of one job.

    A `topic` says what the caller is doing, as in "starting a fit". Ranks that meet with different topics
    raise an error that names both.
    """

    rank = 0
    count = 1
    machines = 1
    shared_error: BaseException | None = None
    """The last error that every rank knows of."""

    # Python objects

    @abstractmethod
    def gather(self, topic: str, value: Result) -> list[Result]:
        """Return every rank's value, in rank order. Raise on all ranks if one has failed or ended."""

    @abstractmethod
    def on_each(self, topic: str, work: Callable[[], Result]) -> list[Result]:
        """Run `work` on every rank, however long it takes, and return the results in rank order.

        `work` must not communicate. For its errors to reach the other ranks, call this inside `together`.
        """

    @abstractmethod
    def on_first(self, topic: str, work: Callable[[], Result]) -> Result:
        """Run `work` on rank 0 alone, as `on_each` would, and return its result on every rank."""

    @abstractmethod
    def agree(self, topic: str, settings: Mapping[str, str]) -> None:
        """Raise unless all ranks pass the same settings. The keys name the settings in the error."""

    # Failures

    @abstractmethod
    def together(self, topic: str) -> AbstractContextManager[None]:
        """Make an error in the block on one rank an error on all, at their next `gather` or the block's end.

        KeyboardInterrupt and SystemExit keep their types.
        """

    @abstractmethod
    def share_error(self, error: BaseException, before: BaseException | None) -> None:
        """Pass an error on to the other ranks, unless `shared_error` has changed since it was `before`."""

    @abstractmethod
    def in_lockstep(self) -> AbstractContextManager[None]:
        """End the whole job if the block fails. Ranks that wait for an array could not hear of the error."""

    def refuse(self, message: str) -> NoReturn:
        """Raise an error that all ranks have found at the same point, so that none needs to be told."""
        self.shared_error = AdamasError(message)
        raise self.shared_error

    # Arrays, which must be contiguous

    @abstractmethod
    def broadcast(self, array: NDArray[Any]) -> None:
        """Overwrite the array with rank 0's."""

    @abstractmethod
    def start_sum(self, array: NDArray[Any], overlaps: bool = False) -> Wait:
        """Start to replace the array with the sum over all ranks, in the background if it `overlaps`."""

    @abstractmethod
    def start_barrier(self, overlaps: bool = False) -> Wait:
        """Return a function that waits until every rank has made this call."""

    @abstractmethod
    def plan_all_gather(self, matrix: NDArray[Any], rows: Sequence[int]) -> Start:
        """Plan an all-gather in place, in which rank r sends rows `rows[r]` to `rows[r + 1]`."""

    @abstractmethod
    def plan_all_to_all(
        self, matrix: NDArray[Any], rows: Sequence[int], columns: Sequence[int], back: bool
    ) -> Start:
        """Plan an all-to-all in place, in a float32 matrix whose rows and columns are cut among the ranks.

        Each rank starts with its rows, and receives the rest of its columns. With `back`, each starts with
        its columns, and receives the rest of its rows.
        """

    def common_memory(self, size: int) -> NDArray[Any] | None:
        """Return at least `size` bytes that all ranks map, or None. A later call may return them again."""
        return None


def _finished(overlaps: bool = False) -> Wait:
    return lambda: None


@final
class _SingleProcess(ProcessGroup):
    def gather(self, topic: str, value: Result) -> list[Result]:
        return [value]

    def on_each(self, topic: str, work: Callable[[], Result]) -> list[Result]:
        return [work()]

    def on_first(self, topic: str, work: Callable[[], Result]) -> Result:
        return work()

    def agree(self, topic: str, settings: Mapping[str, str]) -> None:
        pass

    def together(self, topic: str) -> AbstractContextManager[None]:
        return nullcontext()

    def share_error(self, error: BaseException, before: BaseException | None) -> None:
        pass

    def in_lockstep(self) -> AbstractContextManager[None]:
        return nullcontext()

    def broadcast(self, array: NDArray[Any]) -> None:
        pass

    def start_sum(self, array: NDArray[Any], overlaps: bool = False) -> Wait:
        return _finished()

    def start_barrier(self, overlaps: bool = False) -> Wait:
        return _finished()

    def plan_all_gather(self, matrix: NDArray[Any], rows: Sequence[int]) -> Start:
        return _finished

    def plan_all_to_all(
        self, matrix: NDArray[Any], rows: Sequence[int], columns: Sequence[int], back: bool
    ) -> Start:
        return _finished


SINGLE_PROCESS: ProcessGroup = _SingleProcess()
