import signal

import pytest

from adamas.training import pacing
from tests.support.networks import classifier, points, same_weights
from tests.support.signals import signal_during_run

pytestmark = pytest.mark.usefixtures("default_signal_handlers")


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
@pytest.mark.parametrize(("run", "epochs_left"), [(7, 2), (10, 1)], ids=["in an epoch", "in its last step"])
def test_a_signal_stops_fit_at_once_and_a_later_fit_ends_with_the_same_bits(
    monkeypatch, number, raised, run, epochs_left
):
    unbroken, broken, handler = classifier(), classifier(), signal.getsignal(number)
    expected = unbroken.fit(*points(), 10, 3, False)["loss"]
    calls = signal_during_run(monkeypatch, number, run)
    with pytest.raises(raised):
        broken.fit(*points(), 10, 3, False)
    assert len(calls) == run
    assert signal.getsignal(number) == handler
    assert broken.fit(*points(), 10, epochs_left, False)["loss"] == expected[-epochs_left:]
    assert same_weights(broken, unbroken)


def test_a_programs_own_handler_decides_what_a_signal_does(monkeypatch):
    seen = []
    signal.signal(signal.SIGTERM, lambda number, _: seen.append(number))
    signal_during_run(monkeypatch, signal.SIGTERM, 2)
    assert len(classifier().fit(*points(), 10, 2, False)["loss"]) == 2
    assert seen == [signal.SIGTERM]


def test_runs_shrink_to_a_tenth_of_a_second(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(pacing.time, "perf_counter", lambda: now[0])
    lengths = []
    for run in pacing.Pace(10).runs(0, 2003):
        lengths.append(run.stop - run.start)
        now[0] += lengths[-1] / 8192
    assert lengths == [10, 160, 810, 810, 213]
