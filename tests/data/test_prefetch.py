import itertools
import queue
import threading

import pytest

from adamas.data.prefetch import Prefetch, stop_if_abandoned
from tests.support.streams import no_thread_outlives_a_call  # noqa: F401


def test_an_error_comes_after_the_items_before_it_and_as_it_was_raised():
    error, seen = KeyError("mine"), []

    def items():
        yield from range(5)
        raise error

    with Prefetch(items()) as ready, pytest.raises(KeyError) as caught:
        seen.extend(ready)
    assert (seen, caught.value) == ([0, 1, 2, 3, 4], error)


def test_the_reader_stays_a_bounded_way_ahead_and_is_closed_on_its_own_thread():
    made, closers = queue.Queue(), []

    def items():
        try:
            for number in itertools.count():
                made.put(number)
                yield number
        finally:
            closers.append(threading.current_thread().name)

    with Prefetch(items(), depth=2):
        assert [made.get(timeout=60) for _ in range(3)] == [0, 1, 2]
        with pytest.raises(queue.Empty):
            made.get(timeout=0.05)
    assert closers == ["adamas-prefetch"]


def test_a_reader_that_never_finishes_an_item_ends_when_it_is_abandoned():
    began = threading.Event()

    def items():
        while True:
            began.set()
            stop_if_abandoned()
        yield

    with Prefetch(items()):
        assert began.wait(60)
