"""`step` on a model with a pipeline takes raw rows, and answers in the target's units."""

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import data

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "time": np.arange(12),
        "flow": [3, None, -999, 8, 5, 2, 9, 4, 7, 6, 1, 5],
        "heat": RANDOM.normal(300, 20, 12),
        "mode": ["on", "off", "off"] * 4,
        "level": RANDOM.normal(1000, 12, 12),
    }
)
SCALING = [
    data.Missing(-999),
    data.Impute("flow", indicator=True),
    data.Log("heat"),
    data.Standardize(["heat", "level"]),
]
PIPELINES = {
    "arithmetic": [
        *SCALING,
        data.RobustScale("flow"),
        data.Window(["flow", "flow_missing", "heat"], 4, order="time"),
    ],
    "after the window": [
        *SCALING,
        data.Window(["flow", "heat", "level"], 4, horizon=1),
        data.MinMax("window"),
    ],
    "sql and categories": [
        *SCALING,
        data.Derive("power", "flow * heat"),
        data.OneHot("mode"),
        data.Window(["power", "mode"], 4),
    ],
}


def with_pipeline(steps, table=TABLE, inputs="window"):
    pipeline = data.Pipeline(steps, target="level", inputs=inputs).fit(table)
    model = ad.Sequential([ad.Input(pipeline.shape), ad.GRU(3), ad.Dense(1)], seed=0, device="cpu")
    model.pipeline = pipeline
    return model


def last_output(model, rows):
    state = None
    for row in rows:
        y, state = model.step(row, state)
    return y


@pytest.mark.filterwarnings("ignore::adamas.DataWarning")
@pytest.mark.parametrize("steps", PIPELINES.values(), ids=PIPELINES)
def test_the_rows_of_a_window_end_with_its_prediction(steps):
    model = with_pipeline(steps)
    expected = next(row for row in model.predict(TABLE) if np.isfinite(row).all())
    assert 950 < expected[0] < 1050
    rows = TABLE.drop("time").head(4)
    np.testing.assert_allclose(last_output(model, rows.to_dicts()), expected, rtol=1e-7)
    with_nan = [
        {name: np.nan if own is None else own for name, own in row.items()} for row in rows.to_dicts()
    ]
    np.testing.assert_allclose(last_output(model, with_nan), expected, rtol=1e-7)
    two_at_once = [pl.concat([row, row]) for row in rows.iter_slices(1)]
    np.testing.assert_allclose(last_output(model, two_at_once), [expected] * 2, rtol=1e-7)


def test_plain_numbers_need_no_polars_and_may_go_into_out(monkeypatch):
    model, row = with_pipeline(PIPELINES["arithmetic"]), {"flow": 2, "heat": 290.0}
    expected = model.step([row])
    monkeypatch.setattr("adamas.data.pipeline.core.PipelineCore.bind", None)
    out = np.empty(1), model.initial_state()
    assert model.step(row, out[1], out=out)[0] is out[0]
    np.testing.assert_array_equal(out[0], expected[0][0])
    np.testing.assert_array_equal(out[1], expected[1][0])


def test_columns_of_lists_and_arrays_are_taken_an_entry_at_a_time():
    values = RANDOM.normal(50, 5, (12, 4, 2))
    table = TABLE.select(
        "level", both=values, a=pl.Series(values[..., 0].tolist()), b=pl.Series(values[..., 1].tolist())
    )
    arrays = with_pipeline([data.Standardize(["both", "level"])], table, "both")
    rows = [{"both": own} for own in values[0].tolist()]
    np.testing.assert_allclose(last_output(arrays, rows), arrays.predict(table)[0], rtol=1e-7)
    lists = with_pipeline([data.Standardize(["a", "b", "level"]), data.Pad(["a", "b"])], table, "a")
    rows = [{"a": a, "b": b} for a, b in values[0]]
    np.testing.assert_allclose(last_output(lists, rows), lists.predict(table)[0], rtol=1e-7)


def test_bad_rows_get_no_confident_answer():
    model = with_pipeline(PIPELINES["arithmetic"])
    with pytest.raises(ad.AdamasError, match="heat"):
        model.step({"flow": 2})
    with pytest.raises(ad.AdamasError, match="Log takes values above 0"):
        model.step({"flow": 2, "heat": -1.0})
    with pytest.warns(ad.DataWarning, match="got no prediction"):
        y, state = model.step({"flow": 2, "heat": np.nan})
    assert np.isnan([*y, *state]).all()
    with pytest.raises(ad.AdamasError, match=r"raw values by column.*NumPy array"):
        model.step([2.0, 0.0, 290.0])
    assert abs(model.step(np.array([2.0, 0.0, 1.0]))[0]) < 10


def test_a_pipeline_that_makes_whole_sequences_says_so():
    pipeline = data.Pipeline([data.Tokenize("mode", 2)], target="level", inputs="mode").fit(TABLE)
    model = ad.Sequential([ad.Input((2,)), ad.Embedding(5, 2), ad.GRU(3), ad.Dense(1)], device="cpu")
    model.pipeline = pipeline
    with pytest.raises(ad.AdamasError, match=r"Tokenize.*Use predict"):
        model.step({"mode": "on"})
