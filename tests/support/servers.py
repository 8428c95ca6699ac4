"""Real data servers on this machine's loopback, with the small windows of `streams.small_parts`."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from adamas import data
from tests.support.streams import cut, numbered

SMALL = """
from adamas.data.shards import order
order._BLOCK_BYTES, order._WINDOW_BYTES, order._FEWEST_STRATA = 64, 1000, 4
"""
MAIN = "\nfrom adamas.cli import main\nmain()"
ROWS = 601


class Served:
    """`adamas serve` in a process of its own."""

    def __init__(self, *arguments, port=0, code=SMALL, **variables):
        self.process = subprocess.Popen(
            [sys.executable, "-c", code + MAIN, "serve", *map(str, arguments), "--port", str(port)],
            env=os.environ | {"ADAMAS_TOKEN": ""} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.communicate()[1]
        self.location = self.address.rpartition("/")[0]
        self.port = int(self.location.rpartition(":")[2])
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.stop()

    def stop(self, how=None):
        """Return its exit status and its standard error."""
        self.process.send_signal(how) if how else self.process.kill()
        try:
            errors = self.process.communicate(timeout=120)[1]
        finally:
            self.process.kill()
        return self.process.returncode, errors

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


def serve_here(*folders, port=0, token=None, log=print):
    """Start a server in this process, far sooner than `Served` does. Leaving its `with` block stops it."""
    from adamas.data.shards.flight.server import Server

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_BLOCK_BYTES": 64, "_WINDOW_BYTES": 1000, "_FEWEST_STRATA": 4}.items():
            patch.setattr(f"adamas.data.shards.order.{name}", value)
        server = Server(folders, "127.0.0.1", port, token, None, 64, log)
    server.check()
    server.address, server.location = str(server.addresses[0]), server.addresses[0].location
    return server


def write(folder, batches=None, pipeline=None):
    """Prepare batches, or a table, as many small shards."""
    if batches is None:
        x, y = numbered(ROWS)
        batches = cut(x / ROWS, y, 1 + np.arange(ROWS) % 7 / 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adamas.data.shards.folder.SHARD_BYTES", 3000)
        data.prepare(batches, folder, pipeline)
    return folder


def flight_client(location):
    from pyarrow import flight

    return flight.connect(location, generic_options=[("grpc.enable_http_proxy", 0)])


def assert_same(ours, theirs):
    """Compare two iterables of batches, in their values and types."""
    ours, theirs = list(ours), list(theirs)
    np.testing.assert_equal(ours, theirs)
    assert [getattr(own, "dtype", None) for batch in ours for own in batch] == [
        getattr(own, "dtype", None) for batch in theirs for own in batch
    ]
