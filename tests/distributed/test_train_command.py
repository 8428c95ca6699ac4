"""`adamas train` under a launcher, and with --ranks."""

import os
import signal
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import adamas as ad
from adamas.devices import launcher
from adamas.distributed import starting
from tests.distributed.commands import outcome, outcomes
from tests.support.jobs import environment, mpiexec
from tests.support.servers import Served

pytestmark = pytest.mark.slow

USUAL = "--device cpu --epochs 2 --seed 3"
TOKEN = "a-token-for-these-tests"
ALIKE = {
    "table": "rows.csv --target y --test rows.csv",
    "shards": "shards",
    "images": "images --batch-size 5",
}
REFUSED = {
    "rows.csv --target z": "there is no column 'z'",
    "absent": "Cannot train on 'absent'",
    "shards --ranks 2": "has started them already",
    "shards --batch-size 1": "2 ranks need at least 2",
    "shards --out absent/model": "absent",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("train"), np.random.default_rng(0)
    a, b = random.normal(size=(2, 301)).round(3)
    table = pl.DataFrame({"a": a, "b": b, "same": 1, "y": np.where(a + b > 0, "up", "down")})
    table.write_csv(folder / "rows.csv")
    table.write_csv(folder / "colons.csv", separator=":")
    for number in range(19):
        (own := folder / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (4, 4), np.uint8)).save(own / f"{number}.png")
    with chdir(folder):
        assert outcome("prepare rows.csv --target y --out shards")[0] == 0
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with Served(folder / "shards", code="", ADAMAS_TOKEN=TOKEN) as server:
        yield server.address


@pytest.fixture(scope="module")
def one(folder):
    with chdir(folder):
        return {name: outcome(f"train {own} {USUAL} --out one-{name}") for name, own in ALIKE.items()}


@pytest.fixture(scope="module")
def two(folder, one, served):
    commands = {name: f"train {own} {USUAL} --out two-{name}" for name, own in ALIKE.items()}
    commands["local"] = f"train shards {USUAL} --local-steps 4 --out local"
    commands["served"] = f"train {served} {USUAL} --test {served} --out served"
    return outcomes(2, folder, commands | {own: f"train {own}" for own in REFUSED}, ADAMAS_TOKEN=TOKEN)


def gap(folder, *names):
    one, other = (ad.load(folder / name, device="cpu").get_weights() for name in names)
    return max(abs(a - b).max() for a, b in zip(one, other, strict=True))


def results(printed):
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in printed.splitlines())}


@pytest.mark.parametrize("name", ALIKE)
def test_two_ranks_train_one_ranks_model_and_only_the_first_speaks(folder, one, two, name):
    (status, out, err), other = two[name]
    assert (status, other) == (0, [0, "", ""]), err
    assert results(out) == pytest.approx(results(one[name][1]), abs=2e-4)
    assert (len(err.splitlines()), "on 2 ranks" in err) == (len(one[name][2].splitlines()), True)
    assert gap(folder, f"one-{name}", f"two-{name}") < 1e-4


def test_a_server_is_trained_from_as_its_folder_is(folder, two, served, monkeypatch):
    (status, out, err), _ = two["served"]
    assert (status, "test accuracy" in out, gap(folder, "served", "two-shards")) == (0, True, 0), err
    monkeypatch.setenv("ADAMAS_TOKEN", "another-token-altogether")
    status, _, err = outcome(f"train {served}")
    assert (status, "token" in err) == (1, True)


def test_local_steps_reach_the_fit(folder, two):
    assert 1e-4 < gap(folder, "local", "two-shards") < 0.1


@pytest.mark.parametrize("arguments", REFUSED)
def test_a_refusal_under_a_launcher_comes_once(two, arguments):
    (status, out, err), other = two[arguments]
    assert (status, out, len(err.splitlines()), other) == (1, "", 1, [1, "", ""])
    assert REFUSED[arguments] in err


@pytest.fixture
def start(folder, tmp_path):
    """Starts `adamas train --ranks 2`. Afterwards, nothing of the job may be left."""
    mpiexec(2)
    started = []

    def begin(arguments):
        command = [sys.executable, "-m", "adamas", "train", "--ranks", "2", *arguments.split()]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = environment(TMPDIR=str(tmp_path))
        started.append(subprocess.Popen(command, cwd=folder, env=variables, text=True, **streams))
        return started[-1]

    yield begin
    for each in started:
        each.kill()
        each.communicate(timeout=240)  # Every process of the job holds these pipes.
    assert not [*tmp_path.glob("adamas-*")]


def test_ranks_are_started_and_train_one_ranks_model(folder, one, start):
    running = start(f"colons.csv --delimiter : --target y {USUAL} --out started")
    out, err = running.communicate(timeout=240)
    assert (running.returncode, err.count("constant, left out"), len(results(out))) == (0, 1, 3), err
    assert gap(folder, "started", "one-table") < 1e-4


def test_a_refusal_in_started_ranks_is_one_line(start):
    running = start("rows.csv --target z")
    out, err = running.communicate(timeout=240)
    assert (running.returncode, out, len(err.splitlines())) == (1, "", 1)


def descendants(process):
    parents = {number: parent for number, (parent, _) in launcher.processes().items()}
    family = [process]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return set(family[1:])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_starter_ends_every_rank(folder, start, number):
    checkpoint = folder / f"checkpoint-{number}"
    running = start(f"mnist-sample --device cpu --epochs 100000 --checkpoint {checkpoint}")
    while not checkpoint.exists():
        assert running.poll() is None, running.communicate()
        time.sleep(0.02)
    family = descendants(running.pid)
    os.kill(running.pid, number)
    out, err = running.communicate(timeout=240)
    while family & launcher.processes().keys():
        time.sleep(0.02)
    assert len(family) >= 3 or sys.platform != "linux"
    if number != signal.SIGKILL:
        assert (running.returncode, out) == (128 + number, "")
        assert [line for line in err.splitlines() if not line.startswith(("Training", "epoch"))] == []
    assert ad.load(checkpoint, device="cpu").count_params() > 10**6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ranks 0", "--ranks must be at least 1, but is 0"),
        ("--ranks 3 --batch-size 2", "3 ranks need at least 3"),
        ("--local-steps 4", "Give --ranks N"),
        ("--ranks 2", "needs mpiexec"),
    ],
)
def test_what_cannot_start_is_refused(folder, monkeypatch, flags, message):
    mpiexec(2)
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    status, _, err = outcome(f"train {folder / 'shards'} {flags}")
    assert (status, message in err) == (1, True)


def test_without_mpi4py_one_rank_trains_and_two_are_told_what_to_install(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert outcome(f"train {folder / 'shards'} {USUAL} --ranks 1")[0] == 0
    assert 'pip install ".[mpi]"' in outcome(f"train {folder / 'shards'} --ranks 2")[2]


def test_the_launcher_beside_python_wins_and_one_that_is_unknown_is_refused(monkeypatch, tmp_path):
    beside = Path(mpiexec(2)[0]).parent
    (other := tmp_path / "mpiexec").write_text("#!/bin/sh\necho $SAYS\n")
    other.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert Path(starting.find_launcher()).parent == beside
    with pytest.raises(ad.AdamasError, match="Start the ranks yourself"):
        starting.local_flags(str(other), 2)
    monkeypatch.setenv("SAYS", "mpiexec (Open MPI) 5.0.11")
    assert "localhost:2" in starting.local_flags(str(other), 2)
