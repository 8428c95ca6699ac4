import gc
from functools import partial

import numpy as np
import pandas as pd
import pytest

from adamas import keras
from tests.keras_backend.training.linear import (
    KERNEL,
    X,
    Y,
    assert_kernel,
    batches,
    dense,
    fit,
    linear,
    trained,
)


class Dataset(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, number):
        return X[batches()[number]], Y[batches()[number]]


SOURCES = {
    "float64 in Fortran's order": lambda: (np.asfortranarray(X, float), Y.astype(float)),
    "pandas": lambda: (pd.DataFrame(X), pd.Series(Y[:, 0])),
    "tensors": lambda: (keras.ops.array(X) * 1, keras.ops.array(Y)),
    "a generator": lambda: (((X[rows], Y[rows]) for rows in batches()),),
    "a PyDataset": lambda: (Dataset(),),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_trains_alike(source):
    model = linear()
    fit(model, *SOURCES[source]())
    assert_kernel(model, trained(batches())[0])


def test_building_a_model_does_not_reorder_a_dataset_with_workers():
    model = keras.Sequential([dense()])
    np.testing.assert_allclose(model.predict(Dataset(workers=2), verbose=0), X @ KERNEL, rtol=1e-5)


def test_inputs_and_outputs_may_be_nested():
    class Pair(keras.Model):
        def call(self, x):
            return {"sum": x["a"] + x["b"][0], "is_large": x["b"][0] > 1, "nothing": x["b"][1]}

    outputs = Pair().predict({"a": X[:8], "b": [np.arange(8)[:, None], None]}, batch_size=4, verbose=0)
    np.testing.assert_allclose(outputs["sum"], X[:8] + np.arange(8)[:, None], rtol=1e-6)
    assert outputs["is_large"].tolist() == [[False]] * 2 + [[True]] * 6
    assert outputs["nothing"] is None


def test_data_without_rows_is_refused():
    with pytest.raises(ValueError, match="no rows"):
        fit(linear(), X[:0], Y[:0])


@pytest.mark.parametrize("size", [-1, 2.5])
def test_a_batch_size_that_is_no_count_is_refused(size):
    with pytest.raises(ValueError, match="batch_size must be a whole number"):
        fit(linear(), batch_size=size)


def test_many_steps_start_few_garbage_collections_which_could_swallow_an_interrupt(request):
    model, x, y = linear(), np.tile(X, (20_000, 1)), np.tile(Y, (20_000, 1))
    fit(model)
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(700)  # This is Python's default, which the tests raise.
    before = gc.get_stats()[0]["collections"]
    fit(model, x, y)
    assert gc.get_stats()[0]["collections"] - before < 10
