"""Real MPI jobs on this machine's loopback."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.conftest import missing


def mpiexec(count):
    """Return the start of a command line that runs `count` ranks."""
    if (found := shutil.which("mpiexec.hydra", path=sysconfig.get_path("scripts"))) is None:
        missing("mpi4py and the mpich package are not installed")
    return [found, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", str(count)]


def environment(**variables):
    """Return an environment in which ranks have one thread, and can import the tests from any folder."""
    folders = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"ADAMAS_THREADS": "1", "PYTHONPATH": os.pathsep.join(folders)} | variables


def job(count, *arguments, cwd=None, timeout=240, **variables):
    """Run Python on that many single-thread ranks. A job that hangs fails the test."""
    return subprocess.run(
        [*mpiexec(count), sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
