import json
import sys

import numpy as np
import pytest

from adamas.bench.contenders import CONTENDERS, Contender
from adamas.bench.data import BenchData
from adamas.bench.worker import ChildError
from adamas.bench.workloads import WORKLOADS
from adamas.errors import AdamasError
from benchmarks import chart
from benchmarks.harness import run_python
from benchmarks.race import command, listing, report
from benchmarks.race.results import Race, RunResult
from benchmarks.race.rounds import run_rounds


def stage(step_ms: dict[str, float | None], rounds: int = 3) -> tuple[Race, list[tuple[str, bool]]]:
    """Race stand-ins, of which those with no time crash. Also return who ran, and if malloc was tuned."""
    calls = []

    def runner(name: str, workloads: list[str], seed: int, plain_malloc: bool) -> dict[str, RunResult]:
        calls.append((name, "MALLOC_MMAP_MAX_" in CONTENDERS[name].environment(plain_malloc=plain_malloc)))
        if (ms := step_ms[name]) is None:
            raise ChildError("exit status 1")
        return {
            "mnist_cnn": RunResult(ms, first_call_s=1, peak_mib=100, training_loss=0.4, held_out_loss=0.2)
        }

    race = Race("mnist_cnn", "mnist", steps=30, rounds=rounds)
    run_rounds([race], list(step_ms), runner)
    return race, calls


def test_contenders_alternate_and_only_peers_get_malloc_tuning():
    _, calls = stage({"adamas": 10, "torch": 40}, rounds=2)
    adamas, torch, plain_torch = ("adamas", False), ("torch", True), ("torch", False)
    assert calls == [adamas, torch, torch, adamas, plain_torch]


def test_only_a_peer_far_behind_another_peer_stops_early_and_the_report_says_so():
    race, _ = stage({"adamas": 1, "torch": 40, "keras": 55, "jax": 400})
    assert [len(runs) for runs in race.runs.values()] == [3, 3, 3, 1]
    assert "jax ran 1 of 3 rounds" in report.as_text(race)


def test_a_slow_adamas_runs_every_round():
    race, _ = stage({"adamas": 400, "torch": 40})
    assert len(race.runs["adamas"]) == 3


@pytest.mark.parametrize(("peer_ms", "status"), [(40, 0), (None, 1)])
def test_the_exit_status_tells_whether_the_race_is_valid(peer_ms, status, monkeypatch, capsys):
    race, _ = stage({"adamas": 10, "torch": peer_ms})
    monkeypatch.setattr(command, "race_workloads", lambda *_: [race])
    monkeypatch.setattr(command, "roofline_of", lambda _: None)
    assert command.main(["--peers"]) == status
    assert ("torch FAILED" in capsys.readouterr().out) == bool(status)


def test_a_missing_peer_is_skipped_with_its_install_command(monkeypatch, capsys):
    monkeypatch.setitem(CONTENDERS, "jax", Contender("", ("no_such_library",), "pip install jax"))
    assert command.installed_peers(["jax"]) == []
    assert "pip install jax" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["cifar_cnn"], "needs --data"),
        (["resnet"], "choose from"),
        (["--steps", "0"], "from 1 up"),
        (["--keras", "--peers", "torch"], "Keras's other back ends"),
        (["--keras", "--devices", "cuda"], "for the CPU"),
    ],
)
def test_bad_arguments_are_refused(arguments, complaint, capsys):
    with pytest.raises(SystemExit):
        command.parse_options(arguments)
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "count"), [("mnist_cnn", 1_199_882), ("mnist_mlp", 669_706), ("cifar_cnn", 1_250_858)]
)
def test_workloads_have_as_many_float32_weights_as_the_published_networks(name, count):
    weights = WORKLOADS[name].initial_weights()
    assert sum(weight.size for weight in weights) == count
    assert all(weight.dtype == np.float32 for weight in weights)


def test_rows_are_whole_batches_that_keep_their_labels(tmp_path):
    split = np.arange(10, dtype=np.uint8).reshape(10, 1, 1, 1), np.arange(10)
    BenchData.sample(split, split, steps=5, batch_size=4).save(tmp_path)
    rows = BenchData.load(tmp_path)
    assert np.bincount(rows.labels).tolist() == [2] * 10
    assert rows.inputs.ravel().tolist() == rows.labels.tolist()
    assert len(rows.held_out_labels) == 8


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_child_does_not_report_its_parents_peak_memory():
    ballast = np.ones(100 << 20, np.uint8)
    script = "from adamas.bench.machine import memory_mib; print(memory_mib('VmHWM'))"
    assert 1 < float(run_python(["-c", script], {})) < ballast.nbytes >> 20


