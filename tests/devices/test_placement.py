import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from adamas.devices import choice, launcher, placement
from adamas.devices.cpu import system
from adamas.distributed import starting
from tests.conftest import missing
from tests.support.devices import install_devices
from tests.support.jobs import environment, mpiexec

MPICH = {"PMI_SIZE": 8, "MPI_LOCALRANKID": 2, "MPI_LOCALNRANKS": 4}
OPEN_MPI = {"OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_RANK": 2, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}
SBATCH = {"SLURM_NTASKS": 8, "SLURM_TASKS_PER_NODE": "4(x2)", "SLURM_LOCALID": 0, "SLURM_NODEID": 0}
SRUN = SBATCH | {"SLURM_STEP_NUM_TASKS": 11, "SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_LOCALID": 2}
PALS = {"PALS_RANKID": 6, "PALS_LOCAL_RANKID": 2}
TERMINAL = SRUN | {"SLURM_PTY_PORT": 40000, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}
DAEMONS = SBATCH | {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}


@pytest.fixture
def launched(monkeypatch):
    def launch(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    monkeypatch.delenv("ADAMAS_THREADS", raising=False)
    placement.neighbours.cache_clear()
    yield launch
    placement.neighbours.cache_clear()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (0, 1)),
        (MPICH, (2, 4)),
        (OPEN_MPI, (2, 4)),
        (SRUN | {"SLURM_NODEID": 1}, (2, 4)),
        (SRUN | {"SLURM_NODEID": 2}, (2, 3)),
        (SBATCH, (0, 1)),
        (DAEMONS | MPICH, (2, 4)),
        (DAEMONS | OPEN_MPI, (2, 4)),
        (MPICH | {"MPI_LOCALRANKID": "two"}, (0, 1)),
        (PALS | {"PALS_LOCAL_SIZE": 4}, (2, 4)),
        (PALS | {"PMI_LOCAL_SIZE": 4}, (2, 4)),
        (PALS, (2, 3)),
        ({"PMI_SIZE": 8, "PMI_LOCAL_RANK": 2, "PMI_LOCAL_SIZE": 4}, (2, 4)),
        (TERMINAL, (0, 1)),
        (TERMINAL | {"PMI_SIZE": 11, "PMIX_RANK": 0}, (0, 1)),
        (TERMINAL | MPICH | {"PMI_SIZE": 11}, (2, 4)),
        (TERMINAL | OPEN_MPI, (2, 4)),
        (TERMINAL | {"SLURM_PROCID": 2, "SLURM_LOCALID": 2}, (2, 4)),
    ],
)
def test_each_launchers_variables_give_the_place_on_the_machine(launched, variables, expected):
    launched(variables)
    assert (placement.local_rank().rank, placement.local_rank().count) == expected


def test_an_srun_that_is_typed_in_slurms_terminal_starts_real_ranks(launched):
    launched(TERMINAL | {"SLURM_TASK_PID": os.getpid()})
    assert launcher.is_launched()
    if sys.platform == "linux":
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as wrapper:
            launched({"SLURM_TASK_PID": wrapper.pid})
            assert launcher.is_launched()


@pytest.mark.parametrize(("shown", "own"), [(4, 2), (2, 0), (1, 0)])
def test_a_rank_takes_its_own_gpu_of_those_that_it_is_shown(launched, with_gpus, capsys, shown, own):
    launched(SRUN)
    gpus = with_gpus(*[True] * shown)
    assert choice.open_device("auto") is choice.open_device("cuda") is gpus[own]
    assert choice.open_device("cuda:0") is gpus[0]
    assert [place for place, gpu in enumerate(gpus) if gpu.builds] == [own]
    assert capsys.readouterr().err == ""


def test_a_rank_whose_gpu_is_broken_says_so_and_takes_the_next(launched, with_gpus, capsys):
    launched(MPICH)
    with_gpus(True, True, False, True)
    assert choice.automatic_choice() == "cuda:3"
    assert "chose cuda:3" in capsys.readouterr().err


def test_opencl_devices_that_are_no_gpus_are_not_dealt_out(launched, monkeypatch):
    launched(MPICH | {"MPI_LOCALRANKID": 3})
    devices = [SimpleNamespace(is_gpu=number < 2) for number in range(4)]
    install_devices(monkeypatch, "opencl", devices)
    assert choice.open_device("opencl") is devices[1]


