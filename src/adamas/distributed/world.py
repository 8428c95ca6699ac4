"""The process group of the job that this process belongs to."""

import sys
from functools import cache

from adamas.devices import launcher
from adamas.errors import reporting_exhaustion
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


@cache
@reporting_exhaustion
def world() -> ProcessGroup:
    """Join the job on first use, and return its group. A process with no launcher needs no MPI."""
    if not launcher.is_launched() and "mpi4py.MPI" not in sys.modules:
        return SINGLE_PROCESS
    from adamas.distributed.mpi import join

    return join()


def rank() -> int:
    """Return this process's number among those that mpiexec or srun started.

    Returns:
        A number from 0 up. It is 0 in a process that no launcher started.

    Example:
        >>> if ad.rank() == 0:
        ...     print("Only one process of a job prints this.")
        Only one process of a job prints this.
    """
    return world().rank
