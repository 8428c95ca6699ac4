"""Joining the job that this process is part of."""

import sys
from functools import cache

from adamas.errors import reporting_exhaustion
from adamas.ranks import launch
from adamas.ranks.group import ALONE, Ranks


@cache
@reporting_exhaustion
def world() -> Ranks:
    """With no launcher, this process is all of it, and MPI need not be installed."""
    if not launch.is_launched() and "mpi4py.MPI" not in sys.modules:
        return ALONE
    from adamas.ranks.mpi import join

    return join()


def rank() -> int:
    """This process's number among those that mpiexec or srun started, or else 0."""
    return world().rank
