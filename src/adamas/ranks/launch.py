"""What a launcher tells its processes before they have met."""

import os
from pathlib import Path

_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_HYDRA = "hydra_pmi_proxy"


def announced_count() -> int | None:
    """How many ranks the launcher says that it started."""
    return next((int(own) for name in _COUNTS if (own := os.environ.get(name, "")).isdecimal()), None)


def is_launched() -> bool:
    count = announced_count()
    return "PMIX_RANK" in os.environ if count is None else count > 1


def has_lost_a_neighbour() -> bool:
    """Whether a rank on this machine has ended. MPICH's launcher overlooks one that never reached MPI."""
    parents, names = {}, {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            start, _, rest = file.read_text(errors="replace").rpartition(") ")
        except OSError:
            continue
        if rest and not rest.startswith("Z"):
            number, _, name = start.partition(" (")
            parents[int(number)], names[int(number)] = int(rest.split()[1]), name
    process = os.getpid()
    while process in parents and names[process] != _HYDRA:
        process = parents[process]
    wanted = os.environ.get("MPI_LOCALNRANKS", "")
    return process in parents and wanted.isdecimal() and [*parents.values()].count(process) < int(wanted)
