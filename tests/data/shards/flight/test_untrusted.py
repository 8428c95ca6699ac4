"""A client whose server sends what it should not."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

import adamas as ad
from adamas.data import Shards
from adamas.data.shards.flight import records
from adamas.data.shards.manifest import checksum
from tests.support.servers import flight_client, serve_here


@pytest.fixture
def faulty(folders):
    """A server for one test to spoil."""
    logged = []
    with serve_here(folders / "events", log=logged.append) as server:
        server.dataset, server.logged = server.datasets["events"], logged
        yield server


def spoil(monkeypatch, change):
    honest = records.to_records
    monkeypatch.setattr(
        records, "to_records", lambda *given: [own for each in honest(*given) for own in change(each)]
    )


def with_y(record, values):
    return [record.set_column(1, "y", pa.array(values, record.schema[1].type))]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: [record[1:]], r"It sent \d+ rows where \d+ were asked for"),
        (lambda record: [record, record], r"It sent \d+ rows where \d+ were asked for"),
        (lambda _: [], "It sent 0 rows"),
        (lambda record: with_y(record, [None] * len(record)), "missing values"),
    ],
)
def test_wrong_counts_and_missing_values_are_refused(faulty, monkeypatch, change, message):
    shards = Shards(faulty.address)
    spoil(monkeypatch, change)
    with pytest.raises(ad.AdamasError, match=f"Cannot read from {faulty.address}. .*{message}"):
        next(shards.batches())


@pytest.mark.parametrize("x", [pa.list_(pa.int32(), 4), pa.list_(pa.float32(), 2)])
def test_other_types_and_shapes_are_refused(faulty, x):
    faulty.dataset.schema = faulty.dataset.schema.set(0, pa.field("x", x))
    faulty.do_get = lambda *_: flight.RecordBatchStream(
        pa.Table.from_pylist([{"x": [0] * x.list_size, "y": 0, "weights": 1}], faulty.dataset.schema)
    )
    with pytest.raises(ad.AdamasError, match="other columns, shapes or types"):
        Shards(faulty.address)


def test_other_values_are_found_by_a_pass_and_bad_ones_in_any_epoch(faulty, monkeypatch):
    def not_finite(record):
        x = pa.FixedSizeListArray.from_arrays(np.full(4 * len(record), np.nan, np.float32), 4)
        return [record.set_column(0, "x", x)]

    class Spoil(ad.Callback):
        def on_epoch_end(self, epoch, logs):
            if not epoch:
                spoil(monkeypatch, not_finite)

    model = ad.Sequential([ad.Input((4,)), ad.Dense(3, "softmax")], seed=0, device="cpu")
    with monkeypatch.context() as patch:
        spoil(patch, lambda record: with_y(record, [0] * len(record)))
        with pytest.raises(ad.AdamasError, match="were altered"):
            model.fit(faulty.address, verbose=False)
    with pytest.raises(ad.AdamasError, match=r"Row \d+ of x"):
        model.fit(faulty.address, epochs=3, callbacks=[Spoil()], verbose=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": [10**30]}, "A server's limits are"),
        ({"rows": [-1]}, "a shard has no rows"),
        ({"arrays": [{"dtype": "float64", "shape": [2**30]}] * 3}, "A server's limits are"),
        ({"arrays": [{"dtype": "object", "shape": []}] * 3}, "no array of 'object'"),
        ({"labels": [[], {}]}, "labels must be"),
        ({"pipeline": "x"}, "pipeline must be an object"),
        ({"sha256": ""}, "must be a digest"),
        ({"labels": ["a", "b", "c"]}, "other data than was opened"),
    ],
)
def test_a_false_description_is_refused(faulty, change, message):
    manifest = json.loads(faulty.dataset.manifest) | change
    del manifest["checksum"]
    faulty.dataset.manifest = json.dumps(manifest | {"checksum": checksum(manifest)}).encode()
    with pytest.raises(ad.AdamasError, match=message):
        Shards(faulty.address)


def test_a_flight_server_of_another_kind_is_refused():
    with flight.FlightServerBase("grpc://127.0.0.1:0") as other, pytest.raises(ad.AdamasError) as error:
        Shards(f"grpc://127.0.0.1:{other.port}")
    assert "does not answer as `adamas serve` does" in str(error.value)
    assert "Traceback" not in str(error.value)


def test_a_servers_words_cannot_show_the_token_or_steer_a_terminal(faulty):
    def refuse(*_):
        raise ad.AdamasError("\x1b[2J my-own-token")

    faulty.dataset.read = refuse
    with pytest.raises(ad.AdamasError, match=r"refused the request\. \?\[2J <token>\.$"):
        Shards(faulty.address, token="my-own-token")


def test_a_servers_own_failure_goes_to_its_log_and_not_to_the_client(faulty):
    faulty.dataset.read = lambda *_: 1 / 0
    ticket = next(iter(faulty.list_flights(None, None))).endpoints[0].ticket
    with pytest.raises(flight.FlightInternalError, match="its log says why") as error:
        flight_client(faulty.addresses[0].location).do_get(ticket)
    assert "Zero" not in str(error.value)
    assert faulty.logged == ["A request failed: ZeroDivisionError: division by zero"]
