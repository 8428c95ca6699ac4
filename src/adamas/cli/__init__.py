"""The `adamas` command. Progress and messages go to standard error, and results to standard output."""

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
from adamas.errors import AdamasError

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
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train neural networks on machine code made for their exact shapes."""


def main() -> None:
    try:
        with plain_streams():
            app(prog_name="adamas")
    except AdamasError as error:
        tell(str(error))
        sys.exit(1)
