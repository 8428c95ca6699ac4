"""Starting a job's ranks on this machine with mpiexec, and ending them with the process that started them.

Launchers differ in what they do with a signal. So the starter writes each signal to a pipe that rank 0 reads.
The end of the pipe tells rank 0 that the starter is gone, however it went. Windows has no such named pipe,
and uses the job's standard input.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from adamas.devices.launcher import cpu_allowance
from adamas.errors import AdamasError
from adamas.extras import require

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL", "MV2_COMM_WORLD_", "SLURM_", "PALS_")
_SECONDS_TO_ANSWER = 60
_PIPE = "signals"


def find_launcher() -> str:
    """Return the path of mpiexec. One beside this Python comes first, as it matches that MPI library."""
    require("mpi4py", "Running on several ranks")
    for folder in (sysconfig.get_path("scripts"), str(Path(sys.executable).parent), None):
        if path := shutil.which("mpiexec", path=folder):
            return path
    raise AdamasError(
        "Running on several ranks needs mpiexec, which is neither beside this Python nor on the PATH. "
        "Load your cluster's MPI module, or else: pip install mpich"
    )


def local_flags(launcher: str, count: int) -> list[str]:
    """Return the flags that start `count` ranks which reach no other machine, and are bound to no cores."""
    version = _version_text(launcher)
    loopback = _loopback_interface()
    if "HYDRA" in version or "Intel(R) MPI" in version:
        flags = f"-launcher fork -hosts 127.0.0.1 -iface {loopback} -genv FI_TCP_IFACE {loopback}"
        flags += f" -genv FI_SOCKETS_IFACE {loopback} -genv UCX_TLS self,sm"
    elif any(name in version for name in ("Open MPI", "OpenRTE", "PRRTE")):
        flags = f"--host localhost:{count} --oversubscribe --bind-to none --mca pml ob1"
        flags += " --mca btl self,vader"
        if "OpenRTE" in version:  # Version 5 refuses to start if its own messages are kept to the loopback.
            flags += f" --mca oob_tcp_if_include {loopback}"
    elif "Microsoft MPI" in version:
        flags = ""
    else:
        raise AdamasError(
            f"{launcher} is not MPICH's, Open MPI's, Intel's or Microsoft's, so Adamas cannot tell it to "
            f"stay on this machine. Start the ranks yourself: mpiexec -n {count} adamas train ..."
        )
    return [*flags.split(), "-n", str(count)]


def _loopback_interface() -> str:
    return "lo0" if any(name == "lo0" for _, name in socket.if_nameindex()) else "lo"


def _version_text(launcher: str) -> str:
    try:
        result = subprocess.run(
            [launcher, "-help" if sys.platform == "win32" else "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_TO_ANSWER,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AdamasError(f"Cannot run {launcher}: {getattr(error, 'strerror', None) or error}.") from None
    return (result.stdout + result.stderr).decode(errors="replace")


def run_ranks(count: int, command: Sequence[str], folder: Path) -> int:
    """Run a command on `count` ranks, and return its exit status. A second signal ends the job at once.

    `folder` is a temporary folder for this job alone. Rank 0 must call `follow_starter` with it.
    """
    launcher = find_launcher()
    flags = local_flags(launcher, count)
    if sys.platform == "win32":
        stdin, pipe = os.pipe()
    else:
        os.mkfifo(folder / _PIPE)
        stdin, pipe = subprocess.DEVNULL, os.open(folder / _PIPE, os.O_RDWR)
    environment = {name: text for name, text in os.environ.items() if not name.startswith(_LAUNCHER_PREFIXES)}
    if allowance := cpu_allowance():  # It was given to this one process, so its ranks divide it.
        environment["OMP_NUM_THREADS"] = str(max(allowance // count, 1))
    job = subprocess.Popen(
        [launcher, *flags, *command],
        stdin=stdin,
        env=environment,
        start_new_session=True,  # Otherwise a terminal's Ctrl-C would reach the launcher as well.
    )
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        with suppress(OSError):
            if signals:
                job.terminate()
            else:
                os.write(pipe, bytes([number]))
        signals.append(number)

    handlers = {n: signal.signal(n, pass_on) for n in _SIGNALS if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        status = job.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        os.close(pipe)
    if signals and (status or len(signals) > 1):
        return 128 + signals[0]
    return status if status >= 0 else 128 - status


def follow_starter(folder: Path) -> None:
    """On rank 0, raise the signals that the starter passes on, and exit when the starter has gone.

    The launcher ends the other ranks when this one exits without finalizing MPI.
    """
    pipe = 0
    if sys.platform != "win32":
        pipe = os.open(folder / _PIPE, os.O_RDONLY | os.O_NONBLOCK)  # A dead starter must not block this.
        os.set_blocking(pipe, True)

    def listen() -> None:
        while received := os.read(pipe, 1):
            if sys.platform == "win32":
                signal.raise_signal(received[0])
            else:
                signal.pthread_kill(threading.main_thread().ident or 0, received[0])
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=listen, name="adamas-starter", daemon=True).start()
