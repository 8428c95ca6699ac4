"""Sequences of many lengths share a few programs, and get the results of their exact lengths."""

import pickle

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import ops
from adamas.devices.cpu.device import CpuDevice
from adamas.formats import buckets
from tests.support.devices import record_programs

pytestmark = pytest.mark.slow


def tagger(length=None):
    """Its output has the open axis, and depends on the mean and on the later steps."""
    x = ad.Input((length, 2))
    h = ad.GRU(2, return_sequences=True, go_backwards=True)(ad.BatchNormalization()(x))
    return ad.Model(x, ad.Dense(3, "softmax")(h - h.mean(1, keepdims=True)), seed=0)


def line():
    return ad.Sequential([ad.Input((None, 2)), ad.Dense(1)], seed=0)


def batches(lengths, rows=4, labels=True):
    random = np.random.default_rng(0)
    return [
        (
            random.normal(size=(rows, n, 2)).astype(np.float32),
            random.integers(0, 3, (rows, n) if labels else (rows, n, 1)),
        )
        for n in lengths
    ]


def as_lists(data):
    return [[row for batch in data for row in batch[part]] for part in (0, 1)]


@pytest.fixture
def always_padded(monkeypatch):
    monkeypatch.setattr(buckets, "_EXACT_LENGTHS", 0)


def assert_same_weights(first, second):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("use", ["predict", "evaluate", "step", "fit", "a fit for each"])
def test_two_hundred_lengths_compile_at_most_ten_times(use, monkeypatch):
    data = batches(np.random.default_rng(1).permutation(512)[:200] + 1, rows=2, labels=False)
    model, optimizer = line(), ad.SGD(0.0)
    kernel, bias = model.get_weights()
    trainer = model.trainer(optimizer=optimizer, loss="mse")
    programs = record_programs(monkeypatch, CpuDevice)
    losses = [np.mean((x @ kernel + bias - y) ** 2) for x, y in data]
    if use == "predict":
        for x, _ in data:  # Long rows are too many for the fast path, and still need no other program.
            x = x.repeat(50, 0).astype(float)
            np.testing.assert_allclose(model.predict(x), x @ kernel + bias, atol=1e-5)
    elif use == "fit":
        history = model.fit(data, None, 2, optimizer=optimizer, validation=data, shuffle=False, verbose=False)
        assert history["loss"] + history["val_loss"] == pytest.approx([np.mean(losses)] * 2, rel=1e-5)
    elif use == "a fit for each":
        histories = (model.fit(*each, optimizer=optimizer, validation=each, verbose=False) for each in data)
        results = [history["loss"] + history["val_loss"] for history in histories]
        np.testing.assert_allclose(results, np.transpose([losses] * 2), rtol=1e-5)
    else:
        results = [trainer.step(x, y) if use == "step" else model.evaluate(x, y)["loss"] for x, y in data]
        assert results == pytest.approx(losses, rel=1e-5)
    assert 1 < len(programs) <= {"fit": 9, "a fit for each": 10}.get(use, 8)


@pytest.mark.usefixtures("always_padded")
@pytest.mark.parametrize(("epochs", "name", "size"), [(1, None, 16), (101, None, 3), (1, "fit", 3)])
def test_a_fit_on_one_length_is_padded_unless_it_is_long_or_may_resume(epochs, name, size, tmp_path):
    sizes = []

    def loss(y, outputs):
        sizes.append(outputs.shape[1])
        return ((y - outputs) ** 2).mean(1)

    (batch,), checkpoint = batches([3], labels=False), name and tmp_path / name
    line().fit(*batch, epochs=epochs, loss=loss, checkpoint=checkpoint, verbose=False)
    assert sizes[-1] == size


def test_training_in_buckets_equals_training_at_each_exact_length():
    data, exact, fitted = batches([3, 7, 3]), tagger(), tagger()
    trainer = exact.trainer(optimizer=ad.SGD(0.5))
    losses = [trainer.step(x, y) for x, y in data]
    history = fitted.fit(*as_lists(data), 4, optimizer=ad.SGD(0.5), shuffle=False, verbose=False)
    assert history["loss"] == pytest.approx([np.mean(losses)], rel=1e-5)
    assert_same_weights(fitted, exact)

    x, y = as_lists(data[:2])
    for row, expected in zip(
        exact.predict(x[::-1])[::-1], [*exact.predict(x[:4]), *exact.predict(x[4:])], strict=True
    ):
        np.testing.assert_allclose(row, expected, atol=1e-6)
    apart = [exact.evaluate(*batch, metrics=["accuracy", "confusion_matrix"]) for batch in data[:2]]
    together = exact.evaluate(x, y, metrics=["accuracy", "confusion_matrix"])
    for name in ("loss", "accuracy"):
        assert together[name] == pytest.approx((apart[0][name] + apart[1][name]) / 2, rel=1e-5)
    np.testing.assert_allclose(together["confusion_matrix"], sum(each["confusion_matrix"] for each in apart))


