from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest

from adamas.bench.data import BenchData
from adamas.bench.layers import Conv, Dense, Dropout, Flatten
from adamas.bench.worker import ChildError
from adamas.bench.workloads import Workload
from benchmarks.datasets import save_workload_data
from benchmarks.harness import run_python
from benchmarks.race import report, rounds
from benchmarks.race.results import Race, RunResult


def races_of(*workloads: str) -> list[Race]:
    return [Race(workload, "mnist", steps=500, rounds=5, on_gpus=True) for workload in workloads]


def run(first_call_s: float = 0) -> RunResult:
    return RunResult(1, first_call_s, None, training_loss=0.4, held_out_loss=0.2)


def test_a_workload_that_fails_does_not_cost_the_others_their_rounds():
    asked = []

    def runner(name, workloads, *_):
        asked.append(workloads)
        return {workload: "an exception" if workload == "cifar_cnn" else run() for workload in workloads}

    broken, sound = races = races_of("cifar_cnn", "mnist_mlp")
    rounds.run_rounds(races, ["adamas@cuda:0"], runner)
    assert asked == [["cifar_cnn", "mnist_mlp"], *[["mnist_mlp"]] * 4]
    assert (broken.is_valid(), sound.is_valid()) == (False, True)
    assert "adamas@cuda:0 FAILED with an exception" in report.as_text(broken)


def test_rounds_that_would_not_fit_are_dropped_but_building_is_counted_once(monkeypatch):
    clock = Mock(return_value=0)
    monkeypatch.setattr(rounds, "monotonic", clock)

    def runner(name, workloads, seed, _):
        building = 0 if seed else 60
        clock.return_value += building + 10
        return {"mnist_cnn": run(building)}

    [race] = races = races_of("mnist_cnn")
    rounds.run_rounds(races, ["adamas@cuda:0"], runner, deadline=100)
    assert "CUT SHORT: there was time for 3 of 5 rounds" in report.as_text(race)
    assert "too few to quote" in report.as_text(race)


def test_a_child_that_hangs_is_stopped():
    with pytest.raises(ChildError, match="time limit"):
        run_python(["-c", "import time; time.sleep(600)"], {}, timeout=0.1)


def test_without_data_cifar_cnn_gets_rows_of_its_shape_that_say_what_they_are(tmp_path):
    assert "not CIFAR-10" in save_workload_data("cifar_cnn", None, 2, tmp_path)
    images = BenchData.load(tmp_path / "cifar_cnn").inputs
    assert (images.shape, images.dtype) == ((64, 32, 32, 3), np.uint8)


@pytest.mark.slow
def test_the_captured_step_trains_as_the_eager_one_does_despite_its_warm_up(torch, monkeypatch):
    """On the CPU, with a replay that runs the step again on the graph's own inputs."""
    from adamas.bench.contenders.with_torch_gpu import EagerTrainer, GraphTrainer

    for name in ("Stream", "current_stream", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in ("stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(GraphTrainer, "is_captured", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    workload = Workload("", (5, 5, 3), 4, 3, (Conv(2), Dropout(0.25), Flatten(), Dense(3, "softmax")))
    eager, captured = EagerTrainer(workload, 0, "cpu"), GraphTrainer(workload, 0, "cpu")

    def replay():
        captured.optimizer.zero_grad()
        captured.learn(captured.inputs, captured.labels)

    captured.graph.replay = replay
    random = np.random.default_rng(0)
    rows = random.integers(0, 256, (12, 5, 5, 3), np.uint8), random.integers(0, 3, 12, np.int32)
    losses = []
    for trainer in (eager, captured):
        torch.manual_seed(0)
        losses.append([trainer.fit(*rows), trainer.fit(*rows), trainer.evaluate(*rows)])
    assert losses[0] == losses[1]
