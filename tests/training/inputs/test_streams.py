"""Shards and iterables as sources, against arrays."""

import itertools
import signal
import sqlite3
import threading

import numpy as np
import pytest

import adamas as ad
from adamas import data
from adamas.training import progress
from tests.support import processes
from tests.support.networks import classifier, identity, points, same_weights
from tests.support.signals import signal_during_run
from tests.support.streams import cut, no_thread_outlives_a_call, numbered, small_parts, two_inputs  # noqa: F401

pytestmark = pytest.mark.usefixtures("default_signal_handlers")

X, Y = points(205)
WEIGHTS = np.random.default_rng(1).integers(-1, 5, len(X)) / 2
QUIET = {"batch_size": 10, "epochs": 2, "verbose": False}


@pytest.fixture(params=["shards", "list", "function"])
def source_of(request, tmp_path):
    names = itertools.count()

    def source(*arrays):
        batches = cut(*arrays)
        if request.param == "shards":
            return data.prepare(batches, tmp_path / str(next(names)))
        return batches if request.param == "list" else lambda: iter(batches)

    return source


def assert_same_fit(make, arrays, source, **settings):
    expected, found, settings = make(), make(), QUIET | {"shuffle": False} | settings
    history = expected.fit(*arrays[:2], sample_weight=(*arrays, None)[2], **settings)
    assert found.fit(source, **settings)["loss"] == pytest.approx(history["loss"], rel=1e-6)
    assert same_weights(found, expected)


def test_an_unshuffled_fit_gives_the_weights_that_arrays_give(source_of):
    assert_same_fit(classifier, (X, Y), source_of(X, Y))


def test_streams_match_arrays_with_several_inputs(source_of):
    x = {"b": X[:, 2:], "a": X[:, :2]}
    assert_same_fit(two_inputs, (x, Y), source_of(x, Y))


@pytest.mark.slow
@pytest.mark.parametrize("source_of", ["shards", "function"], indirect=True)
def test_streams_match_arrays_on_opencl(source_of, opencl):
    assert_same_fit(lambda: classifier(device=opencl), (X, Y), source_of(X, Y))


def test_streams_match_arrays_with_sample_and_class_weights(source_of, monkeypatch):
    # With one chunk, an iterable's weights are scaled by the mean of them all.
    monkeypatch.setattr("adamas.training.inputs.iterable_feed._CHUNK_BYTES", 1 << 20)
    assert_same_fit(classifier, (X, Y, WEIGHTS), source_of(X, Y, WEIGHTS), class_weight={0: 4})


def test_a_shuffled_epoch_scores_every_row_once(source_of):
    model, still = classifier(), ad.SGD(0.0)
    history = model.fit(source_of(X, Y), optimizer=still, metrics=["confusion_matrix"], **QUIET)
    for matrix in history["confusion_matrix"]:
        assert matrix.sum(axis=1).tolist() == np.bincount(Y).tolist()


def test_evaluate_and_validation_agree_with_arrays(source_of):
    model, source = classifier(), source_of(X, Y, WEIGHTS)
    history = model.fit(X, Y, validation=source, metrics=["accuracy", "roc_auc"], **QUIET)
    expected = model.evaluate(X, Y, sample_weight=WEIGHTS)
    assert model.evaluate(source) == pytest.approx(expected)
    assert {name: history[f"val_{name}"][-1] for name in expected} == pytest.approx(expected)


def test_predict_agrees_with_arrays(tmp_path):
    model, batches = classifier(), cut(X, Y, size=51)
    for source in (
        data.prepare(batches, tmp_path / "s"),
        tmp_path / "s",
        iter(batches),
        map(list, batches),
        (x for x, _ in batches),
        (list(x) for x, _ in cut(X, Y, size=2)),
        iter(X),
    ):
        np.testing.assert_allclose(model.predict(source), model.predict(X), rtol=1e-5)
    assert model.predict(iter([])).shape == (0, 3)
    out = np.empty((205, 3))
    assert model.predict(iter(batches), out=out) is out
    np.testing.assert_allclose(out, model.predict(X), rtol=1e-5)
    model, pairs = two_inputs(), [((x[:, :2], x[:, 2:]), y) for x, y in batches]
    for source in (iter(pairs), map(list, pairs), (x for x, _ in pairs)):
        np.testing.assert_allclose(model.predict(source), model.predict([X[:, :2], X[:, 2:]]), rtol=1e-5)


