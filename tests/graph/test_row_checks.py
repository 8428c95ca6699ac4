"""A bad index that a network computes always shows, whatever ops follow it."""

import numpy as np
import pytest

import adamas as ad
from adamas import ops
from tests.support.like_numpy import exported, from_c, network

TABLE = np.array([2.0, 1.0, 0.0])
ROWS = np.array([[1, 3], [1, 9]], np.float32)
LARGEST = 2**31 - 1


def looked_up(x):
    return ops.take(TABLE, x - 1)


def hiding(x):
    """Return results in which a NaN from the lookup would be lost."""
    found = looked_up(x)
    floats = [found > 1, ops.where(found > 1, 5, 7), ops.nan_to_num(found), ops.sort(found)]
    inner = network(lambda y: y.astype("int32"), (2,))
    integers = [found.astype("int32"), inner(found), ops.top_k(found, 2)[1], ops.argsort(found > 1)]
    return [ops.stack(floats, 1), ops.stack(integers, 1)]


def check_hiding(floats, integers):
    np.testing.assert_array_equal(np.reshape(floats, (2, 8)), [[1, 0, 5, 7, 2, 0, 0, 2], [np.nan] * 8])
    assert np.reshape(integers, (2, 8)).tolist() == [[2, 0, 2, 0, 0, 1, 1, 0], [LARGEST] * 8]


def test_no_later_op_hides_a_bad_index_even_after_saving(tmp_path):
    network(hiding, (2,)).save(tmp_path / "model")
    check_hiding(*ad.load(tmp_path / "model").predict(ROWS))


@pytest.mark.slow
def test_exports_show_it_too(tmp_path):
    model = network(hiding, (2,))
    check_hiding(*exported(model, ROWS, tmp_path))
    check_hiding(*from_c(model, ROWS, tmp_path))
    network(lambda x: ops.where(ops.one_hot(x, 4) > 0, 5, 7), (2,)).export(tmp_path / "again.onnx")
    assert np.isnan(ad.load(tmp_path / "again.onnx").predict(ROWS)).all((1, 2)).tolist() == [False, True]


def test_an_output_of_booleans_has_no_room_for_it_and_raises(tmp_path):
    model = network(lambda x: (looked_up(x) > 1).astype("bool"), (2,))
    assert model.predict(ROWS[0]).tolist() == [True, False]
    assert model.predict([np.nan, 1]).tolist() == [False, False]
    with pytest.raises(ad.AdamasError, match=r"Row 1 of x has no answer\. An index"):
        model.predict(ROWS)
    assert exported(model, ROWS[:1], tmp_path)[0].tolist() == [[True, False]]
    with pytest.raises(Exception, match="out of data bounds"):
        exported(model, ROWS, tmp_path)


@pytest.mark.slow
def test_it_stops_training_and_a_traced_call_and_spoils_the_scores():
    model = network(lambda x: ad.Dense(1)(looked_up(x) > 1), (2,))
    assert np.isnan(model.evaluate(ROWS, np.zeros(2), loss="mse")["loss"])
    with pytest.raises(ad.AdamasError, match="An index that the network computes"):
        model.fit(ROWS, np.zeros(2), loss="mse", verbose=False)
    with pytest.raises(ad.AdamasError, match="An index that the network computes"):
        model(ad.tensor(ROWS))


@pytest.mark.slow
def test_the_padding_of_a_mask_or_of_a_bucket_passes():
    def total(x):
        steps = ad.Masking(9)(x)[..., 0]
        places = ops.take(np.arange(5.0), ops.arange_like(x, 1))
        return ((ops.take(TABLE, steps - 4) > 1) + places).sum(1)

    rows = [[1, 9], [4, 1, 4], [1, 8], [4] * 5, [4] * 6]
    found = network(total, (None, 1)).predict([np.array(row)[:, None] for row in rows])
    np.testing.assert_array_equal(found, [1, 6, np.nan, 15, np.nan])


def test_an_embedding_passes_over_the_padding_of_computed_integers():
    def pooled(x):
        return ad.Embedding(3, 1, embeddings_initializer="ones")(
            ad.Masking(-1)(x)[..., 0].astype("int32") - 1
        ).sum(1)

    assert network(pooled, (3, 1)).predict([1, 3, -1]) == 2
