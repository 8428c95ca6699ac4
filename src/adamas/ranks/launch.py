"""What a launcher tells its processes before they have met."""

import os
from pathlib import Path

_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_HYDRA = "hydra_pmi_proxy"


def number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def announced_count() -> int | None:
    """How many ranks the launcher says that it started."""
    return next((count for count in map(number, _COUNTS) if count is not None), None)


def is_launched() -> bool:
    count = announced_count()
    return "PMIX_RANK" in os.environ if count is None else count > 1


def processes() -> dict[int, tuple[int, str]]:
    """The parent and the name of each that is alive. Only Linux says."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            start, _, rest = file.read_text(errors="replace").rpartition(") ")
        except OSError:
            continue
        if rest and not rest.startswith("Z"):
            process, _, name = start.partition(" (")
            found[int(process)] = int(rest.split()[1]), name
    return found


def has_lost_a_neighbour() -> bool:
    """Whether a rank on this machine has ended. MPICH's launcher overlooks one that never reached MPI."""
    alive, process = processes(), os.getpid()
    while process in alive and alive[process][1] != _HYDRA:
        process = alive[process][0]
    children = sum(parent == process for parent, _ in alive.values())
    return process in alive and children < (number("MPI_LOCALNRANKS") or 0)
