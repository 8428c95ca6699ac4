"""Servers that die, hang, come back, or stand in for each other."""

import os
import shutil
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice, repeat

import numpy as np
import pytest
from pyarrow import flight

import adamas as ad
from adamas.data import Shards
from adamas.data.shards.flight.connection import Connection, OutageError
from adamas.data.shards.flight.retry import RetryingCall
from adamas.data.shards.flight.server import Server
from tests.support import processes
from tests.support.servers import SMALL, Served, assert_same, flight_client, serve_here, write
from tests.support.streams import cut, numbered

posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals")


@pytest.fixture(scope="module")
def second(folders):
    """A server that can be frozen."""
    with Served(folders / "events") as served:
        yield served
        assert served.stop(signal.SIGINT) == (0, "adamas: Serving. Ctrl-C stops it.\n")


@pytest.fixture
def nowhere():
    """An address whose port is ours, and takes no connection."""
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        yield f"grpc://127.0.0.1:{own.getsockname()[1]}/events"


@pytest.fixture
def answered(monkeypatch):
    """How many windows each port has given."""
    ports, read_rows = [], Connection.read_rows
    monkeypatch.setattr(
        Connection,
        "read_rows",
        lambda connection, *rest: (read_rows(connection, *rest), ports.append(connection.address.port)),
    )
    return ports


@pytest.mark.slow
def test_a_fit_rides_out_a_restart(folders):
    def fit(source, callbacks=()):
        model = ad.Sequential([ad.Input((4,)), ad.Dense(3, "softmax")], seed=0, device="cpu")
        model.fit(source, epochs=2, validation=0.2, callbacks=list(callbacks), verbose=False)
        return model.get_weights()

    class Restart(ad.Callback):
        def on_epoch_end(self, epoch, logs):
            if not restarted:
                first.shutdown()
                restarted.append(stack.enter_context(serve_here(folders / "events", port=port)))

    with ExitStack() as stack:
        first, restarted = stack.enter_context(serve_here(folders / "events")), []
        port = first.port
        np.testing.assert_equal(fit(first.address, [Restart()]), fit(folders / "events"))


def test_a_server_that_comes_back_with_other_data_is_refused(folders, tmp_path):
    with serve_here(folders / "events") as first:
        shards, port = Shards(first.address), first.port
    with (
        serve_here(write(tmp_path / "events", cut(*numbered(601))), port=port),
        pytest.raises(ad.AdamasError, match="'events' is other data than was opened"),
    ):
        next(shards.batches())


@pytest.mark.slow
def test_a_kill_within_an_epoch_loses_and_repeats_no_row(folders):
    with Served(folders / "events") as first:
        batches = Shards(first.address).batches(10)
        before = list(islice(batches, 13))
    with ThreadPoolExecutor(1) as pool:
        rest = pool.submit(list, batches)  # It meets the outage before the server is back.
        time.sleep(0.05)
        with serve_here(folders / "events", port=first.port):
            assert_same(before + rest.result(), Shards(folders / "events").batches(10))


def test_servers_share_the_load_and_stand_in_for_a_dead_one(server, folders, answered):
    local = Shards(folders / "events")
    with serve_here(folders / "events") as other:
        shards = Shards([server.address, other.address])
        assert_same(shards.batches(), local.batches())
        counts = Counter(answered)
        assert min(counts[server.port], counts[other.port]) > len(answered) / 3
        batches = shards.batches(epoch=1)
        first = next(batches)
    assert_same([first, *batches], local.batches(epoch=1))


def test_one_that_is_away_from_the_start_is_named(server, folders, nowhere):
    with pytest.warns(ad.DataWarning, match=f"{nowhere}.* stand in"):
        shards = Shards([nowhere, server.address])
    assert_same(shards.batches(), Shards(folders / "events").batches())


def test_servers_of_different_data_are_refused(server):
    with pytest.raises(ad.AdamasError, match="has other data than"):
        Shards([server.address, f"{server.location}/table"])


def test_no_server_is_an_error_that_says_how_to_wait(nowhere):
    with pytest.raises(ad.AdamasError, match=f"No server answered in 0.3 s. {nowhere}: .*patience="):
        Shards(nowhere, patience=0.3)


@posix
@pytest.mark.slow
def test_a_hung_server_is_given_up_or_stood_in_for(server, second, folders, monkeypatch):
    alone, both = Shards(second.address), Shards([second.address, server.address])
    alone._store._patience = 0.3
    monkeypatch.setattr("adamas.data.shards.flight.retry._FIRST_TIMEOUT_SECONDS", 0.3)
    with second.frozen():
        with pytest.raises(ad.AdamasError, match=r"No server answered in 0\.3 s"):
            next(alone.batches())
        assert_same(both.batches(), Shards(folders / "events").batches())


