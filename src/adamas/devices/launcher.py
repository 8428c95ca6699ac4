"""What a launcher such as mpiexec or srun tells a process through its environment. It needs no MPI."""

import os
from pathlib import Path

_RANK_COUNT_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# Some launchers give each process its rank, but do not say how many there are.
_RANK_ONLY_VARIABLES = ("PMIX_RANK", "PALS_RANKID", "PALS_LOCAL_RANKID", "PMI_LOCAL_RANK")
_MPICH_PROXY = "hydra_pmi_proxy"


def integer_variable(name: str) -> int | None:
    """Return an environment variable as an integer, or None if it is unset or is not one."""
    return _parse_integer(os.environ.get(name, ""))


def _parse_integer(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def announced_count() -> int | None:
    """Return how many ranks the launcher says that it started, or None if it does not say."""
    counts = {name: integer_variable(name) for name in _RANK_COUNT_VARIABLES}
    if _is_in_slurm_terminal():
        # Slurm's PMI plugins describe its step too, but an mpiexec that is run there describes its own ranks.
        if counts["PMI_SIZE"] == counts["SLURM_STEP_NUM_TASKS"] and "MPI_LOCALNRANKS" not in os.environ:
            counts["PMI_SIZE"] = None
        counts["SLURM_STEP_NUM_TASKS"] = 1
    return next((count for count in counts.values() if count is not None), None)


def is_launched() -> bool:
    """Return whether a launcher started this process as one of several ranks."""
    count = announced_count()
    if count is None:
        return any(name in os.environ for name in _RANK_ONLY_VARIABLES)
    return count > 1


def cpu_allowance() -> int | None:
    """Return the most threads that Slurm or OMP_NUM_THREADS allows this process, if either sets a limit."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # It may list nested levels.
    limits = _parse_integer(outermost), integer_variable("SLURM_CPUS_PER_TASK")
    return min(filter(None, limits), default=None)


def _is_in_slurm_terminal() -> bool:
    """Return whether this command was typed at the shell of `srun --pty bash`, so that only one task runs it.

    An srun that is typed there inherits SLURM_PTY_PORT, but its tasks are real ranks, and have no terminal.
    """
    task_pid = integer_variable("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or integer_variable("SLURM_PROCID") or task_pid == os.getpid():
        return False
    try:
        status = Path(f"/proc/{task_pid}/stat").read_text(errors="replace")
    except OSError:
        return True
    terminal = status.rpartition(") ")[2].split()[4]
    return terminal != "0"


def processes() -> dict[int, tuple[int, str]]:
    """Map the id of every live process to its parent's id and its name. Outside Linux the result is empty."""
    table = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            pid_and_name, _, fields = file.read_text(errors="replace").rpartition(") ")
        except OSError:
            continue
        if fields and not fields.startswith("Z"):
            pid, _, name = pid_and_name.partition(" (")
            table[int(pid)] = int(fields.split()[1]), name
    return table


def has_lost_a_neighbour() -> bool:
    """Return whether another rank on this machine has exited.

    MPICH's launcher does not notice a rank that exits before it starts MPI, and the others would hang.
    """
    table, proxy = processes(), os.getpid()
    while proxy in table and table[proxy][1] != _MPICH_PROXY:
        proxy = table[proxy][0]
    live_ranks = sum(parent == proxy for parent, _ in table.values())
    return proxy in table and live_ranks < (integer_variable("MPI_LOCALNRANKS") or 0)
