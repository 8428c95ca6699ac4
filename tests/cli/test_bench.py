import json
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

from adamas.bench import discovery, session, timing
from adamas.bench.worker import TimeLimitError
from tests.conftest import missing
from tests.support.processes import ROOT

RELEASED = ROOT / "tests/formats/released/bench-v1.json"
QUICK = "bench", "higgs_mlp", "--seconds", 0.03


def texts_of(picture):
    return [text.text for text in ElementTree.parse(picture).iterfind(".//{*}text")]


@pytest.mark.slow
def test_a_run_times_the_cpu_and_a_peer_and_passes_over_one_that_is_broken(adamas, tmp_path, monkeypatch):
    if not find_spec("torch"):
        missing("PyTorch is not installed")
    (broken := tmp_path / "site").mkdir()
    (broken / "jax.py").write_text("import os; print('no such instruction', flush=True); os._exit(9)")
    monkeypatch.syspath_prepend(broken)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(broken), str(ROOT / "src")]))
    monkeypatch.setattr(session, "DEFAULT_PEERS", ("jax", "torch"))
    monkeypatch.setenv("ADAMAS_THREADS", "1")
    run = adamas(*QUICK, "--device", "cpu", "--json", "here.json", "--chart", "here.svg")
    assert run.code == 1
    assert "FAILED: jax on cpu, 1 thread: exit status 9, after saying: no such instruction" in run.out
    timings = json.loads(Path("here.json").read_text())["timings"]
    names = ["adamas on cpu, 1 thread", "torch on cpu, 1 thread"]
    assert [entry["entrant"] for entry in timings] == names
    assert all(len(entry["step_ms"]) == 3 and entry["share_of_peak"] > 0 for entry in timings)
    assert set(names) <= set(texts_of("here.svg"))
    assert adamas("bench", "--compare", "here.json", RELEASED).code == 0


@pytest.fixture
def machine(monkeypatch):
    """Stands in for the workers: a CPU, a GPU, and OpenCL on the CPU. A test adds faults."""
    faults = {}

    def call(worker, function, *arguments, timeout):
        name = worker.name = arguments[0].rpartition("@")[2] if arguments else worker.name
        fault = faults.get((function, name))
        if isinstance(fault, Exception):
            raise fault
        answers = {
            discovery.list_devices: [f"{name}:0"],
            discovery.describe_device: (name, "hardware", name == "cuda:0"),
            discovery.describe_libraries: "a version",
            timing.calibrate: (1, 0.7),
            timing.time_round: (2, 0.5),
        }
        return fault or answers.get(function)

    monkeypatch.setattr(session.Worker, "call", call)
    monkeypatch.setattr(session, "backend_names", lambda: ["cpu", "cuda", "opencl"])
    monkeypatch.setattr("adamas.bench.workloads.DEFAULT_WORKLOADS", ("mnist_mlp", "higgs_mlp"))
    monkeypatch.setenv("ADAMAS_THREADS", "1")
    return faults


def timed(adamas, *arguments):
    run = adamas("bench", "--no-peers", "--json", "out.json", *arguments)
    timings = json.loads(Path("out.json").read_text())["timings"]
    return run, [(entry["workload"]["name"], entry["entrant"].split()[2].rstrip(",")) for entry in timings]


def test_every_device_runs_but_one_that_is_no_gpu_gets_one_workload_unless_it_is_asked_for(adamas, machine):
    run, found = timed(adamas)
    assert run.code == 0
    assert [name for name, device in found if device == "cuda:0"] == ["mnist_mlp", "higgs_mlp"]
    assert [name for name, device in found if device == "opencl:0"] == ["higgs_mlp"]
    assert timed(adamas, "--device", "opencl:0")[1] == [("mnist_mlp", "opencl:0"), ("higgs_mlp", "opencl:0")]


def test_the_cpu_is_timed_on_one_thread_and_on_all_and_a_peer_on_all(adamas, machine, monkeypatch):
    monkeypatch.setattr(session, "thread_count", lambda: 2)
    monkeypatch.setattr(session, "DEFAULT_PEERS", ("jax",))
    monkeypatch.setattr("adamas.bench.contenders.find_spec", lambda _: True)
    assert adamas(*QUICK, "--device", "cpu", "--json", "out.json").code == 0
    names = [entry["entrant"] for entry in json.loads(Path("out.json").read_text())["timings"]]
    assert names == ["adamas on cpu, 1 thread", "adamas on cpu, 2 threads", "jax on cpu, 2 threads"]


