"""Starting ranks on this machine, and ending them with the process that did.

Launchers differ in what they do with a signal. So the starter writes it to a pipe that rank 0 reads, whose
end also says that the starter is gone, however it went. Windows has no such named pipe, and uses the job's
input.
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

from adamas.distributed import launch
from adamas.errors import AdamasError
from adamas.extras import require

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OF_OTHER_LAUNCHERS = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL", "MV2_COMM_WORLD_", "SLURM_", "PALS_")
_SECONDS_TO_ANSWER = 60
_PIPE = "signals"


def find_launcher() -> str:
    """The one beside this Python belongs to the MPI library that was installed with it."""
    require("mpi4py", "Running on several ranks")
    folders = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent), None]
    if found := next(filter(None, (shutil.which("mpiexec", path=folder) for folder in folders)), None):
        return found
    raise AdamasError(
        "Running on several ranks needs mpiexec, which is neither beside this Python nor on the PATH. "
        "Load your cluster's MPI module, or else: pip install mpich"
    )


def local_flags(launcher: str, count: int) -> list[str]:
    """For that many ranks that reach no other machine, and are bound to no cores."""
    said = _description(launcher)
    loopback = _loopback()
    if "HYDRA" in said or "Intel(R) MPI" in said:
        flags = f"-launcher fork -hosts 127.0.0.1 -iface {loopback} -genv FI_TCP_IFACE {loopback}"
        flags += f" -genv FI_SOCKETS_IFACE {loopback} -genv UCX_TLS self,sm"
    elif any(name in said for name in ("Open MPI", "OpenRTE", "PRRTE")):
        flags = f"--host localhost:{count} --oversubscribe --bind-to none --mca pml ob1"
        # From version 5, it refuses to start if its own messages are kept to the loopback.
        flags += " --mca btl self,vader" + f" --mca oob_tcp_if_include {loopback}" * ("OpenRTE" in said)
    elif "Microsoft MPI" in said:
        flags = ""
    else:
        raise AdamasError(
            f"{launcher} is not MPICH's, Open MPI's, Intel's or Microsoft's, so Adamas cannot tell it to "
            f"stay on this machine. Start the ranks yourself: mpiexec -n {count} adamas train ..."
        )
    return [*flags.split(), "-n", str(count)]


def _loopback() -> str:
    return "lo0" if any(name == "lo0" for _, name in socket.if_nameindex()) else "lo"


def _description(launcher: str) -> str:
    try:
        ended = subprocess.run(
            [launcher, "-help" if sys.platform == "win32" else "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS_TO_ANSWER,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AdamasError(f"Cannot run {launcher}: {getattr(error, 'strerror', None) or error}.") from None
    return (ended.stdout + ended.stderr).decode(errors="replace")


def run_ranks(count: int, command: Sequence[str], folder: Path) -> int:
    """Gives the exit status. Rank 0 must `follow_starter`. A second signal ends the job at once.

    `folder` is a temporary one of the job's own.
    """
    launcher, signals = find_launcher(), list[int]()
    flags = local_flags(launcher, count)
    if sys.platform == "win32":
        source, line = os.pipe()
    else:
        os.mkfifo(folder / _PIPE)
        source, line = subprocess.DEVNULL, os.open(folder / _PIPE, os.O_RDWR)
    environment = {name: own for name, own in os.environ.items() if not name.startswith(_OF_OTHER_LAUNCHERS)}
    if allowance := launch.cpu_allowance():  # It was given to this one process, so its ranks divide it.
        environment["OMP_NUM_THREADS"] = str(max(allowance // count, 1))
    job = subprocess.Popen(
        [launcher, *flags, *command],
        stdin=source,
        env=environment,
        start_new_session=True,  # Or a terminal's Ctrl-C would reach the launcher as well.
    )

    def pass_on(number: int, _: object) -> None:
        with suppress(OSError):
            job.terminate() if signals else os.write(line, bytes([number]))
        signals.append(number)

    earlier = {n: signal.signal(n, pass_on) for n in _SIGNALS if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        status = job.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        os.close(line)
    if signals and (status or signals[1:]):
        return 128 + signals[0]
    return status if status >= 0 else 128 - status


def follow_starter(folder: Path) -> None:
    """For rank 0. The launcher ends the other ranks once this one has gone without a word."""
    line = 0
    if sys.platform != "win32":
        line = os.open(folder / _PIPE, os.O_RDONLY | os.O_NONBLOCK)  # Or it would wait for a dead starter.
        os.set_blocking(line, True)

    def listen() -> None:
        while told := os.read(line, 1):
            if sys.platform == "win32":
                signal.raise_signal(told[0])
            else:
                signal.pthread_kill(threading.main_thread().ident or 0, told[0])
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=listen, name="adamas-starter", daemon=True).start()
