"""Work that each rank does by itself, however long it takes."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from adamas import cancellation
from adamas.errors import DataWarning
from adamas.process_group import ProcessGroup

Result = TypeVar("Result")
_SECONDS_BETWEEN_CALLS = 2.0


def on_each(ranks: ProcessGroup, topic: str, work: Callable[[], Result]) -> list[Result]:
    """What `work` gave on every rank, in order. Rank 0 gives the warnings about all ranks' data.

    `work` must call on no other rank. For an error in it to reach them, do this within `ranks.together`.
    """
    if ranks.count == 1:
        return [work()]
    with _in_touch(ranks, topic), _held_back(ranks.rank > 0) as notes:
        own = work()
    found = ranks.gather(topic, (own, notes))
    if ranks.rank == 0:
        for note in (note for _, theirs in found for note in theirs):
            warnings.warn(note, DataWarning, stacklevel=2)
    return [result for result, _ in found]


@contextmanager
def _in_touch(ranks: ProcessGroup, topic: str) -> Iterator[None]:
    """A thread answers for a busy rank, so that none takes it for lost, and it hears of a failure."""
    is_over, is_given_up, has_ended = threading.Event(), threading.Event(), threading.Event()

    def answer() -> None:
        try:
            while True:
                is_done = is_over.wait(_SECONDS_BETWEEN_CALLS)
                if is_given_up.is_set() or all(ranks.gather(f"still {topic}", is_done)):
                    return
        except BaseException as error:
            cancellation.reasons.append(error)
        finally:
            has_ended.set()

    threading.Thread(target=answer, name="adamas-in-touch", daemon=True).start()
    try:
        yield
        is_over.set()
        has_ended.wait()  # Unlike a wait inside a collective, this one can take Ctrl-C.
    finally:
        is_given_up.set()
        is_over.set()
        has_ended.wait()
        if (
            cancellation.reasons
        ):  # In the place of any error of its own, which the others no longer wait to hear.
            raise cancellation.reasons.pop()


@contextmanager
def _held_back(is_wanted: bool) -> Iterator[list[str]]:
    """Gives a list that has the block's warnings about data once it has ended."""
    notes: list[str] = []
    if not is_wanted:
        yield notes
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        yield notes
    for each in caught:
        if issubclass(each.category, DataWarning):
            notes.append(str(each.message))
        else:
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)