@pytest.mark.usefixtures("always_padded")
def test_the_gradients_of_several_lengths_share_a_program(monkeypatch):
    model, programs = line(), record_programs(monkeypatch, CpuDevice)
    kernel, bias = model.get_weights()
    for x, y in batches([3, 5], labels=False):
        _, (by_kernel, _) = model.gradients(x, y, loss="mse")
        np.testing.assert_allclose(by_kernel[:, 0], (2 * (x @ kernel + bias - y) * x).mean((0, 1)), atol=1e-5)
    assert len(programs) == 1


def test_the_jacobian_in_a_bucket_is_that_of_the_exact_length(monkeypatch):
    x, scale = ad.Input((None, 2)), ad.Input((1,))
    model = ad.Model([x, scale], [(x * x).cumsum(1)[:, 1:], x.mean(1) * scale])
    monkeypatch.setattr(buckets, "_EXACT_LENGTHS", 0)
    programs = record_programs(monkeypatch, CpuDevice)
    for rows, _ in batches([3, 6], rows=2):
        length = rows.shape[1]
        (sums, _), (means, by_scale) = model.jacobian([rows, np.full((2, 1), 3.0)])
        expected = np.einsum("st,ij,rtj->rsitj", np.tri(length)[1:], np.eye(2), 2 * rows)
        np.testing.assert_allclose(sums, expected, atol=1e-6)
        np.testing.assert_allclose(
            means, np.tile(np.eye(2)[:, None] * 3 / length, (2, 1, length, 1)), atol=1e-6
        )
        np.testing.assert_allclose(by_scale[..., 0], rows.mean(1), atol=1e-6)
    assert len(programs) == 1


@pytest.mark.usefixtures("always_padded")
def test_a_call_in_training_leaves_the_padding_out_of_the_batch_statistics(monkeypatch):
    model = ad.Sequential([ad.Input((None, 2)), ad.BatchNormalization(momentum=0.0, epsilon=1e-9)])
    programs = record_programs(monkeypatch, CpuDevice)
    for x, _ in batches([3, 6]):
        np.testing.assert_allclose(model(x, training=True), (x - x.mean((0, 1))) / x.std((0, 1)), atol=1e-5)
        np.testing.assert_allclose(model.get_weights()[2], x.mean((0, 1)), atol=1e-6)
    assert len(programs) == 1
    np.testing.assert_allclose(model(ad.tensor(x), training=True), model(x, training=True), atol=1e-6)


def test_an_iterable_of_several_lengths_predicts_a_list():
    model, data = line(), batches([3, 5, 2], rows=2)
    kernel, bias = model.get_weights()
    stream, rows = [data[0][0], as_lists(data[1:])[0]], as_lists(data)[0]
    for y, x in zip(model.predict(iter(stream)), rows, strict=True):
        np.testing.assert_allclose(y, x @ kernel + bias, atol=1e-6)
    for x in (iter(stream), rows):
        with pytest.raises(ad.AdamasError, match="no array can hold them"):
            model.predict(x, out=np.empty((6, 5, 1)))


@pytest.mark.parametrize("lengths", [(3, 5), (3, 3)])
def test_sequences_may_be_an_array_of_objects_or_a_series(lengths):
    x = [np.random.default_rng(n).normal(size=(n, 2)).tolist() for n in lengths]
    model, series = line(), pl.Series(x)
    objects, y = np.fromiter(x, object), pl.Series([[1.0] * n for n in lengths])
    kernel, bias = model.get_weights()
    expected = [row @ kernel + bias for row in x]
    for given in (objects, series):
        np.testing.assert_allclose(np.vstack(model.predict(given)), np.vstack(expected), atol=1e-6)
        loss = model.evaluate(given, y, loss="mse")["loss"]
        assert loss == pytest.approx(np.mean([np.mean((row - 1) ** 2) for row in expected]))


def test_two_batches_of_lists_are_not_taken_for_x_and_y():
    model, (x, y) = line(), as_lists(batches([3, 5, 2, 7], rows=1, labels=False))
    history = model.fit(x, y, loss="mse", validation=[(x[:2], y[:2]), (x[2:], y[2:])], verbose=False)
    assert history["val_loss"] == pytest.approx([model.evaluate(x, y)["loss"]])


