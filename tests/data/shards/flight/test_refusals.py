"""Bad requests, tokens, certificates, addresses and flags."""

import json
import shutil
import socket
import subprocess
import sys
import traceback

import pyarrow as pa
import pytest
from pyarrow import flight

import adamas as ad
from adamas.cli import main
from adamas.data import Shards
from adamas.data.shards.flight import server as server_module
from adamas.data.shards.flight.credentials import read_token
from adamas.data.shards.flight.tickets import window_checksum
from tests.conftest import missing
from tests.support import processes
from tests.support.servers import ROWS, SMALL, Served, assert_same, flight_client, serve_here

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if shutil.which("openssl") is None:
        missing("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    for name in ("own", "other"):
        flags = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        flags += f" -keyout {name}.key -out {name}.pem"
        command = ["openssl", "req", "-x509", *flags.split(), "-addext", "subjectAltName=DNS:localhost"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "token").write_text(TOKEN + "\n")
    return folder


@pytest.fixture(scope="module")
def guarded(folders, certificate):
    flags = ["--tls-cert", certificate / "own.pem", "--tls-key", certificate / "own.key"]
    with Served(
        folders / "events", "--host", "localhost", "--token-file", certificate / "token", *flags
    ) as own:
        yield own
        assert own.stop()[1] == "adamas: Serving. Ctrl-C stops it.\n"


@pytest.fixture
def refusal(monkeypatch, capsys):
    """What `adamas serve` says as it fails. Nothing is resolved or bound."""

    def unreachable(host, _):
        raise OSError(f"got as far as binding {host}")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["adamas", "serve", *map(str, arguments)])
        with pytest.raises(SystemExit, match="1"):
            main()
        return capsys.readouterr().err

    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.setattr(server_module, "_resolve_and_try_binding", unreachable)
    return run


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (b"", "must be a flat JSON object"),
        (b"\xff\x00", "must be a flat JSON object"),
        (b"[" * 100_000, "must be a flat JSON object"),
        (b" " * (5 << 20), "5,242,880 bytes, past the limit of 2 MiB"),
        ({"version": 2}, "of version 2, not 1"),
        ({"path": "x"}, "no field 'path'"),
        ({"name": "../table"}, "no data set named '../table', only 'events', 'table', 'odd one'"),
        ({"name": ""}, "no data set named ''"),
        ({"name": None}, "name must be text"),
        ({"digest": "0"}, "other data"),
        ({"seed": -1}, "seed must be from 0"),
        ({"epoch": 1.5}, "epoch must be a whole number"),
        ({"start": 2**64}, "start must be from 0"),
        ({"rank": 1}, "rank < ranks <= batch"),
        ({"ranks": 2}, "rank < ranks <= batch"),
        ({"chosen": ""}, "only with a window"),
        ({"window": 10**9}, "window must be below"),
        ({"window": 0, "check": 0}, "other rows in this window"),
        ({"window": 0, "chosen": "AA=="}, "chosen must have"),
        ({"window": 0, "chosen": "é"}, "must be in base64"),
    ],
    ids=lambda own: str(own)[:30],
)
def test_a_bad_request_is_refused_and_the_server_goes_on(server, folders, change, message):
    client = flight_client(server.location)
    good = next(client.list_flights()).endpoints[0].ticket
    if isinstance(change, dict):
        check = window_checksum(Shards(folders / "events")._store.order.shuffled_window(0, 0, 0)[0])
        change = json.dumps(json.loads(good.ticket) | {"check": check} | change)
    with pytest.raises(flight.FlightServerError, match=message) as error:
        client.do_get(flight.Ticket(change)).read_all()
    assert "Traceback" not in str(error.value)
    assert client.do_get(good).read_all().num_rows == ROWS


def test_other_calls_and_descriptors_are_refused(server):
    client, name = flight_client(server.location), flight.FlightDescriptor.for_path("events")
    for call in (
        lambda: list(client.do_action("shutdown")),
        lambda: client.do_put(name, pa.schema([]))[0].close(),
        lambda: client.get_schema(name),
    ):
        with pytest.raises((flight.FlightUnauthorizedError, OSError), match="answers only"):
            call()
    with pytest.raises(flight.FlightServerError, match="a path of one part"):
        client.get_flight_info(flight.FlightDescriptor.for_command(b"events"))
    with pytest.raises(
        ad.AdamasError, match=r"refused the request. It serves no data set named 'x', .* one'\.$"
    ):
        Shards(f"{server.location}/x")


@pytest.mark.slow
def test_a_token_and_tls_let_in_whoever_has_both(guarded, folders, certificate, monkeypatch):
    shards = Shards(guarded.address, token=TOKEN, ca=certificate / "own.pem")
    assert repr(shards) == f"Shards('grpc+tls://localhost:{guarded.port}/events')"
    assert_same(shards.batches(), Shards(folders / "events").batches())
    monkeypatch.setenv("ADAMAS_TOKEN", TOKEN)
    assert len(Shards(guarded.address, ca=certificate / "own.pem")) == ROWS


