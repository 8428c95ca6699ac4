"""Rows that `fit` holds out count neither in training nor in the pipeline's statistics."""

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import data
from tests.support.networks import same_weights

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "row": np.arange(100.0),
        "size": pl.Series(np.where(np.arange(100) % 7, RANDOM.lognormal(size=100), np.nan)).fill_nan(None),
        "town": [f"town {n % 30}" for n in range(100)],
        "y": RANDOM.random(100) < 0.4,
    }
)
STEPS = [data.Filter("row % 9 > 0"), data.Impute("size"), data.Standardize("size"), data.OneHot("town")]
SHARE = {"validation": 0.25, "verbose": False}


@pytest.fixture(scope="module")
def pipeline():
    return data.Pipeline(STEPS, target="y").fit(TABLE)


def new(shape):
    return ad.Sequential([ad.Input(shape), ad.Dense(1, "sigmoid")], seed=0, device="cpu")


@pytest.mark.parametrize("kind", ["frame", "file", "unordered query"])
def test_the_statistics_are_those_of_the_training_rows(tmp_path, pipeline, held_out, kind):
    TABLE.write_csv(tmp_path / "rows.csv")
    shuffled = TABLE.lazy().sort(pl.col("row").shuffle())
    source = {"frame": TABLE, "file": tmp_path / "rows.csv", "unordered query": shuffled}[kind]
    (model := new(pipeline.shape)).fit(source, pipeline=pipeline, **SHARE)
    training = TABLE.filter(~pl.col("row").is_in(held_out[0].tolist()))
    assert len(held_out[0]) == 22
    expected = data.Pipeline(STEPS[:3], target="y").fit(training).transform(TABLE).collect()["size"]
    np.testing.assert_allclose(model.pipeline.transform(TABLE).collect()["size"], expected, atol=1e-12)
    assert model.pipeline != pipeline
    assert model.pipeline.categories("town") == pipeline.categories("town")


def test_later_and_resumed_fits_keep_the_refitted_pipeline(tmp_path, pipeline):
    whole, halves, resumed = (new(pipeline.shape) for _ in range(3))
    whole.fit(TABLE, pipeline=pipeline, epochs=2, **SHARE)
    halves.fit(TABLE, pipeline=pipeline, checkpoint=tmp_path / "run", **SHARE)
    halves.save(tmp_path / "model")
    halves.fit(TABLE, pipeline=pipeline, **SHARE)
    resumed.pipeline = pipeline
    resumed.fit(TABLE, epochs=2, checkpoint=tmp_path / "run", resume=True, **SHARE)
    assert same_weights(halves, whole)
    assert same_weights(resumed, whole)
    (loaded := ad.load(tmp_path / "model")).fit(TABLE.head(40), pipeline=pipeline, **SHARE)
    halves.fit(TABLE, pipeline=pipeline, verbose=False)
    assert loaded.pipeline == halves.pipeline == resumed.pipeline == whole.pipeline


def test_the_inputs_of_a_trained_model_do_not_shift_unless_it_gets_another_pipeline(pipeline):
    on_table, on_arrays = new(pipeline.shape), new(pipeline.shape)
    on_table.fit(TABLE, pipeline=pipeline, verbose=False)
    on_arrays.fit(*pipeline.arrays(TABLE), verbose=False)
    for model in (on_table, on_arrays):
        model.fit(TABLE, pipeline=pipeline, **SHARE)
        assert model.pipeline == pipeline
    other = pipeline.fit(larger := TABLE.with_columns(pl.col("size") * 10))
    on_table.fit(larger, pipeline=other, **SHARE)
    assert on_table.pipeline not in (pipeline, other)


def test_a_retry_after_divergence_still_refits(pipeline):
    model = ad.Sequential([ad.Input(pipeline.shape), ad.Dense(1)], seed=0, device="cpu")
    with pytest.raises(ad.DivergenceError):
        model.fit(TABLE, pipeline=pipeline, loss="mse", optimizer=ad.SGD(1e30), **SHARE)
    model.fit(TABLE, pipeline=pipeline, loss="mse", **SHARE)
    assert model.pipeline != pipeline


def test_copies_of_a_row_of_arrays_stay_on_one_side(held_out):
    x = np.tile(RANDOM.normal(size=(80, 2)).astype(np.float32), (5, 1))
    new((2,)).fit(x, x[:, 1] > 0, **SHARE)
    assert len(held_out[0]) == 100
    assert set(np.unique(held_out[0], return_counts=True)[1]) == {5}
