"""`adamas serve`."""

import ctypes
import os
import platform
import signal
import sys
import time
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from adamas.cli.options import flag
from adamas.cli.terminal import tell
from adamas.errors import AdamasError
from adamas.extras import require

_M_ARENA_MAX = -8


def serve(
    folders: Annotated[list[Path], typer.Argument(help="Folders of shards.", metavar="SHARDS")],
    host: Annotated[
        str, flag("The address to listen on. Any but loopback needs a token and TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, flag("The port to listen on. 0 picks a free one.", min=0, max=65535)] = 8815,
    token_file: Annotated[
        Path | None, flag("A file with the token that clients must give. Default: ADAMAS_TOKEN.")
    ] = None,
    tls_cert: Annotated[Path | None, flag("A certificate in PEM, to serve with TLS.")] = None,
    tls_key: Annotated[Path | None, flag("The certificate's key.")] = None,
    cleartext: Annotated[
        bool, flag("Serve other machines without TLS, on a network that you trust.", "--cleartext")
    ] = False,
    streams: Annotated[int, flag("The limit on concurrent requests.", min=1, max=4096)] = 64,
) -> None:
    """Stream shards to trainers over Arrow Flight. Prints each data set's address once it is ready."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Otherwise any stranger could fill the log.
    _use_one_heap()
    require("pyarrow", "Serving shards")
    from adamas.data.shards.flight import credentials
    from adamas.data.shards.flight.addresses import is_loopback
    from adamas.data.shards.flight.server import Server

    if (tls_cert is None) != (tls_key is None):
        raise AdamasError("TLS needs both --tls-cert and --tls-key.")
    identity = credentials.read_identity(tls_cert, tls_key) if tls_cert and tls_key else None
    token = credentials.resolve_token(None) if token_file is None else credentials.read_token(token_file)
    if token is not None and identity is None and not cleartext and not is_loopback(host.strip("[]")):
        raise AdamasError(
            "The token and the rows would cross the network unencrypted. Give --tls-cert and --tls-key, or "
            "--cleartext if you trust the network."
        )
    server = Server(folders, host.strip("[]"), port, token, identity, streams, tell)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: _exit_now(0))
    try:
        server.check()
    except AdamasError as error:
        tell(str(error))
        sys.stderr.flush()
        _exit_now(1)
    print(*server.addresses, sep="\n", flush=True)
    tell("Serving. Ctrl-C stops it.")
    while True:
        time.sleep(0.1)  # A signal that one of gRPC's threads takes would not end a longer sleep.


def _use_one_heap() -> None:
    """Stop glibc from giving each of gRPC's threads a heap, each of which would keep a window of rows."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _exit_now(status: int) -> NoReturn:
    """Skip gRPC's shutdown, which waits even for a stalled client. There is no state to lose."""
    os._exit(status)