def test_a_run_that_finds_no_gpu_says_where_to_learn_why(adamas, machine, monkeypatch):
    assert "`adamas devices`" not in timed(adamas)[0].err
    monkeypatch.setattr(session, "backend_names", lambda: ["cpu"])
    run, _ = timed(adamas)
    assert run.code == 0
    assert "`adamas devices`" in run.err


@pytest.mark.parametrize(
    ("function", "fault", "complaint"),
    [
        (timing.calibrate, (1, 0.72), "its loss is 0.7200, but that of adamas on cpu, 1 thread is 0.7000"),
        (timing.time_round, (2, float("nan")), "its loss is nan"),
        (
            timing.time_round,
            TimeLimitError(9),
            "no end after 9 s, its time limit; it is left out from here on",
        ),
    ],
)
def test_a_device_that_fails_has_no_result_and_the_others_go_on(function, fault, complaint, adamas, machine):
    machine[function, "cuda:0"] = fault
    run, found = timed(adamas)
    assert run.code == 1
    assert f"FAILED: mnist_mlp with adamas on cuda:0: {complaint}" in run.out
    assert found == [("mnist_mlp", "cpu"), ("higgs_mlp", "cpu"), ("higgs_mlp", "opencl:0")]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["resnet"], "no workload 'resnet'"),
        (["--device", "abacus"], "There is no device 'abacus'"),
        (["--seconds", "nan"], "--seconds must be"),
        (["old.json"], "Use --compare"),
        (["--json", "."], "it is a folder"),
        (["--chart", "chart.doc"], "must end in"),
        (["--json", "a.svg", "--chart", "a.svg"], "its own file"),
        (["--compare"], "takes 1 to 20"),
        (["--compare", "."], "not a file"),
        (["--compare", "absent.json", "--chart", "a.svg"], "Cannot read absent.json"),
        (["--compare", "old.json", "--json", "a.svg"], "only reads files"),
    ],
)
def test_a_mistake_is_refused_and_no_file_changes(arguments, complaint, adamas):
    Path("a.svg").write_text("mine")
    run = adamas("bench", *arguments)
    assert (run.code, run.out, Path("a.svg").read_text()) == (1, "", "mine")
    assert complaint in run.err


def test_machines_are_compared_with_the_first_and_their_names_stay_text(adamas):
    faster = json.loads(RELEASED.read_text()) | {"machine": "$x_1$ <b> & 计算机"}
    faster["timings"] = [faster["timings"][1] | {"step_ms": [0.025]}]
    Path("new.json").write_text(json.dumps(faster))
    shutil.copy(RELEASED, "old.json")
    run = adamas("bench", "--compare", "old.json", "new.json", "--chart", "both.svg")
    [line] = [line for line in run.out.splitlines() if line.startswith("new ")]
    assert line.split()[-1] == "4.00x"
    assert {"new: $x_1$ <b> & 计算机", "old: jax on cpu, 4 threads"} <= set(texts_of("both.svg"))


def test_a_workload_that_has_changed_is_not_compared_with_its_former_self(adamas):
    Path("new.json").write_text(RELEASED.read_text().replace('"batch_size": 128', '"batch_size": 256'))
    assert adamas("bench", "--compare", RELEASED, "new.json").out.count("higgs_mlp: an epoch") == 2


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_no_worker_outlives_a_run_that_is_stopped(how, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "jax.py").write_text("import os, time; open(f'{os.getpid()}.pid', 'w'); time.sleep(600)")
    script = """
import os, signal
from adamas import cli
from adamas.bench import session
signal.signal(signal.SIGINT, signal.default_int_handler)
session.DEFAULT_PEERS = ["jax"]
session.measure_roofline = os.getenv  # It returns None at once.
cli.main()
"""
    environment = {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT / "src")]), "ADAMAS_THREADS": "1"}
    command = [sys.executable, "-c", script, "bench", "--device", "cpu", "--json", "out.json"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, stderr=subprocess.PIPE) as run:
        try:
            while not (hanging := [*tmp_path.glob("*.pid")]):
                assert run.poll() is None
                time.sleep(0.05)
            run.send_signal(getattr(signal, how))
            assert b"Traceback" not in run.communicate(timeout=120)[1]
        finally:
            run.kill()
    deadline = time.monotonic() + 120
    while is_running(hanging[0].stem):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert run.returncode != 0
    assert not (tmp_path / "out.json").exists()
