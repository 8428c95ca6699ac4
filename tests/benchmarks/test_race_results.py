import json
import math

import pytest

from adamas.bench.results import Spread
from benchmarks.race import report
from benchmarks.race.results import Race, RunResult


def run(ms: float = 10, mib: float | None = 100, training: float = 0.4, held_out: float = 0.2) -> RunResult:
    return RunResult(step_ms=ms, first_call_s=1, peak_mib=mib, training_loss=training, held_out_loss=held_out)


def race_of(**runs: list[RunResult]) -> Race:
    return Race("mnist_cnn", "mnist", steps=30, rounds=max(map(len, runs.values())), runs=runs)


def test_speedup_is_the_median_of_ratios_within_rounds_against_the_fastest_peer():
    race = race_of(
        adamas=[run(10), run(20), run(40)],
        keras=[run(15), run(200), run(200)],
        torch=[run(50), run(40), run(160)],
    )
    # The ratio of the medians would be 2.5, and Keras has the best single round.
    assert race.speedup() == ("torch", Spread(median=4, low=2, high=5))
    assert "4.00 (2.00 to 5.00) times as fast as torch" in report.as_text(race)


def test_memory_is_compared_with_the_leaner_of_torch_and_keras_at_its_lower_figure():
    race = race_of(adamas=[run(mib=100)], torch=[run(mib=500)], keras=[run(mib=900)], jax=[run(mib=50)])
    race.plain_malloc_runs = {"torch": run(mib=600), "keras": run(mib=400)}
    assert race.peak_mib("torch") == 500
    assert race.memory_ratio() == ("keras", 0.25)


def test_memory_is_left_out_where_it_cannot_be_measured():
    race = race_of(adamas=[run(mib=None)], torch=[run(mib=None)])
    assert race.memory_ratio() is None
    assert "Memory:" not in report.as_text(race)


def test_losses_near_the_peers_pass():
    race = race_of(adamas=[run(training=0.47, held_out=0.18)], torch=[run()], keras=[run(training=0.43)])
    assert race.is_valid()
    assert "in line" in report.as_text(race)


@pytest.mark.parametrize(
    ("ours", "complaint"),
    [
        (run(training=0.5), "training loss, 0.5000, is outside"),
        (run(training=0.3), "training loss, 0.3000, is outside"),
        (run(held_out=0.25), "held-out loss, 0.2500, is outside"),
        (run(held_out=math.inf), "held-out loss of adamas is not finite"),
    ],
)
def test_a_loss_out_of_line_voids_the_race(ours, complaint):
    race = race_of(adamas=[ours], torch=[run()])
    assert not race.is_valid()
    assert "LOSS CHECK FAILED" in report.as_text(race)
    assert complaint in report.as_text(race)


@pytest.mark.parametrize("name", ["adamas", "torch"])
def test_one_round_of_nan_is_not_hidden_by_the_median(name):
    race = race_of(adamas=[run()] * 3, torch=[run()] * 3)
    race.runs[name][0] = run(training=math.nan)
    assert race.loss_problems() == [f"the training loss of {name} is not finite"]


def test_without_a_peer_nothing_is_claimed():
    text = report.as_text(race_of(adamas=[run()]))
    assert "Speed:" not in text
    assert "Loss: not checked" in text


def test_json_holds_every_run_and_the_ratios():
    race = race_of(adamas=[run(10, mib=100)], torch=[run(30, mib=400)])
    document = json.loads(json.dumps(report.as_json(race)))
    assert document["runs"]["torch"][0]["step_ms"] == 30
    assert document["speedup"] == {"peer": "torch", "median": 3, "low": 3, "high": 3}
    assert document["memory"] == {"peer": "torch", "ratio": 0.25}