def test_all_contenders_run_one_workload_before_any_runs_the_next():
    calls = []

    def runner(name, workloads, *_):
        calls.append((*workloads, name))
        return dict.fromkeys(workloads, RunResult(1, 1, None, 0.4, 0.2))

    run_rounds([Race(name, "", 1, rounds=1) for name in "ab"], ["adamas", "jax"], runner)
    assert calls == [("a", "adamas"), ("a", "jax"), ("b", "adamas"), ("b", "jax")]


def test_a_peer_that_is_well_behind_twice_stops_after_two_rounds():
    race, _ = stage({"adamas": 1, "torch": 40, "keras": 70}, rounds=5)
    assert [len(runs) for runs in race.runs.values()] == [5, 5, 2]


@pytest.mark.slow
def test_real_data_is_found_in_its_own_folder_and_raced_with_floors(shared_data, tmp_path, capsys):
    options = [
        "--data",
        str(shared_data),
        "--steps",
        "2",
        "--rounds",
        "1",
        "--json",
        str(tmp_path / "race.json"),
    ]
    assert command.main(["higgs_mlp", "char_lstm", *options, "--peers"]) == 0
    document = json.loads((tmp_path / "race.json").read_text())
    assert [race["dataset"] for race in document["races"]] == ["atlas", "nietzsche"]
    assert f"Peak: {document['peak']['flops'] / 1e9:.0f} GFLOP/s" in capsys.readouterr().out


def raced(workload, peer_ms, peer_loss=0.4):
    runs = {
        "adamas": [RunResult(10, 1, None, 0.4, 0.2)],
        "torch": [RunResult(peer_ms, 1, None, peer_loss, 0.2)],
    }
    return Race(workload, "", 1, 1, runs)


def test_the_varied_networks_are_judged_together_but_for_any_with_a_wrong_loss():
    races = [
        raced("mnist_cnn", 5),
        raced("cifar_resnet", 80),
        raced("random_cnn_0", 20),
        raced("random_cnn_1", 90, 2),
    ]
    text = report.summary(races, None)
    assert "Over 2 of the 11" in text
    assert "the geometric mean is 4.00, and the least 2.00 (random_cnn_0)" in text
    assert "NO RESULT" in text


def test_a_race_of_keras_sets_it_against_fit_and_drops_back_ends_that_are_far_behind_it():
    race, _ = stage({"adamas": 10, "keras-adamas": 11, "keras": 44, "keras-jax": 22, "keras-torch": 13})
    assert [len(runs) for runs in race.runs.values()] == [3, 3, 1, 2, 3]
    assert "Keras on Adamas takes 1.10 (1.10 to 1.10) times as long" in report.as_text(race)
    steps, first_calls = (line for line in report.keras_summary([race]).splitlines() if "mnist_cnn" in line)
    assert " ".join(steps.split()[6:]) == "1.10 (1.10 to 1.10) 1.18 (1.18 to 1.18)"
    assert first_calls.split()[1:] == ["1.00"] * 5


def test_without_other_back_ends_keras_must_reach_the_loss_of_fit():
    runs = {"adamas": [RunResult(10, 1, None, 0.4, 0.2)], "keras-adamas": [RunResult(9, 1, None, 0.6, 0.2)]}
    assert "NO RESULT" in report.keras_summary([Race("mnist_cnn", "", 1, 1, runs)])


def test_the_race_of_the_listing_gives_each_lead_and_checks_the_loss():
    def run(fit, later, loss):
        return {"fit": fit, "first epoch": fit - later, "later epochs": later, "loss": loss, "accuracy": 0.9}

    runs = {"keras-adamas": [run(3, 1, 0.1)], "keras": [run(12, 5, 0.11)]}
    assert "over keras is 4.00 (4.00 to 4.00) in fit, and 5.00 (5" in list(listing.report(runs))[-1]
    assert listing.do_losses_agree(runs)
    assert not listing.do_losses_agree({**runs, "keras": [run(12, 5, 0.2)]})


def test_the_chart_has_each_lead_and_refuses_a_void_race(tmp_path):
    def draw(*races):
        document = {"machine": "A machine", "races": [*map(report.as_json, races)]}
        (tmp_path / "race.json").write_text(json.dumps(document))
        chart.main([str(tmp_path / "race.json"), str(tmp_path / "race.svg")])
        return (tmp_path / "race.svg").read_text()

    picture = draw(raced("mnist_cnn", 35), raced("random_cnn_0", 20), raced("random_cnn_1", 80))
    assert ">3.50x PyTorch<" in picture
    assert ">4.00x, geometric mean<" in picture
    with pytest.raises(AdamasError, match="mnist_cnn has no result"):
        draw(raced("mnist_cnn", 35, peer_loss=2))
