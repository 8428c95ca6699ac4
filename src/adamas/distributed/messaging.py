"""Passing Python objects, warnings and failures between ranks, over any transport that can gather bytes.

Every message is a pickled pair of a topic and a value, and all ranks send one at the same time. A rank that
has failed or ended sends a special topic in its turn, so the others hear of it instead of waiting for ever.
"""

import pickle
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn, cast

from adamas import cancellation
from adamas.errors import AdamasError, DataWarning
from adamas.process_group import ProcessGroup, Result

_FAILED = "failed"
_ENDED = "left"
_HEARTBEAT_SECONDS = 2.0


class MessagingGroup(ProcessGroup):
    """A group of two or more ranks. A subclass supplies the transport."""

    @abstractmethod
    def gather_bytes(self, message: bytes) -> list[bytes]:
        """Return every rank's message, in rank order."""

    @abstractmethod
    def abort(self, reason: str) -> NoReturn:
        """End every rank, after a failure that cannot be passed on."""

    def _exchange(self, topic: str, value: object) -> list[tuple[str, Any]]:
        # Pickles pass only between the processes of one job, which run the same user's code.
        return [pickle.loads(message) for message in self.gather_bytes(pickle.dumps((topic, value)))]

    def gather(self, topic: str, value: Result) -> list[Result]:
        messages = self._exchange(topic, value)
        topics = [topic for topic, _ in messages]
        if _FAILED in topics:
            rank = topics.index(_FAILED)
            failure = messages[rank][1]
            if isinstance(failure, BaseException):
                self.shared_error = failure
                raise failure
            self.refuse(f"Rank {rank} failed: {failure}")
        if _ENDED in topics:
            self.refuse(f"Rank {topics.index(_ENDED)} has ended, while rank {self.rank} is {topic}.")
        for rank, other in enumerate(topics):
            if other != topics[0]:
                self.refuse(
                    f"Rank 0 is {topics[0]}, but rank {rank} is {other}. "
                    "Every rank must make the same calls, with the same arguments."
                )
        return [value for _, value in messages]

    def on_each(self, topic: str, work: Callable[[], Result]) -> list[Result]:
        """Run `work` on every rank. Rank 0 issues the data warnings of all ranks, and the others none."""
        deferred: list[str] = []
        with self._heartbeat(topic), _deferring_data_warnings(deferred) if self.rank else nullcontext():
            result = work()
        gathered = self.gather(topic, (result, deferred))
        if self.rank == 0:
            for _, messages in gathered:
                for message in messages:
                    warnings.warn(message, DataWarning, stacklevel=2)
        return [result for result, _ in gathered]

    def on_first(self, topic: str, work: Callable[[], Result]) -> Result:
        return cast(Result, self.on_each(topic, lambda: work() if self.rank == 0 else None)[0])

    def agree(self, topic: str, settings: Mapping[str, str]) -> None:
        first, *others = self.gather(topic, settings)
        for name, expected in first.items():
            for rank, other in enumerate(others, 1):
                actual = other.get(name, "")
                if actual != expected:
                    is_digest = expected.startswith("sha256 ") or actual.startswith("sha256 ")
                    values = "" if is_digest else f": {expected[:400]} against {actual[:400]}"
                    self.refuse(
                        f"Ranks 0 and {rank} differ in their {name}{values}. Every rank must pass the same."
                    )

    @contextmanager
    def together(self, topic: str) -> Iterator[None]:
        before = self.shared_error
        try:
            yield
        except BaseException as error:
            self.share_error(error, before)
            raise
        self.gather(topic, None)

    def share_error(self, error: BaseException, before: BaseException | None) -> None:
        if self.shared_error is before:
            self._exchange(_FAILED, _describe_failure(error))
        self.shared_error = error

    @contextmanager
    def in_lockstep(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.abort(f"It failed with {type(error).__name__}: {error}")

    def announce_end(self) -> None:
        """Answer every message with the news that this rank has ended, until all ranks have."""
        while any(topic != _ENDED for topic, _ in self._exchange(_ENDED, None)):
            pass

    @contextmanager
    def _heartbeat(self, topic: str) -> Iterator[None]:
        """Exchange messages on a thread until the block has ended on every rank.

        So no rank times out on a busy one, and a failure on another rank cancels the block on this one.
        """
        block_ended, is_abandoned, thread_ended = threading.Event(), threading.Event(), threading.Event()

        def beat() -> None:
            try:
                while True:
                    is_done = block_ended.wait(_HEARTBEAT_SECONDS)
                    if is_abandoned.is_set() or all(self.gather(f"still {topic}", is_done)):
                        return
            except BaseException as error:
                cancellation.reasons.append(error)
            finally:
                thread_ended.set()

        threading.Thread(target=beat, name="adamas-heartbeat", daemon=True).start()
        try:
            yield
            block_ended.set()
            thread_ended.wait()  # Unlike a wait inside a collective, this one can take Ctrl-C.
        finally:
            is_abandoned.set()
            block_ended.set()
            thread_ended.wait()
            # Another rank's failure replaces any error of this one, which the others will not wait to hear.
            if cancellation.reasons:
                raise cancellation.reasons.pop()


def _describe_failure(error: BaseException) -> str | BaseException:
    """Return the exception that the other ranks should raise, or else a text for their own error."""
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code:
        return SystemExit(error.code)
    return str(error) if isinstance(error, AdamasError) else f"{type(error).__name__}: {error}"


@contextmanager
def _deferring_data_warnings(messages: list[str]) -> Iterator[None]:
    """Append the block's data warnings to `messages` instead of showing them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        yield
    for warning in caught:
        if issubclass(warning.category, DataWarning):
            messages.append(str(warning.message))
        else:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