@pytest.mark.parametrize(
    ("token", "message"),
    [
        (None, "It needs a token"),
        (TOKEN[:-1], "The token is wrong"),
        (TOKEN + "x", "The token is wrong"),
        (TOKEN + "\nx", "token must be text"),
        (TOKEN.encode(), "token must be text"),
        (TOKEN * 100, "token must be text of 1 to 1,024"),
    ],
    ids=range(6),
)
@pytest.mark.slow
def test_a_wrong_token_is_refused_and_never_shown(guarded, certificate, token, message):
    with pytest.raises(ad.AdamasError, match=message) as error:
        Shards(guarded.address, token=token, ca=certificate / "own.pem")
    assert "horse" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_tokens_file_may_come_from_any_shell(encoding, tmp_path):
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode(encoding))
    assert read_token(tmp_path / "token") == TOKEN


def test_every_call_needs_the_token(folders):
    with serve_here(folders / "events", token=TOKEN) as server:
        client = flight_client(server.location)
        options = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {TOKEN}".encode())])
        ticket = next(client.list_flights(options=options)).endpoints[0].ticket
        for call in (lambda: list(client.list_flights()), lambda: client.do_get(ticket)):
            with pytest.raises(flight.FlightUnauthenticatedError):
                call()


@pytest.mark.slow
def test_the_environment_names_a_certificate_but_cannot_divert_a_client_to_a_proxy(guarded, certificate):
    script = f"{SMALL}print(len(ad.data.Shards({guarded.address!r}, patience=60)))"
    variables = {"ADAMAS_TOKEN": TOKEN, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(certificate / "own.pem")}
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables |= dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), address)
        assert processes.output_of(script, **variables, no_proxy="", no_grpc_proxy="") == str(ROWS)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.slow
def test_a_certificate_of_another_signer_or_host_is_refused(guarded, certificate):
    for address, ca in (guarded.address, "other"), (guarded.address.replace("localhost", "127.0.0.1"), "own"):
        with pytest.raises(ad.AdamasError, match="is not trusted, or is for another host"):
            Shards(address, token=TOKEN, ca=certificate / f"{ca}.pem", patience=120)
    with pytest.raises(ad.AdamasError, match="must be a file of certificates"):
        Shards(guarded.address, ca=certificate / "token")
    with pytest.raises(ad.AdamasError, match="ca is for TLS"):
        Shards(guarded.address.replace("+tls", ""), ca=certificate / "own.pem")


@pytest.mark.parametrize(
    "address",
    [
        "grpc://localhost/events",
        "grpc://localhost:0",
        "grpc://localhost:70000",
        "grpc+unix:///x",
        "grpc://localhost:1/a/b",
        f"grpc://me:{TOKEN}@localhost:1",
        f"grpc://localhost:1/a?token={TOKEN}",
        ["grpc://localhost:1", "events"],
    ],
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ad.AdamasError, match="Expected an address such as") as error:
        Shards(address)
    assert TOKEN not in str(error.value)


def test_an_address_is_inspected_as_its_folder_is(server, folders, monkeypatch, capsys):
    def inspected(source):
        monkeypatch.setattr(sys, "argv", ["adamas", "inspect", str(source)])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out

    assert inspected(f"{server.location}/table") == inspected(folders / "table")


def test_a_servers_options_are_checked(server, folders):
    with pytest.raises(ad.AdamasError, match="are for a server's address"):
        Shards(folders / "events", token=TOKEN)
    with pytest.raises(ad.AdamasError, match="patience must be a finite number"):
        Shards(server.address, patience=0)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.invalid", "0"])
def test_any_address_but_loopback_needs_a_token(refusal, folders, monkeypatch, host):
    assert "so it needs a token" in refusal(folders / "events", "--host", host)
    monkeypatch.setenv("ADAMAS_TOKEN", TOKEN)
    assert "got as far as binding" in refusal(folders / "events", "--host", host, "--cleartext")


def test_the_default_is_loopback(refusal, folders):
    assert "got as far as binding 127.0.0.1." in refusal(folders / "events")


@pytest.mark.slow
def test_bad_flags_are_explained(refusal, folders, certificate, tmp_path):
    events, own = folders / "events", certificate / "own.pem"
    (tmp_path / "empty").touch()
    assert "Two folders are named 'events'" in refusal(events, events)
    assert "has no shards.json" in refusal(tmp_path)
    assert "The token in the file must be" in refusal(events, "--token-file", tmp_path / "empty")
    assert refusal(events, "--token-file", TOKEN).startswith("adamas: Cannot read the token's file: No such")
    assert "needs both" in refusal(events, "--tls-cert", own)
    assert "its own key" in refusal(events, "--tls-cert", own, "--tls-key", certificate / "other.key")


def test_a_port_in_use_is_an_error(server, folders):
    with pytest.raises(ad.AdamasError, match=f"Cannot listen on port {server.port} of '127.0.0.1'"):
        server_module.Server([folders / "events"], "127.0.0.1", server.port, None, None, 4, print)
