"""A token neither leaves the machine nor is stored in the clear, unless that is asked for."""

import copy
import pickle
import sys

import pytest

import adamas as ad
from adamas.cli.serve import serve
from adamas.data import Shards

TOKEN = "a-secret-token"


class ConnectedError(Exception):
    pass


@pytest.fixture
def no_network(monkeypatch):
    """The client and the server are replaced, so no name is looked up and nothing is sent or bound."""

    def connect(*_, **__):
        raise ConnectedError

    monkeypatch.setattr("pyarrow.flight.FlightClient", connect)
    monkeypatch.setattr("adamas.data.shards.flight.server.Server", connect)
    monkeypatch.setattr(sys.modules[serve.__module__], "_use_one_heap", lambda: None)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.delenv("ADAMAS_CLEARTEXT_HOSTS", raising=False)


@pytest.mark.usefixtures("no_network")
@pytest.mark.parametrize("host", ["node.invalid", "192.0.2.1", "[2001:db8::1]", "localhost.invalid"])
@pytest.mark.parametrize("is_given", [False, True])
def test_a_token_goes_unencrypted_only_to_a_named_host(monkeypatch, host, is_given):
    options = {"token": TOKEN} if is_given else {}
    monkeypatch.setenv("ADAMAS_TOKEN", "" if is_given else TOKEN)
    monkeypatch.setenv("ADAMAS_CLEARTEXT_HOSTS", "other.invalid")
    for source in (f"grpc://{host}:1/a", f"grpc+tcp://{host}:1", ["grpc://localhost:1", f"grpc://{host}:1"]):
        with pytest.raises(ad.AdamasError, match=r"unencrypted.*grpc\+tls://") as caught:
            Shards(source, **options)
        assert TOKEN not in str(caught.value)
    with pytest.raises(ConnectedError):
        Shards(f"grpc+tls://{host}:1/a", **options)
    advised = str(caught.value).rpartition("ADAMAS_CLEARTEXT_HOSTS=")[2].removesuffix(".")
    monkeypatch.setenv("ADAMAS_CLEARTEXT_HOSTS", f"other.invalid, {advised}")
    with pytest.raises(ConnectedError):
        Shards(f"grpc://{host}:1/a", **options)


@pytest.mark.usefixtures("no_network")
def test_serving_other_machines_needs_tls_or_a_flag(monkeypatch, tmp_path):
    monkeypatch.setenv("ADAMAS_TOKEN", TOKEN)
    with pytest.raises(ad.AdamasError, match=r"--tls-cert.*--cleartext"):
        serve([tmp_path], host="192.0.2.1")
    for options in ({"host": "192.0.2.1", "cleartext": True}, {"host": "localhost"}):
        with pytest.raises(ConnectedError):
            serve([tmp_path], **options)


def test_a_pickle_holds_no_token(server):
    shards = Shards(server.address, token=TOKEN)
    assert TOKEN.encode() not in (stored := pickle.dumps(shards))
    assert len(pickle.loads(stored)) == len(shards)
    assert copy.deepcopy(shards) is shards
