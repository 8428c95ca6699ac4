"""What a model with a pipeline does by default with metrics, unnamed values, queries and new heads."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import adamas as ad
from adamas import data
from adamas.training.inputs import pipelines

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame({"a": RNG.normal(50, 5, 60), "y": RNG.uniform(100, 900, 60), "w": RNG.uniform(1, 2, 60)})
ERRORS = ["mae", "mse", "rmse", "r2"]


def line(width=1):
    return ad.Sequential([ad.Input((width,)), ad.Dense(1, name="line")], seed=0)


def pipeline_of(*steps, table=TABLE, **settings):
    steps = [*steps, data.Standardize(["a", "y"])]
    return data.Pipeline(steps, target="y", inputs="a", **settings).fit(table)


def fitted(pipeline, table=TABLE, model=None, **settings):
    model = model or line()
    return model, model.fit(table, pipeline=pipeline, loss="mse", verbose=False, **settings)


@pytest.mark.parametrize("steps", [[], [data.Log("y")]])
def test_errors_on_a_table_are_in_the_targets_units(steps):
    pipeline = pipeline_of(*steps, weight="w")
    model, history = fitted(pipeline, metrics=ERRORS, validation=TABLE)
    y, w = TABLE["y"].to_numpy(), TABLE["w"].to_numpy()
    errors = model.predict(TABLE)[:, 0] - y
    mse, variance = (np.average(each**2, weights=w) for each in (errors, y - np.average(y, weights=w)))
    expected = [np.average(abs(errors), weights=w), mse, mse**0.5, 1 - mse / variance]
    results = model.evaluate(TABLE)
    assert [results[name] for name in ERRORS] == pytest.approx(expected, rel=1e-5)
    assert [history[f"val_{name}"][-1] for name in ERRORS] == pytest.approx(expected, rel=1e-5)
    assert history["mae"][-1] == pytest.approx(expected[0], rel=0.05)

    x, scaled, weights = pipeline.arrays(TABLE)
    of_arrays = model.evaluate(x, scaled, sample_weight=weights)
    assert of_arrays["loss"] == pytest.approx(results["loss"]) == pytest.approx(of_arrays["mse"])


@pytest.mark.parametrize("was_scaled", [False, True])
def test_a_resumed_run_keeps_the_units_of_its_history(tmp_path, monkeypatch, was_scaled):
    settings = {"metrics": ["mae"], "checkpoint": tmp_path / "run", "resume": True, "validation": 0.2}
    with monkeypatch.context() as patch:
        if was_scaled:  # As in a checkpoint of version 3.
            patch.setattr(pipelines, "in_target_units", lambda objective, _: objective)
        fitted(pipeline_of(), **settings)
    fitted(pipeline_of(), epochs=2, **settings)
    history = fitted(pipeline_of(), epochs=3, **settings)[1]
    assert [error < 10 for error in history["mae"] + history["val_mae"]] == [was_scaled] * 6


@pytest.mark.parametrize("x", [[50.0], [[50], [51]], ((50.0,),), pd.Series([50.0, 51]), TABLE["a"]], ids=repr)
def test_unnamed_values_do_not_skip_the_pipeline(x):
    model, y = fitted(pipeline_of())[0], np.zeros(len(x))
    for call in (lambda *_: model.predict(x), model.evaluate, model.fit, model.gradients):
        with pytest.raises(ad.AdamasError, match="may be raw or transformed"):
            call(x, y)


def test_a_pandas_row_is_a_raw_row():
    model, row = fitted(pipeline_of())[0], TABLE.to_pandas().iloc[3]
    assert model.predict(row) == model.predict(TABLE)[3]


def test_a_query_keeps_how_its_file_was_read(tmp_path):
    TABLE.write_csv(path := tmp_path / "t.csv")
    query = data.read_table(path, missing=[-999]).filter(pl.col("y") > 200).drop("w").sort("y").limit(40)
    model = fitted(pipeline_of(data.Impute("a"), table=query), query)[0]
    assert model.predict({"a": -999}) == model.predict({"a": None})


@pytest.mark.parametrize("cells", [["$5", "$6"], ["5%", "6%"], ["2010-01", "2010-02"]])
def test_a_column_that_was_text_in_training_keeps_its_spelling(tmp_path, cells):
    pl.DataFrame({"kind": cells * 5, "n": range(10)}).write_csv(path := tmp_path / "t.csv")
    as_text = data.read_table(path, types={"kind": str})
    pipeline = data.Pipeline([data.OneHot()], target="n").fit(as_text)
    assert pipeline.arrays(data.read_table(path))[0].tolist() == [[1, 0], [0, 1]] * 5
    with pytest.raises(ad.AdamasError, match=r"types=\{'kind': str\}"):
        pipeline.arrays(data.read_table(path).head(4))
    assert pipeline.arrays(as_text.head(2))[0].tolist() == [[1, 0], [0, 1]]


def test_a_new_head_refits_any_pipeline_but_that_of_its_base():
    def pipeline_after(base, pipeline):
        model = base.with_head([ad.Dense(1)], after="line", seed=0)
        return fitted(pipeline, model=model, validation=0.2)[0].pipeline

    own, other = pipeline_of(), pipeline_of(data.Log("y"))
    base, refitted = fitted(own)[0], fitted(own, validation=0.2)[0]
    assert pipeline_after(base, own) == own
    assert pipeline_after(refitted, own) == pipeline_after(line(), own) == refitted.pipeline != own
    assert pipeline_after(base, other) == fitted(other, validation=0.2)[0].pipeline != other
