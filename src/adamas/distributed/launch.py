"""What a launcher tells its processes before they have met."""

import os
from pathlib import Path

_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS_WITHOUT_COUNT = ("PMIX_RANK", "PALS_RANKID", "PALS_LOCAL_RANKID", "PMI_LOCAL_RANK")
_HYDRA = "hydra_pmi_proxy"


def number(variable: str) -> int | None:
    return _parsed(os.environ.get(variable, ""))


def _parsed(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def announced_count() -> int | None:
    """How many ranks the launcher says that it started."""
    counts = {name: number(name) for name in _COUNTS}
    if _is_in_slurm_terminal():
        # Slurm's PMI plugins describe its step too, but an mpiexec that is run there describes its own ranks.
        if counts["PMI_SIZE"] == counts["SLURM_STEP_NUM_TASKS"] and "MPI_LOCALNRANKS" not in os.environ:
            counts["PMI_SIZE"] = None
        counts["SLURM_STEP_NUM_TASKS"] = 1
    return next((count for count in counts.values() if count is not None), None)


def is_launched() -> bool:
    count = announced_count()
    return any(name in os.environ for name in _RANKS_WITHOUT_COUNT) if count is None else count > 1


def cpu_allowance() -> int | None:
    """The most threads that a batch system, or OpenMP's setting, allows this process."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # It may list nested levels.
    return min(filter(None, (_parsed(outermost), number("SLURM_CPUS_PER_TASK"))), default=None)


def _is_in_slurm_terminal() -> bool:
    """Whether this command was typed at the shell of `srun --pty bash`, whose other tasks do not run it.

    An srun that is typed there inherits SLURM_PTY_PORT, but its tasks are real ranks, and have no terminal.
    """
    task = number("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or number("SLURM_PROCID") or task == os.getpid():
        return False
    try:
        terminal = Path(f"/proc/{task}/stat").read_text(errors="replace").rpartition(") ")[2].split()[4]
    except OSError:
        return True
    return terminal != "0"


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