@pytest.mark.slow
def test_a_data_loader_is_a_source(torch):
    from torch.utils.data import DataLoader, TensorDataset

    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), 17)
    assert_same_fit(classifier, (X, Y), loader)
    assert_same_fit(classifier, (X, Y), list(loader))
    model = classifier()
    assert model.evaluate(loader) == pytest.approx(model.evaluate(X, Y))
    for source in (loader, DataLoader(TensorDataset(torch.tensor(X)), 17), DataLoader(X, 17)):
        np.testing.assert_allclose(model.predict(source), model.predict(X), rtol=1e-5)


@pytest.mark.parametrize("source_of", ["shards", "function"], indirect=True)
@pytest.mark.parametrize("run", [8, *(pytest.param(run, marks=pytest.mark.slow) for run in (21, 30))])
def test_a_fit_resumes_exactly_in_the_middle_of_an_epoch(source_of, tmp_path, monkeypatch, run):
    source, unbroken, resumed = source_of(X, Y, WEIGHTS), classifier(), classifier(seed=5)
    expected, path = unbroken.fit(source, **QUIET), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        signal_during_run(patch, signal.SIGINT, run)
        classifier().fit(source, checkpoint=path, **QUIET)
    assert resumed.fit(source, checkpoint=path, resume=True, **QUIET) == expected
    assert same_weights(resumed, unbroken)


def test_a_checkpoint_refuses_other_shards(tmp_path):
    first, second = (data.prepare(cut(x, Y), tmp_path / name) for name, x in [("a", X), ("b", -X)])
    classifier().fit(first, checkpoint=tmp_path / "run", **QUIET)
    with pytest.raises(ad.AdamasError, match="differ in their training data"):
        classifier().fit(second, checkpoint=tmp_path / "run", resume=True, **QUIET)


def test_a_share_of_shards_is_stratified_and_counts_for_nothing_in_training(tmp_path, held_out):
    x, y = numbered(300)
    weights, model, expected = x[:, 0] % 7, classifier(), classifier()
    shards = data.prepare(cut(x, y, weights), tmp_path / "s")
    model.fit(shards, validation=0.2, shuffle=False, **QUIET)
    held = held_out[0].astype(int)
    assert np.bincount(y[held]).tolist() == [20, 20, 20]
    rest = np.setdiff1d(range(300), held)
    expected.fit(x[rest], y[rest], sample_weight=weights[rest], shuffle=False, **QUIET)
    assert same_weights(model, expected)


def test_a_shuffled_epoch_of_shards_trains_on_each_row_that_is_not_held_out(tmp_path):
    """Each row's loss is a power of two, so a sum of losses tells which rows it is of."""
    shards = data.prepare(cut(2.0 ** np.arange(20), np.zeros(20), size=7), tmp_path / "s")
    history = identity().fit(shards, loss="mae", optimizer=ad.SGD(0), validation=0.25, **QUIET)
    for loss, val_loss in zip(history["loss"], history["val_loss"], strict=True):
        assert round(15 * loss) ^ round(5 * val_loss) == 2**20 - 1


def test_a_bad_row_is_named_by_its_place(tmp_path):
    y, model = np.where(np.arange(205) == 150, 3, Y), classifier()
    shards = data.prepare(cut(X, y), tmp_path / "s")
    for call in (model.fit, model.evaluate, lambda source: model.fit(source, validation=0.2)):
        with pytest.raises(ad.AdamasError, match=r"^Row 150 has label 3"):
            call(shards)
    assert same_weights(model, classifier())
    with pytest.raises(ad.AdamasError, match="In batch 6: Row 12 has label 3"):
        model.fit(cut(X, y), **QUIET)


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (lambda: iter(cut(X, Y)), {"epochs": 2}, "only once"),
        (lambda: iter(cut(X, Y)), {"y": Y}, "bring their own"),
        (lambda: cut(X, Y), {"sample_weight": WEIGHTS}, "bring their own"),
        (lambda: cut(X, Y) * 9, {"validation": 0.2}, "no share"),
        (lambda: cut(X, Y) * 9, {"validation": cut(X, Y) * 9, "batch_size": 0}, "batch_size"),
        (lambda: [(X, Y), (X, Y, WEIGHTS)], {}, "Batch 1 has"),
        (lambda: cut(X, Y, 0 * WEIGHTS), {}, "weight is 0"),
        (lambda: iter([X]), {}, "batch 0 is a ndarray"),
        (lambda: iter([]), {}, "no rows"),
        (lambda: lambda: 3, {}, "gave a int"),
        (lambda: lambda once=iter(cut(X, Y)): once, {"epochs": 2}, "makes it anew"),  # noqa: B008
        (X.tolist, {}, "y is missing"),
    ],
)
def test_what_an_iterable_cannot_do_is_explained(x, settings, message):
    with pytest.raises(ad.AdamasError, match=message):
        classifier().fit(x(), verbose=False, **settings)


