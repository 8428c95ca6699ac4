"""What ranks do together, whatever carries their messages. Every rank must make the same calls in turn."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar, cast, final

from numpy.typing import NDArray

from adamas.errors import AdamasError

Each = TypeVar("Each")
Wait = Callable[[], None]
Start = Callable[[bool], Wait]
"""It is told whether the transfer overlaps other work."""
FAILED, LEFT = "failed", "left"


class ProcessGroup(ABC):
    rank = 0
    count = 1
    machines = 1
    shared_error: BaseException | None = None
    """The last error that every rank knows of."""

    @abstractmethod
    def swap(self, message: bytes) -> list[bytes]:
        """Every rank's, in order."""

    @abstractmethod
    def broadcast(self, array: NDArray[Any]) -> None:
        """Overwrite a contiguous array with rank 0's."""

    @abstractmethod
    def start_sum(self, array: NDArray[Any], overlaps: bool = False) -> Wait:
        """Begin to replace a contiguous array with the sum of every rank's. Gives what waits for that.

        If it `overlaps` other work, it goes on meanwhile.
        """

    @abstractmethod
    def gatherer(self, matrix: NDArray[Any], rows: Sequence[int]) -> Start:
        """What begins, at each call, to fill in the others' rows. Rank r has `rows[r]` to `rows[r + 1]`."""

    @abstractmethod
    def swapper(self, matrix: NDArray[Any], rows: Sequence[int], columns: Sequence[int], back: bool) -> Start:
        """The same for only this rank's columns of those. Or `back`, for the others' columns of its rows."""

    @abstractmethod
    def start_barrier(self, overlaps: bool = False) -> Wait:
        """What it gives waits until every rank has come this far."""

    def common_memory(self, size: int) -> NDArray[Any] | None:
        """At least that many bytes that all ranks see, if they can. The next call may give the same."""
        return None

    @abstractmethod
    def abort(self, why: str) -> NoReturn:
        """End every rank, for a failure that the others cannot be told of."""

    def gather(self, topic: str, own: Each) -> list[Each]:
        """What every rank passed, in order. If another has failed or is elsewhere, this raises on all.

        `topic` says where the rank is, as in "starting a fit".
        """
        found = self.exchange(topic, own)
        for rank, (their_topic, theirs) in enumerate(found):
            if their_topic == FAILED and isinstance(theirs, BaseException):
                self.shared_error = theirs
                raise theirs
            if their_topic == FAILED:
                self.refuse(f"Rank {rank} failed: {theirs}")
        for rank, (their_topic, _) in enumerate(found):
            if their_topic == LEFT:
                self.refuse(f"Rank {rank} has ended, while rank {self.rank} is {topic}.")
        for rank, (their_topic, _) in enumerate(found):
            if their_topic != found[0][0]:
                self.refuse(
                    f"Rank 0 is {found[0][0]}, but rank {rank} is {their_topic}. "
                    "Every rank must make the same calls, with the same arguments."
                )
        return [theirs for _, theirs in found]

    def exchange(self, topic: str, own: object) -> list[tuple[str, Any]]:
        if self.count == 1:
            return [(topic, own)]
        # Pickles pass only between the processes of one job, which run the same user's code.
        return [pickle.loads(message) for message in self.swap(pickle.dumps((topic, own)))]

    def on_each(self, topic: str, work: Callable[[], Each]) -> list[Each]:
        """Run `work` on every rank, however long it takes, and return the results in rank order.

        `work` must not communicate. For an error in it to reach the other ranks, call this inside `together`.
        """
        return self.gather(topic, work())

    def on_first(self, topic: str, work: Callable[[], Each]) -> Each:
        """Run `work` on rank 0 alone, and return its result on every rank."""
        return cast(Each, self.on_each(topic, lambda: None if self.rank else work())[0])

    def agree(self, topic: str, settings: Mapping[str, str]) -> None:
        """Refuse unless all have these. Each is under the words by which the refusal names it."""
        first, *others = self.gather(topic, settings)
        for name, wanted in first.items():
            for rank, theirs in enumerate(others, 1):
                if (found := theirs.get(name, "")) != wanted:
                    is_legible = not wanted.startswith("sha256 ") and not found.startswith("sha256 ")
                    both = f": {wanted[:400]} against {found[:400]}" if is_legible else ""
                    self.refuse(
                        f"Ranks 0 and {rank} differ in their {name}{both}. Every rank must pass the same."
                    )

    def refuse(self, why: str) -> NoReturn:
        """For what all ranks have found out at once."""
        self.shared_error = AdamasError(why)
        raise self.shared_error

    @contextmanager
    def together(self, topic: str) -> Iterator[None]:
        """An error in this block on one rank becomes an error on all, at their next `gather` or its end.

        Ctrl-C and SystemExit stay what they are.
        """
        before = self.shared_error
        try:
            yield
        except BaseException as error:
            self.share_error(error, before)
            raise
        self.gather(topic, None)

    def share_error(self, error: BaseException, before: BaseException | None) -> None:
        """Tell the others, unless all have heard of an error since `shared_error` was `before`."""
        if self.count > 1:
            if self.shared_error is before:
                self.exchange(FAILED, _for_the_others(error))
            self.shared_error = error

    @contextmanager
    def in_lockstep(self) -> Iterator[None]:
        """For sums and broadcasts, in which the others could not hear of an error, and would wait."""
        try:
            yield
        except BaseException as error:
            if self.count > 1:
                self.abort(f"It failed with {type(error).__name__}: {error}")
            raise


def _for_the_others(error: BaseException) -> str | BaseException:
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code:
        return SystemExit(error.code)
    return str(error) if isinstance(error, AdamasError) else f"{type(error).__name__}: {error}"


@final
class _SingleProcess(ProcessGroup):
    def swap(self, message: bytes) -> list[bytes]:
        return [message]

    def broadcast(self, array: NDArray[Any]) -> None:
        pass

    def start_sum(self, array: NDArray[Any], overlaps: bool = False) -> Wait:
        return lambda: None

    def gatherer(self, matrix: NDArray[Any], rows: Sequence[int]) -> Start:
        return partial(self.start_sum, matrix)

    def swapper(self, matrix: NDArray[Any], rows: Sequence[int], columns: Sequence[int], back: bool) -> Start:
        return partial(self.start_sum, matrix)

    def start_barrier(self, overlaps: bool = False) -> Wait:
        return lambda: None

    def abort(self, why: str) -> NoReturn:
        raise AdamasError(why)


SINGLE_PROCESS: ProcessGroup = _SingleProcess()
