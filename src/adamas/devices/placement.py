"""Which ranks share this machine, and which cores they may use, so that they can divide its GPUs and CPUs.

This is read from the launcher's variables and from /proc, since MPI may never be started.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from adamas.devices import launcher
from adamas.devices.launcher import integer_variable

# Each maps the variable that holds the local rank to the variable that holds the number of local ranks.
_MPI_VARIABLES = {
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_RANK": "MV2_COMM_WORLD_LOCAL_SIZE",
}
_CRAY_VARIABLES = {"PALS_LOCAL_RANKID": "PALS_LOCAL_SIZE", "PMI_LOCAL_RANK": "PMI_LOCAL_SIZE"}


@dataclass(frozen=True)
class LocalRank:
    """This process's number among the ranks on its machine."""

    rank: int = 0
    count: int = 1
    variable: str = ""
    """The environment variable that holds `rank`."""


@dataclass(frozen=True)
class Neighbour:
    """Another rank on this machine."""

    cores: frozenset[int]
    control_groups: str
    """The text of its /proc/PID/cgroup."""


def local_rank() -> LocalRank:
    if not launcher.is_launched():
        return LocalRank()
    counts = {name: integer_variable(count_name) for name, count_name in _MPI_VARIABLES.items()}
    cray_count = next(filter(None, map(integer_variable, _CRAY_VARIABLES.values())), _slurm_local_count())
    for name in _CRAY_VARIABLES:
        # Cray's launchers do not always give the count. This rank's number still chooses its GPU.
        counts[name] = cray_count or (integer_variable(name) or 0) + 1
    # Slurm's come last, since an mpiexec inside its allocation has them too, for the launcher's own daemons.
    counts["SLURM_LOCALID"] = _slurm_local_count()
    for name, count in counts.items():
        rank = integer_variable(name)
        if rank is not None and count is not None and rank < count:
            return LocalRank(rank, count, name)
    return LocalRank()


def _slurm_local_count() -> int | None:
    """Return this node's entry in Slurm's list of tasks per node, which has the form "4(x2),3"."""
    node = integer_variable("SLURM_NODEID") or 0
    for count, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        node -= int(nodes or 1)
        if node < 0:
            return int(count)
    return None


def cores_of(pid: int = 0) -> frozenset[int]:
    """Return the cores that a process may run on. A `pid` of 0 means this process."""
    if hasattr(os, "sched_getaffinity"):
        with suppress(OSError):
            return frozenset(os.sched_getaffinity(pid))
    return frozenset(range(os.cpu_count() or 1))


@cache
def neighbours() -> list[Neighbour]:
    """Return the other ranks on this machine that may compete with this one for cores."""
    local = local_rank()
    if local.count == 1:
        return []
    parents = {pid: parent for pid, (parent, _) in launcher.processes().items()}
    launcher_pid = parents.get(os.getpid(), -1)
    while launcher_pid in parents and _rank_of(launcher_pid, local.variable) == local.rank:
        launcher_pid = parents[launcher_pid]
    if launcher_pid not in parents:  # This is not Linux, or the rank has a container of its own.
        is_crowded = len(cores_of()) * local.count > (os.cpu_count() or 1)
        return [Neighbour(cores_of(), "")] * (local.count - 1) if is_crowded else []

    by_rank: dict[int, Neighbour] = {}
    for pid in _descendants(launcher_pid, parents):
        rank = _rank_of(pid, local.variable)
        if rank is None or rank == local.rank:
            continue
        neighbour = Neighbour(cores_of(pid), _read_proc_file(pid, "cgroup"))
        # A wrapper such as taskset binds only its children, so the narrowest binding is the rank's.
        if rank not in by_rank or neighbour.cores <= by_rank[rank].cores:
            by_rank[rank] = neighbour
    # A rank that has yet to start, or has exited, is assumed to have cores of its own if this rank has.
    is_unbound = cores_of() >= cores_of(launcher_pid)
    unseen = max(local.count - 1 - len(by_rank), 0) if is_unbound else 0
    return [*by_rank.values(), *[Neighbour(cores_of(), _read_proc_file(os.getpid(), "cgroup"))] * unseen]


def _descendants(ancestor: int, parents: dict[int, int]) -> list[int]:
    """Return the ids of all processes below `ancestor`, with parents before their children."""
    family = [ancestor]
    for pid in family:
        family += [child for child, parent in parents.items() if parent == pid]
    return family[1:]


def _rank_of(pid: int, variable: str) -> int | None:
    match = re.search(rf"(?:^|\0){variable}=(\d+)\0", _read_proc_file(pid, "environ"))
    return int(match[1]) if match else None


def _read_proc_file(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""
