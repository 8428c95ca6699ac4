"""Joining the job that this process is part of."""

import sys
from functools import cache

from adamas.distributed import launch
from adamas.errors import reporting_exhaustion
from adamas.process_group import SINGLE_PROCESS, ProcessGroup


@cache
@reporting_exhaustion
def world() -> ProcessGroup:
    """With no launcher, this process is all of it, and MPI need not be installed."""
    if not launch.is_launched() and "mpi4py.MPI" not in sys.modules:
        return SINGLE_PROCESS
    from adamas.distributed.mpi import join

    return join()


def rank() -> int:
    """This process's number among those that mpiexec or srun started, or else 0."""
    return world().rank