def test_a_pickle_pads_the_same_lengths(monkeypatch):
    model, data = line(), batches([3, 5, 2, 7], labels=False)
    for batch in data[:2]:
        model.evaluate(*batch, loss="mse")
    copy, programs = pickle.loads(pickle.dumps(model)), record_programs(monkeypatch, CpuDevice)
    for batch in data[2:]:
        copy.evaluate(*batch, loss="mse")
    assert len(programs) == 1


def test_a_fit_on_shuffled_lengths_resumes_to_the_same_bits(tmp_path):
    data = batches([3, 20, 5, 9], rows=3, labels=False)
    options = {"loss": "mse", "batch_size": 2, "validation": data[1:], "verbose": False}
    whole, resumed = line(), line()
    expected = whole.fit(data, epochs=2, **options)
    line().fit(data, epochs=1, checkpoint=tmp_path / "fit", **options)
    assert resumed.fit(data, epochs=2, checkpoint=tmp_path / "fit", resume=True, **options) == expected
    assert pickle.dumps(resumed.get_weights()) == pickle.dumps(whole.get_weights())


@pytest.mark.usefixtures("always_padded")
@pytest.mark.parametrize(
    ("loss", "expected", "is_padded"),
    [
        (lambda y, p: ops.abs(p - y)[:, 1:].mean(1), lambda error: error[:, 1:].mean(), True),
        (lambda y, p: ops.abs(p - y).sum(1) / p.shape[1], np.mean, False),
    ],
)
def test_a_loss_is_padded_unless_it_computes_with_the_length(loss, expected, is_padded, monkeypatch):
    model, programs = line(), record_programs(monkeypatch, CpuDevice)
    kernel, bias = model.get_weights()
    for x, y in batches([3, 5], labels=False):
        assert model.evaluate(x, y, loss=loss)["loss"] == pytest.approx(expected(abs(x @ kernel + bias - y)))
    assert len(programs) == (1 if is_padded else 2)


@pytest.mark.usefixtures("always_padded")
def test_sparse_updates_leave_the_vector_of_index_0_alone():
    layers = [ad.Embedding(4, 2, sparse_updates=True), ad.GlobalAveragePooling1D()]
    model = ad.Sequential([ad.Input((None,)), *layers], seed=0)
    trainer = model.trainer(optimizer="adam", loss="mse")
    trainer.step([[0, 1]], [[1, 1]])
    (before,) = model.get_weights()
    trainer.step([[2, 1, 3]], [[1, 1]])
    assert (model.get_weights()[0] != before).all(1).tolist() == [False, True, True, True]
    with pytest.raises(ad.AdamasError, match="Row 1 of x has index 4"):
        model.predict([[1, 2], [4], [3, 3]])


def test_a_network_without_buckets_takes_lists_one_length_at_a_time():
    x = ad.Input((None, 2))
    model = ad.Model(x, ad.Dense(1)(x.transpose(0, 2, 1).reshape(-1, -1).cumsum(1)[:, -2:]), seed=0)
    rows, y = [np.arange(4.0).reshape(2, 2), np.arange(6.0).reshape(3, 2)], [1, 2]
    kernel, bias = model.get_weights()
    expected = np.array([[3, 6], [10, 15]]) @ kernel + bias
    np.testing.assert_allclose(model.predict(rows), expected, rtol=1e-6)
    assert model.evaluate(rows, y, loss="mse")["loss"] == pytest.approx(np.mean((expected[:, 0] - y) ** 2))
    with pytest.raises(ad.AdamasError, match="padding would change the results"):
        model.fit(rows, y, loss="mse", verbose=False)


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        ([np.ones((2, 2)), np.ones((3, 1))], None, r"Row 1 of x has shape \(3, 1\)"),
        ([[1, 2], [1]], None, "Row 0 of x has shape"),
        ([np.ones((2, 2)), np.ones((3, 2))], [[1, 1]], "x has 2 rows, but y has 1"),
        ([np.ones((2, 2)), np.ones((3, 2))], [[1, 1], [1, 1]], "never broadcast"),
        ([np.ones((2, 2)), np.ones((3, 2))], [[[1], [1, 1]], [1, 1, 1]], "targets of one shape"),
        ([np.ones((2, 2)), np.full((3, 2), np.nan)], [[1, 1], [1, 1, 1]], "Row 1 of x holds nan"),
    ],
)
def test_a_bad_list_of_sequences_is_refused(x, y, words):
    with pytest.raises(ad.AdamasError, match=words):
        line().predict(x) if y is None else line().fit(x, y, loss="mse", verbose=False)