def among(monkeypatch, own, others, groups="0::/job/own"):
    monkeypatch.setattr(placement, "cores_of", lambda: frozenset(own))
    monkeypatch.setattr(placement, "neighbours", lambda: [placement.Neighbour({*o}, groups) for o in others])
    for name in ("ADAMAS_THREADS", "OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("variables", "others", "threads"),
    [
        ({"OMP_NUM_THREADS": 3}, 0, 3),
        ({"OMP_NUM_THREADS": " 4,2"}, 0, 4),
        ({"SLURM_CPUS_PER_TASK": 5}, 0, 5),
        ({"OMP_NUM_THREADS": 8, "SLURM_CPUS_PER_TASK": 2}, 0, 2),
        ({"OMP_NUM_THREADS": 99}, 0, 16),
        ({"OMP_NUM_THREADS": "many", "SLURM_CPUS_PER_TASK": 0}, 0, 16),
        ({"OMP_NUM_THREADS": 1, "SLURM_CPUS_PER_TASK": 1, "ADAMAS_THREADS": 6}, 0, 6),
        ({"SLURM_CPUS_PER_TASK": 4}, 3, 4),
        ({"OMP_NUM_THREADS": 16}, 3, 4),
    ],
)
def test_a_batch_systems_variables_bound_the_threads(monkeypatch, tmp_path, variables, others, threads):
    among(monkeypatch, range(16), [range(16)] * others)
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert system.thread_count(tmp_path) == threads


@pytest.mark.slow
def test_ranks_that_are_started_here_divide_the_allowance(launched, tmp_path):
    mpiexec(2)
    launched({"SLURM_CPUS_PER_TASK": 8, "OMP_NUM_THREADS": 9})
    assert starting.run_ranks(2, ["sh", "-c", 'test "$OMP_NUM_THREADS" = 4'], tmp_path) == 0


@pytest.mark.parametrize(
    ("own", "others", "threads"),
    [
        (range(12), [range(12)] * 2, 4),
        (range(8), [range(8)] * 2, 2),
        (range(2), [range(2)] * 4, 1),
        (range(3), [range(3, 6), range(6, 8)], 3),
        (range(8), [range(8), range(8, 16), range(8, 16)], 4),
    ],
)
def test_only_the_cores_that_ranks_share_are_divided(monkeypatch, tmp_path, own, others, threads):
    among(monkeypatch, own, others)
    assert system.thread_count(tmp_path) == threads
    with system.others_idle():
        assert system.thread_count(tmp_path) == len(own)
    monkeypatch.setenv("ADAMAS_THREADS", "5")
    assert system.thread_count(tmp_path) == min(len(own), 5)


@pytest.mark.parametrize(("limited", "threads"), [("job", 2), ("job/own", 6)])
def test_a_quota_is_divided_only_among_the_ranks_that_are_under_it(monkeypatch, tmp_path, limited, threads):
    among(monkeypatch, range(64), [range(64)] * 2, "0::/job/other")
    for name, text in {
        "proc/self/cgroup": "0::/job/own",
        f"sys/fs/cgroup/{limited}/cpu.max": "600 100",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert system.thread_count(tmp_path) == threads


LOOK = """
import json, os
from adamas.devices import placement
from adamas.distributed.world import world
world()
seen = sorted(placement.cores_of()), [sorted(other.cores) for other in placement.neighbours()]
both = world().gather("looking", seen)
world().rank or print(json.dumps(both))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_bound", [False, True])
def test_real_ranks_see_each_others_cores_through_a_wrapper(is_bound):
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        missing("this needs Linux and two cores")
    binding = f"taskset -c $(({cores[0]} + MPI_LOCALRANKID * {cores[1] - cores[0]}))" * is_bound
    command = [*mpiexec(2), "sh", "-c", f'{binding} "$0" -c "$1"; exit $?', sys.executable, LOOK]
    said = subprocess.check_output(command, env=environment(), stdin=subprocess.DEVNULL, timeout=240)
    first, second = ([cores[0]], [cores[1]]) if is_bound else (cores, cores)
    assert json.loads(said) == [[first, [second]], [second, [first]]]
