"""Integers and booleans as a model's inputs and outputs, and in its losses."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops

IDS = np.array([[2**53 + 1, -(2**24) - 1, 7], [2**31, 300, -5]])


def lambda_model(function, shape=(3,), **options):
    return ad.Sequential([ad.Input(shape, **options), ad.Lambda(function)])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_an_integer_input_computes_in_float32_until_it_is_cast():
    pixels = np.array([[0, 100, 255]], np.uint8)
    assert_same(lambda_model(lambda x: x - 128, dtype="uint8").predict(pixels), np.float32(pixels) - 128)
    assert_same(lambda_model(lambda x: x > 9, dtype="uint8").predict(pixels), np.float32(pixels > 9))


def test_a_cast_reads_integer_data_exactly_through_views_layers_and_files(tmp_path):
    inner = lambda_model(lambda x: ops.cast(x[:, ::-1], "int64") * 3 + 1)
    model = ad.Sequential([ad.Input((3, 1), dtype="int64"), ad.Flatten(), inner])
    model.save(tmp_path / "model")
    loaded, expected = ad.load(tmp_path / "model"), IDS[:, ::-1] * 3 + 1
    for _ in range(2):  # The second round tries the fast path first.
        assert_same(loaded.predict(IDS[..., None]), expected)
        assert_same(loaded.predict(IDS[0, :, None].tolist()), expected[0])
        assert_same(loaded.predict(np.array([[1.9], [2], [-3.9]])), np.array([-8, 7, 4]))
    assert_same(loaded(ad.tensor(IDS[..., None], dtype="int64")).numpy(), expected)
    assert_same(ad.jit(lambda x: loaded(x))(IDS[..., None]), expected)


@pytest.mark.parametrize("dtype", [">i8", object])
def test_a_cast_reads_integers_exactly_however_numpy_holds_them(dtype):
    assert_same(lambda_model(lambda x: x.astype("int64")).predict(IDS.astype(dtype)), IDS)


def test_integers_wrap_and_floats_saturate_on_either_path():
    model = lambda_model(lambda x: x.astype("uint8"))
    for _ in range(2):
        assert_same(model.predict(np.array([1.0, 300, -1])), np.uint8([1, 255, 0]))
        assert_same(model.predict(np.array([1, 300, -1])), np.uint8([1, 44, 255]))


def test_each_output_has_its_type_and_a_row_with_nan_has_no_answer():
    x = ad.Input((3,))
    types = ["int32", "int64", "uint8", "bool"]
    model = ad.Model(x, [*(x.astype(dtype) for dtype in types), x > 1])
    rows = np.array([[0, 2.5, 3], [1, np.nan, 1]])
    blanks = 2**31 - 1, 2**63 - 1, 255, False
    expected = [
        *(np.array([[0, 2, 3], [blank] * 3], t) for t, blank in zip(types, blanks, strict=True)),
        np.float32([[0, 1, 1], [np.nan] * 3]),
    ]
    for count in (1, 1, 1000):
        for actual, wanted in zip(model.predict(np.tile(rows, (count, 1))), expected, strict=True):
            assert_same(actual, np.tile(wanted, (count, 1)))
    assert [y.dtype for y in model.predict(rows[:0])] == [y.dtype for y in expected]


def test_out_takes_the_outputs_type_or_floats():
    model, x = lambda_model(lambda x: x.astype("int32") * 2), np.array([1.5, 2, 3])
    for dtype in (np.int32, np.int32, np.int64, np.float32):
        out = np.zeros(3, dtype)
        assert model.predict(x, out=out) is out
        assert out.tolist() == [2, 4, 6]
    with pytest.raises(ad.AdamasError, match="out must be int32"):
        model.predict(x, out=np.zeros(3, np.uint8))


def test_an_embedding_takes_computed_integers_and_gives_nan_for_a_bad_one():
    hashed = ad.Lambda(lambda x: x.astype("int64") % 5)
    model = ad.Sequential([ad.Input((3,)), hashed, ad.Embedding(4, 2)], seed=0)
    table = np.vstack([*model.get_weights(), np.full((1, 2), np.nan, np.float32)])
    assert 4 in (IDS + 1) % 5
    expected = table[(IDS + 1) % 5]
    expected[np.isnan(expected).any((1, 2))] = np.nan
    assert_same(model.predict(IDS + 1), expected)


def test_the_indices_of_a_cast_input_are_still_checked_on_the_host():
    model = ad.Sequential([ad.Input((2,)), ad.Lambda(lambda x: x.astype("int64")), ad.Embedding(4, 2)])
    with pytest.raises(ad.AdamasError, match="has index 4"):
        model.predict(np.array([[0, 4]]))


def test_losses_and_metrics_meet_integers():
    model = lambda_model(lambda x: x.astype("int64"))

    def exact_matches(targets, outputs):
        assert outputs.dtype == "int64"
        return ops.equal(outputs, targets.astype("int64"))

    def total(outputs):
        return outputs.sum() % 1000

    def largest(outputs):
        return outputs.max() % 1000

    targets = IDS + np.array([[1, 0, 0], [1, 0, 0]])
    scores = model.evaluate(IDS, targets, loss=total, metrics=[exact_matches, largest])
    expected = {"loss": IDS.sum() % 1000, "exact_matches": 2 / 3, "largest": IDS.max() % 1000}
    assert scores == pytest.approx(expected)
    pixels = lambda_model(lambda x: x.astype("uint8"))
    scores = pixels.evaluate(np.ones((2, 3)), np.full((2, 3), 3), loss="mse", metrics=["mae"])
    assert scores == {"loss": 4, "mae": 2}


def test_padding_takes_no_part_in_the_reductions_of_integers():
    def summary(x):
        n = x.astype("int32") - 10
        return ops.concatenate([n.sum(1), n.max(1), n.min(1), n[:, -1], n.cumsum(1)[:, -1]], 1)

    model = ad.Sequential([ad.Input((4, 1)), ad.Masking(), ad.Lambda(summary)])
    assert_same(model.predict(np.array([[3], [7], [5], [0]])), np.array([-15, -3, -7, -5, -15]))


def test_layers_that_compute_get_floats_and_layers_that_move_keep_types():
    pixels = ad.Input((4, 4, 2)).astype("uint8")
    for layer in (ad.UnitNormalization(), ad.ReLU(threshold=300), ad.Activation("softsign"), ad.Rescaling(2)):
        assert layer(pixels).dtype == "float32"
    assert ad.Average()([pixels, pixels]).dtype == "float32"
    for layer in (ad.Flatten(), ad.Permute((2, 1, 3)), ad.Cropping2D(1), ad.ZeroPadding2D(), ad.Identity()):
        assert layer(pixels).dtype == "uint8"
    assert ad.Add()([pixels, pixels]).dtype == ad.Concatenate()([pixels, pixels]).dtype == "uint8"
    model = ad.Sequential([ad.Input((2,)), ad.Lambda(lambda x: x.astype("uint8")), ad.UnitNormalization()])
    np.testing.assert_allclose(model.predict(np.array([150, 200])), [0.6, 0.8], rtol=1e-6)


def test_a_model_can_be_cut_at_integers():
    layers = ad.Lambda(lambda x: x.astype("int64") + 1, name="a"), ad.Lambda(lambda n: n // 2, name="b")
    model = ad.Sequential([ad.Input((3,)), *layers])
    assert_same(model.submodel("a").predict(IDS), IDS + 1)
    assert_same(model.submodel("b", "a").predict(IDS), IDS // 2)
    remainders = model.with_head([ad.Lambda(lambda x: x.astype("int64") % 7)], after="a")
    assert_same(remainders.predict(IDS), (IDS + 1) % 7)
    model.profile(IDS)
