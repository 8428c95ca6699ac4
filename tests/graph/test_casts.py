"""A cast to integers reads the data as it was given, and not its nearest float32."""

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import ops
from tests.support.like_numpy import network

X = np.array([[16777217.0, 2.9999999999], [-0.9999999999, 2.0**40 + 1]])
WHOLE = X.astype(np.int64)


def casts(x):
    joined = ops.concatenate([x[:, ::-1], 0 * x + 0.5], 1)
    return [x.astype("int64"), joined.astype("int64"), x.astype("uint8")]


def check_casts(found):
    assert np.asarray(found[0]).tolist() == WHOLE.tolist()
    assert np.asarray(found[1]).tolist() == [[*row[::-1], 0, 0] for row in WHOLE.tolist()]
    assert np.asarray(found[2]).tolist() == [[255, 2], [0, 255]]


def test_predict_casts_float64_even_after_the_fast_path_is_built():
    model = network(casts, (2,))
    assert model.predict(np.array([1.1, -2.0]))[0].tolist() == [1, -2]
    for row in ([2.9999999999, 1], [16777217.0, 1]):
        assert model.predict(np.array(row))[0].tolist() == [int(row[0]), 1]
    check_casts(model.predict(X))


@pytest.mark.slow
def test_sequences_keep_their_type_if_float32_would_change_a_cast():
    model = network(lambda x: [x.astype("int32").sum(1), x.astype("uint8").sum(1)], (None,))
    found = model.predict([np.array([300, 1]), np.array([2])])
    assert [each.tolist() for each in found] == [[301, 2], [45, 2]]
    assert model.predict([X[0], X[0, 1:]])[0].tolist() == [16777219, 2]


@pytest.mark.slow
def test_jit_casts_float64_arguments_and_constants():
    function = ad.jit(lambda x, *_: casts(x))
    function(X.astype(np.float32))
    check_casts(function(X))
    check_casts(function(X, ad.tensor([1])))
    assert ops.cast(X, "int64").tolist() == WHOLE.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("y", [WHOLE[:1].astype(np.int32), {"ids": X[:1]}])
def test_a_loss_casts_its_targets_unrounded(y):
    def odd(targets, outputs):
        return outputs + (targets["ids"] if isinstance(targets, dict) else targets).astype("int64") % 2

    assert network(lambda x: x * 0, (2,)).evaluate(X[:1], y, loss=odd)["loss"] == 0.5


@pytest.mark.slow
def test_a_gpu_casts_float64_in_predict_and_in_fit(opencl):
    model = network(lambda x: ad.Dense(1, kernel_initializer="ones")(x.astype("int64") % 2), (2,))
    model.to(opencl)
    x = np.tile(X, (200, 1))
    assert (model.predict(x) == 1).all()
    assert model.fit(x, np.ones(400), loss="mse", verbose=False)["loss"] == [0]


def test_a_cast_sees_through_a_mask_and_dropout():
    model = network(lambda x: ad.Dropout(0.5)(ad.Masking()(x)).astype("int64"), (2, 2))
    assert model.predict(X).tolist() == WHOLE.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("second", [2.9999999999, 2**53 + 2])
def test_a_pipeline_does_not_round_what_its_network_casts(second, tmp_path):
    table = pl.DataFrame({"a": [2**24 + 1] * 2, "b": [second] * 2, "y": [3.0, 3.0]})
    pipeline = ad.data.Pipeline([], target="y", task="regression").fit(table)
    model = network(lambda x: ad.Dense(1, kernel_initializer="ones")(x.astype("int64") % 4), (2,))
    assert model.fit(table, pipeline=pipeline, loss="mse", verbose=False)["loss"] == [0]
    assert model.evaluate(table)["loss"] == 0
    assert model.predict(table).tolist() == [[3], [3]]
    with pytest.raises(ad.AdamasError, match="in an export the pipeline rounds"):
        model.export(tmp_path / "m.onnx")
    with pytest.raises(ad.AdamasError, match="in shards the pipeline rounds"):
        model.predict(ad.data.prepare(table, tmp_path / "shards", pipeline=pipeline))