@pytest.mark.parametrize("call", ["fit", "evaluate", "predict"])
@pytest.mark.parametrize("good", [0, 7])
def test_an_error_in_the_iterable_reaches_the_caller(call, good):
    def batches():
        yield from cut(X, Y)[:good]
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        getattr(classifier(), call)(batches, verbose=False)


def test_a_generator_stays_on_one_thread_and_may_refill_its_arrays():
    def batches():
        database, buffer = sqlite3.connect(":memory:"), np.empty((5, 4), np.float32)
        for x, y in cut(X, Y, size=5):
            database.execute("select 1")
            buffer[:] = x
            yield buffer, y
        database.close()

    assert_same_fit(classifier, (X, Y), batches)


def test_ctrl_c_ends_a_wait_and_the_reading(monkeypatch):
    monkeypatch.setattr("adamas.training.inputs.iterable_feed._SHUFFLED_BYTES", 1 << 40)
    monkeypatch.setattr("adamas.training.inputs.iterable_feed._CHUNK_BYTES", 1 << 40)
    model, has_begun = classifier(), threading.Event()

    def endless():
        yield X, Y
        has_begun.wait(60)
        signal.raise_signal(signal.SIGINT)
        yield from itertools.repeat((X[:0], Y[:0]))

    class Begin(ad.Callback):
        def on_epoch_begin(self, epoch, logs):
            has_begun.set()

    with pytest.raises(KeyboardInterrupt):
        model.fit(endless, callbacks=[Begin()], **QUIET)
    assert same_weights(model, classifier())


@pytest.mark.slow
def test_a_process_that_fails_while_a_table_is_read_exits_with_its_error(tmp_path):
    (tmp_path / "t.csv").write_text("a,y\n" + "1,0\n2,1\n" * 300_000)
    process = processes.start(f"""
        pipeline = ad.data.Pipeline(target="y").fit({{"a": [1, 2], "y": [0, 1]}})
        model = ad.Sequential([ad.Input((1,)), ad.Dense(1, "sigmoid")])
        model.pipeline = pipeline
        parts = model.predict_table({str(tmp_path / "t.csv")!r}).collect_batches(chunk_size=10)
        next(parts)
        model.evaluate({str(tmp_path / "t.csv")!r}, batch_size=0)
    """)
    errors = process.communicate(timeout=240)[1]
    assert process.returncode == 1, errors
    assert "AdamasError: batch_size" in errors.splitlines()[-1]


def test_rows_sorted_by_class_are_refused_but_a_rare_class_is_not(monkeypatch):
    monkeypatch.setattr("adamas.training.inputs.iterable_feed._SHUFFLED_BYTES", 30_000)
    x, y = numbered(6000)
    with pytest.raises(ad.AdamasError, match=r"sorted by class.*shuffle=False"):
        classifier().fit(cut(x, y, size=500), batch_size=100, verbose=False)
    for labels, shuffle in ((y, False), ((np.arange(6000) == 7).astype(y.dtype), True)):
        history = classifier().fit(cut(x, labels, size=500), batch_size=100, shuffle=shuffle, verbose=False)
        assert np.isfinite(history["loss"]).all()


def test_the_wait_is_reported_with_advice_only_when_it_is_long(source_of, capsys):
    history = classifier().fit(source_of(X, Y), batch_size=10)
    assert 0 < history.waited < 1
    assert f"waited for data {history.waited:.1%}" in capsys.readouterr().err
    assert classifier().fit(X, Y, batch_size=10).waited == 0
    assert "waited" not in capsys.readouterr().err
    for seconds, in_all, has_advice in [(2, 10, True), (2, 100, False), (0.1, 0.2, False)]:
        progress.make_reporter(2, 1, None).waited(seconds, in_all, "Advice.")
        assert ("Advice." in capsys.readouterr().err) == has_advice
