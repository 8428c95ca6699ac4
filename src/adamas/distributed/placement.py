"""Where a rank stands on its machine. It is read from the launcher's variables, since MPI may never start."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from adamas.distributed import launch

# Slurm's come last, since an mpiexec inside its allocation has them too, for the launcher's own daemons.
_LOCAL_NAMES = {
    "OMPI_COMM_WORLD_LOCAL_RANK": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALRANKID": "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_RANK": "MV2_COMM_WORLD_LOCAL_SIZE",
}
_CRAY_NAMES = {"PALS_LOCAL_RANKID": "PALS_LOCAL_SIZE", "PMI_LOCAL_RANK": "PMI_LOCAL_SIZE"}


@dataclass(frozen=True)
class Place:
    rank: int = 0
    """Among those on this machine."""
    count: int = 1
    variable: str = ""
    """The one that holds `rank`."""


def local_place() -> Place:
    if not launch.is_launched():
        return Place()
    counts = {name: launch.number(count) for name, count in _LOCAL_NAMES.items()}
    # Cray's launchers do not always give the count. This rank's number still chooses its GPU.
    cray_count = next(filter(None, map(launch.number, _CRAY_NAMES.values())), _slurm_count())
    counts |= {name: cray_count or (launch.number(name) or 0) + 1 for name in _CRAY_NAMES}
    for name, count in (counts | {"SLURM_LOCALID": _slurm_count()}).items():
        if (rank := launch.number(name)) is not None and count is not None and rank < count:
            return Place(rank, count, name)
    return Place()


def _slurm_count() -> int | None:
    """Slurm lists each node's tasks, as in "4(x2),3"."""
    node = launch.number("SLURM_NODEID") or 0
    for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if (node := node - int(times or 1)) < 0:
            return int(count)
    return None


def cores_of(process: int = 0) -> frozenset[int]:
    """Those that it may run on. 0 is this process."""
    if hasattr(os, "sched_getaffinity"):
        with suppress(OSError):
            return frozenset(os.sched_getaffinity(process))
    return frozenset(range(os.cpu_count() or 1))


@dataclass(frozen=True)
class Neighbour:
    cores: frozenset[int]
    control_groups: str
    """As /proc lists them."""


@cache
def neighbours() -> list[Neighbour]:
    """The other ranks on this machine, as far as they may compete with this one."""
    if (place := local_place()).count == 1:
        return []
    parents = {number: parent for number, (parent, _) in launch.processes().items()}
    launcher = os.getpid()
    while launcher in parents and (launcher == os.getpid() or _rank_of(launcher, place) == place.rank):
        launcher = parents[launcher]
    if launcher not in parents:  # Another system than Linux, or a container of this rank's own.
        is_crowded = len(cores_of()) * place.count > (os.cpu_count() or 1)
        return [Neighbour(cores_of(), "")] * (place.count - 1) * is_crowded
    seen: dict[int, Neighbour] = {}
    family = [launcher]
    for process in family:  # Parents come first, and a wrapper such as taskset binds only what it starts.
        family += [child for child, parent in parents.items() if parent == process]
        if process != launcher and (rank := _rank_of(process, place)) not in (None, place.rank):
            found = Neighbour(cores_of(process), _read(process, "cgroup"))
            if rank not in seen or found.cores <= seen[rank].cores:
                seen[rank or 0] = found
    # One that has yet to start, or has ended, is taken to be bound to cores of its own if this one is.
    unseen = max(place.count - 1 - len(seen), 0) * (cores_of() >= cores_of(launcher))
    return [*seen.values(), *[Neighbour(cores_of(), _read(os.getpid(), "cgroup"))] * unseen]


def _rank_of(process: int, place: Place) -> int | None:
    found = re.search(rf"(?:^|\0){place.variable}=(\d+)\0", _read(process, "environ"))
    return int(found[1]) if found else None


def _read(process: int, name: str) -> str:
    try:
        return Path(f"/proc/{process}/{name}").read_text(errors="replace")
    except OSError:
        return ""
