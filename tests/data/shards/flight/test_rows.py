"""A server gives what its folder gives."""

import json
import pickle

import numpy as np
import pytest
from pyarrow import flight

import adamas as ad
from adamas.data import Shards
from adamas.data.batch_share import BatchShare
from tests.support.servers import ROWS, assert_same, flight_client


def network(inputs=4, classes=3):
    return ad.Sequential([ad.Input((inputs,)), ad.Dense(classes, "softmax")], seed=0, device="cpu")


@pytest.mark.parametrize("name", ["events", "table", "odd one"])
@pytest.mark.parametrize("shuffle", [True, False])
def test_batches_are_those_of_the_folder(server, folders, name, shuffle):
    served, local = Shards(f"{server.location}/{name}"), Shards(folders / name)
    for own in ("shape", "labels", "pipeline"):
        assert getattr(served, own) == getattr(local, own)
    options = {"shuffle": shuffle, "seed": 2**70, "epoch": 3}
    assert_same(served.batches(17, **options), local.batches(17, **options))


@pytest.mark.parametrize(
    ("keep", "start", "share"),
    [
        (None, 133, None),
        (None, 0, BatchShare(7, 2, 3)),
        (None, ROWS, None),
        (lambda rows: rows % 5 > 1, 133, None),
        (lambda rows: rows % 5 > 1, 70, BatchShare(200, 0, 2)),
        (lambda rows: rows > 590, 0, None),
        (lambda rows: rows > 590, 0, BatchShare(7, 2, 3)),
        (lambda rows: rows > 590, 70, BatchShare(200, 0, 2)),
    ],
)
def test_any_filter_start_and_share_gives_the_same_batches(server, folders, keep, start, share):
    def parts(store):
        both = [*store.in_order(keep, start, share), *store.shuffled(5, 1, keep, start, share)]
        return [(*part.arrays, part.numbers) for part in both]

    assert_same(parts(Shards(server.address)._store), parts(Shards(folders / "events")._store))


@pytest.mark.parametrize("is_served", [True, False])
@pytest.mark.parametrize(("size", "shuffle"), [(16, True), (50, False), (400, True), (10**30, True)])
def test_ranks_are_dealt_the_batches_in_turn(server, folders, is_served, size, shuffle):
    shards = Shards(server.address if is_served else folders / "events")
    whole = list(Shards(folders / "events").batches(size, shuffle=shuffle))
    for rank in range(3):
        assert_same(shards.batches(size, shuffle=shuffle, rank=rank, ranks=3), whole[rank::3])


def test_a_rank_past_the_last_is_refused(folders):
    with pytest.raises(ad.AdamasError, match="rank must be below ranks, which is 2, but is 2"):
        Shards(folders / "events").batches(rank=2, ranks=2)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_fit_with_a_share_held_out_ends_with_the_same_bits(server, folders, shuffle):
    def fit(source):
        history = (model := network()).fit(source, validation=0.2, epochs=2, shuffle=shuffle, verbose=False)
        return dict(history), model.get_weights(), model.evaluate(source), model.predict(source)

    np.testing.assert_equal(fit(server.address), fit(folders / "events"))


@pytest.mark.slow
def test_the_pipeline_and_labels_reach_the_model(server, folders):
    both, local = [f"{server.location}/table"] * 2, folders / "table"
    ours, theirs = network(1, 2), network(1, 2)
    history = ours.fit(both, validation=both, verbose=False)
    assert dict(history) == dict(theirs.fit(local, validation=local, verbose=False))
    assert (ours.labels, ours.pipeline) == (["high", "low"], theirs.pipeline)
    assert ours.predict_table(both).collect().equals(theirs.predict_table(local).collect())


@pytest.mark.slow
def test_a_run_from_the_folder_resumes_from_a_server(server, folders, tmp_path):
    options = {"validation": 0.2, "verbose": False}
    (whole := network()).fit(folders / "events", epochs=3, **options)
    network().fit(folders / "events", epochs=1, checkpoint=tmp_path / "run.safetensors", **options)
    resumed = network()
    resumed.fit(server.address, epochs=3, checkpoint=tmp_path / "run.safetensors", resume=True, **options)
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())


def test_a_plain_flight_client_reads_an_epoch(server, folders):
    client = flight_client(server.location)
    infos = list(client.list_flights())
    assert [info.descriptor.path for info in infos] == [[b"events"], [b"table"], [b"odd one"]]
    ticket = json.loads(infos[0].endpoints[0].ticket.ticket)
    for change, shuffle in ({"epoch": 2}, True), ({"seed": None}, False):
        table = client.do_get(flight.Ticket(json.dumps(ticket | change))).read_all().to_pydict()
        (expected,) = Shards(folders / "events").batches(ROWS, epoch=2, shuffle=shuffle)
        np.testing.assert_equal([np.array(table[name]) for name in ("x", "y", "weights")], list(expected))


def test_served_shards_can_be_pickled(server):
    shards = Shards(server.address, patience=50)
    assert repr(shards) == f"Shards({server.address!r})"
    assert_same(pickle.loads(pickle.dumps(shards)).batches(), shards.batches())