class Starting:
    """A stand-in for a connection. Its server is away until `percents` run out, or `is_back` is set."""

    address, avoid_until = "there", 0

    def __init__(self, percents):
        self.percents, self.is_back = iter(percents), threading.Event()

    def call(self, *_):
        if not self.is_back.is_set() and (percent := next(self.percents, -1)) != -1:
            raise OutageError("Away", False, percent)
        return "rows"


@pytest.mark.slow
def test_an_outage_while_the_client_is_busy_does_not_count():
    connection = Starting(repeat(None))
    call = RetryingCall([connection], connection.call, 0.1)
    time.sleep(0.4)
    connection.is_back.set()
    call._future.result(120)
    assert call.result() == "rows"


@pytest.mark.slow
def test_a_starting_server_is_waited_for_only_while_it_makes_progress():
    connection = Starting(range(7))
    call = RetryingCall([connection], connection.call, 120, 0.1)
    while call._percent < 0:
        time.sleep(0.01)
    assert call.result() == "rows"
    connection = Starting(repeat(40))
    with pytest.raises(ad.AdamasError, match="No server answered"):
        RetryingCall([connection], connection.call, 0.5).result()


def test_a_server_gives_nothing_before_it_has_checked_its_shards(folders):
    with Server([folders / "events"], "localhost", 0, None, None, 4, print) as starting:
        connection = Connection(starting.addresses[0], None, None)
        with pytest.raises(OutageError, match="still checking its shards, at 0%") as outage:
            connection.read_manifest(120)
        assert outage.value.percent == 0
        starting.check()
        assert len(Shards(f"grpc://localhost:{starting.port}")) == 601


@posix
@pytest.mark.slow
def test_ctrl_c_ends_a_wait_for_a_hung_server(second):
    client = processes.start(
        SMALL
        + f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
shards = ad.data.Shards({second.address!r}, patience=10**6)
model = ad.Sequential([ad.Input((4,)), ad.Dense(3, "softmax")], device="cpu")
signal.signal(signal.SIGUSR1, lambda *_: go.append(1))
go = []
print(flush=True)
import threading, time
while not go:
    time.sleep(0.01)
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
try:
    model.predict(shards)
except KeyboardInterrupt:
    print("interrupted")
"""
    )
    client.stdout.readline()
    with second.frozen():
        client.send_signal(signal.SIGUSR1)
        assert processes.finish(client) == "interrupted"


@posix
@pytest.mark.slow
def test_a_stalled_stream_holds_one_slot_and_cannot_keep_the_server_alive(tmp_path, monkeypatch):
    monkeypatch.setattr("adamas.data.shards.folder.SHARD_BYTES", 1 << 30)
    x = np.zeros((40_000, 256), np.float32)
    ad.data.prepare([(x, x[:, 0])], tmp_path / "large")
    with Served(tmp_path / "large", "--streams", 2, code="") as served:
        ticket = next(flight_client(served.location).list_flights()).endpoints[0].ticket

        def stream():
            for _ in range(1000):  # A call that has ended gives its slot back a moment later.
                try:
                    return flight_client(served.location).do_get(ticket)
                except flight.FlightUnavailableError:
                    time.sleep(0.05)
            raise AssertionError("no slot came free")

        stalled = [stream()]
        assert stream().read_all().num_rows == len(x)
        stalled.append(stream())
        with pytest.raises(flight.FlightUnavailableError, match="limit of 2 open streams"):
            flight_client(served.location).do_get(ticket)
        stalled.pop().cancel()
        assert stream().read_all().num_rows == len(x)
        assert served.stop(signal.SIGTERM) == (0, "adamas: Serving. Ctrl-C stops it.\n")


@pytest.mark.slow
def test_a_server_does_not_serve_altered_files(folders, tmp_path):
    file = shutil.copytree(folders / "events", tmp_path / "events") / "00002-0.bin"
    file.write_bytes(bytes(file.stat().st_size))
    process = Served(tmp_path / "events").process
    output, errors = process.communicate(timeout=240)
    assert (process.returncode, output) == (1, "")
    assert errors.startswith(f"adamas: The shards in {tmp_path / 'events'} were altered")


def test_a_forked_reader_is_told_to_spawn(server, monkeypatch):
    shards = Shards(server.address)
    monkeypatch.setattr("adamas.data.shards.flight.connection._first_pid", lambda: os.getpid() + 1)
    with pytest.raises(ad.AdamasError, match="spawn"):
        next(shards.batches())
