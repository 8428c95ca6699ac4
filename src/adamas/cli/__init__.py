"""The `adamas` command. Progress and messages go to standard error, and results to standard output.

Each subcommand has a module that parses its flags and prints. `options` and `reading` have shared flags,
`outputs` checks the files to write, `terminal` prints messages, and `job` runs a command on several ranks.
Heavy libraries are imported inside the commands, so that `--help` starts quickly.
"""

import os
import sys
from typing import Annotated

import typer

from adamas._version import __version__
from adamas.cli.bench import bench
from adamas.cli.devices import devices
from adamas.cli.export import export
from adamas.cli.inspect import inspect
from adamas.cli.predict import predict
from adamas.cli.prepare import prepare
from adamas.cli.serve import serve
from adamas.cli.terminal import plain_streams, tell
from adamas.cli.train import train
from adamas.devices import launcher
from adamas.devices.cpu import system
from adamas.devices.interrupts import exit_on_second_signal
from adamas.errors import AdamasError, ExhaustedError, reporting_exhaustion

_MIN_ADDRESS_SPACE = 640 << 20  # What NumPy, LLVM and Polars take together, for a small table.
_HEAVY_COMMANDS = ("train", "predict", "prepare")

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(train)
app.command()(predict)
app.command()(inspect)
app.command()(prepare)
app.command()(serve)
app.command()(export)
app.command()(devices)
app.command()(bench)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"adamas {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train neural networks on machine code made for their exact shapes."""
    _check_memory_limit(context.invoked_subcommand)


def _limit_libraries() -> None:
    """Keep NumPy and Polars within a batch system's limits. They start their threads when imported."""
    if (allowance := launcher.cpu_allowance()) and not os.environ.get("ADAMAS_THREADS"):
        os.environ.setdefault("POLARS_MAX_THREADS", str(allowance))
    if system.address_space_limit() is not None:
        system.conserve_address_space()
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Each of its threads reserves tens of megabytes.


def _check_memory_limit(command: str | None) -> None:
    """Refuse a memory limit that is too low to start in. OpenBLAS and Polars would abort the process."""
    limit = system.address_space_limit()
    if command in _HEAVY_COMMANDS and limit is not None and limit < _MIN_ADDRESS_SPACE:
        raise ExhaustedError(
            f"`ulimit -v` allows this process {limit >> 20} MiB of memory, but {command} needs at least "
            f"{_MIN_ADDRESS_SPACE >> 20} MiB. Raise the limit."
        )


def main() -> None:
    _limit_libraries()
    try:
        with exit_on_second_signal(), plain_streams():
            reporting_exhaustion(app)(prog_name="adamas")
    except AdamasError as error:
        tell(str(error))
        sys.exit(1)
