"""Predicting from arrays."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adamas as ad
from adamas.devices.cpu import system
from tests.support.networks import classifier, cnn, identity, images, points, same_weights


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def misaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


SPELLINGS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": read_only,
    "misaligned": misaligned,
    "list": lambda x: x.tolist(),
    "no channel axis": lambda x: x[..., 0],
    **{dtype: lambda x, dtype=dtype: x.astype(dtype) for dtype in ("f8", "f2", ">f4", "i8", "u1", "O")},
}


@pytest.fixture(scope="module")
def on_float32():
    """A new model's predictions, then the history of a fit, and the model after that."""
    (x, y), model = images(5), cnn()
    x = x.astype(np.float32)
    return model.predict(x), model.fit(x, y, verbose=False), model


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_array_gives_the_result_of_a_contiguous_float32_copy(on_float32, spelling):
    (x, y), spell, model = images(5), SPELLINGS[spelling], cnn()
    x = x.astype(np.float32)
    expected, history, twin = on_float32
    np.testing.assert_array_equal(model.predict(spell(x)), expected)
    np.testing.assert_array_equal(model.predict(spell(x)[3]), expected[3], strict=True)
    assert model.fit(spell(x), y, verbose=False) == history
    assert same_weights(model, twin)


def test_a_row_out_for_each_row_in_and_the_same_bits_in_any_company():
    model, x = cnn(), images(300)[0]
    everything = model.predict(x)
    assert (everything.shape, everything.dtype) == ((300, 3), np.float32)
    np.testing.assert_array_equal(model.predict(x[131:138]), everything[131:138])
    assert model.predict(x[:0]).shape == model.predict([]).shape == (0, 3)


@pytest.mark.parametrize("batch_size", [1, 7, 10**9])
def test_evaluate_is_over_all_rows_whatever_the_batch(batch_size):
    model, (x, y) = classifier(), points()
    probabilities = model.predict(x)
    wanted = {
        "loss": -np.log(probabilities[range(50), y]).mean(),
        "accuracy": (probabilities.argmax(1) == y).mean(),
    }
    assert model.evaluate(x, y, batch_size, metrics=["accuracy"]) == pytest.approx(wanted)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("pixel", [(0, 0), (11, 12)], ids=["pooled", "left out by the pool"])
def test_a_row_that_is_not_finite_gives_nan_and_spoils_no_other(value, pixel):
    model, x = cnn(), images(3)[0].astype(float)
    clean = model.predict(x)
    x[1, *pixel] = value
    spoiled = model.predict(x)
    assert np.isnan(spoiled[1]).all()
    np.testing.assert_array_equal(spoiled[::2], clean[::2])


@pytest.mark.parametrize(
    "out", [np.zeros((50, 3), np.float32), np.zeros((3, 50), np.float32).T, np.zeros((50, 6))[:, ::2]]
)
def test_out_is_filled_and_returned(out):
    model, x = classifier(), points()[0]
    assert model.predict(x, out=out) is out
    np.testing.assert_array_equal(out, model.predict(x))
    np.testing.assert_array_equal(model.predict(x[4], out=out[0]), out[4])


def test_out_may_overlap_the_input():
    x = np.arange(1000, dtype=np.float32)[:, None]
    identity().predict(x[:-1], out=x[1:])
    assert x[1:, 0].tolist() == list(range(999))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((49, 3), np.float32), r"shape \(50, 3\), but is float32 of shape \(49, 3\)"),
        (np.zeros((50, 3), int), "but is int"),
        (read_only(np.zeros((50, 3), np.float32)), "read-only"),
        ([[0] * 3] * 50, "NumPy array"),
    ],
)
def test_an_out_that_cannot_hold_the_result_is_refused(out, message):
    with pytest.raises(ad.AdamasError, match=message):
        classifier().predict(points()[0], out=out)


def test_channels_first_images_are_told_how_to_turn():
    with pytest.raises(ad.AdamasError, match=r"transpose\(0, 2, 3, 1\)"):
        cnn().predict(np.zeros((2, 1, 12, 13)))


def test_predict_sees_the_latest_weights_and_earlier_results_do_not_change():
    model = identity()
    first = model.predict([[2]])
    model.set_weights([[[5]], [0]])
    second = model.predict([[2]])
    model.fit([[2]], [0], loss="mae", optimizer=ad.SGD(1), verbose=False)
    assert (first.item(), second.item(), model.predict([[2]]).item()) == (2, 10, 5)


def test_eight_threads_get_the_serial_results():
    batches = [images(300)[0][n : n + (1, 9, 140)[n % 3]] for n in range(96)]
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(cnn().predict, batches))
    assert same_weights(together, list(map(cnn().predict, batches)))


def test_a_pickled_or_moved_model_trains_on_as_the_original_does():
    model = classifier()
    model.fit(*points(), metrics=["accuracy"], verbose=False)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.to("cpu") is copy
    assert copy.fit(*points(), verbose=False) == model.fit(*points(), verbose=False)
    assert same_weights(copy, model)


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda:99", '"cuda:99" is not available'), ("cpu:1", "only 1 of that kind"), ("tpu", "no device 'tpu'")],
)
def test_a_missing_device_is_never_a_silent_move_to_the_cpu(device, message):
    with pytest.raises(ad.AdamasError, match=message):
        ad.Sequential([ad.Input((1,))], device=device)


def test_a_network_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(system, "free_memory", lambda: 10**9)
    with pytest.raises(ad.AdamasError, match=r"1,600,040,000 parameters needs 12.80 GB, but .* 1.00 GB free"):
        ad.Sequential([ad.Input((40_000,)), ad.Dense(40_000)])
    model = ad.Sequential([ad.Input((1,)), ad.Dense(100_000, "relu"), ad.Dense(1)])
    with pytest.raises(ad.AdamasError, match=r"batches of 50,000 rows needs [\d.]+ GB.* smaller batch_size"):
        model.fit(np.zeros(50_000), np.zeros(50_000), 50_000, loss="mse")
