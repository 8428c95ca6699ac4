from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import data
from tests.support.c_programs import SANITIZED, Program, difference

pytestmark = pytest.mark.slow


def table(rows=40):
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "time */": 1.7e9 + np.arange(rows),
            "mass": np.where(np.arange(rows) % 5, random.uniform(1, 9, rows), -999),
            "gear": random.choice([2, 3, 7], rows),
            "price": random.uniform(1, 3, rows),
        }
    )


def fitted(steps, rows):
    pipeline = data.Pipeline(steps, target="price").fit(rows)
    model = ad.Sequential([ad.Input(pipeline.shape), ad.Dense(4, "tanh"), ad.Dense(1)], seed=0, device="cpu")
    model.pipeline = pipeline
    return model, pipeline


def test_raw_columns_give_the_targets_own_units():
    steps = [
        data.Missing(-999),
        data.OneHot("gear"),
        data.Log(["mass", "price"], offset=1),
        data.Impute("mass", indicator=True),
        data.Standardize(["time */", "price"]),
        data.MinMax("mass"),
    ]
    model, pipeline = fitted(steps, rows := table())
    model.export("m.c")
    assert "[0] time <U+002A><U+002F>\n *   [1] mass\n *   [2] gear\n" in Path("m.h").read_text()
    program = Program(SANITIZED)
    assert difference(program(rows.drop("price").to_numpy()), model.predict(rows)) < 1e-5

    raw = [[1.7e9, np.nan, 3], [1.7e9, 2, np.nan], [np.nan, 2, 3], [1.7e9, -5, 3], [1e300, 2, 3]]
    found = program(raw)
    missing = pl.DataFrame({"time */": [1.7e9] * 2, "mass": [None, 2.0], "gear": [3, None]})
    assert difference(found[:2], model.predict(missing)) < 1e-5
    assert found["code"][2:].tolist() == [1, 1, 1]
    assert np.isnan(found["output"][2:]).all()

    model.export("m.c", preprocessing=False)
    x = pipeline.arrays(rows)[0]
    assert difference(Program()(x), model.predict(x)) < 1e-5


def test_robust_scaling_clips_and_clamps_but_refuses_an_infinity():
    steps = [
        data.Missing(-999),
        data.RobustScale(["time */", "mass"]),
        data.RobustScale("gear", clamp=True),
        data.Impute("mass", value=0, indicator=True),
    ]
    model, _ = fitted(steps, table())
    model.export("m.c")
    raw = np.array([[1.7e9 + 3, 2, 3], [1e308, np.nan, 99], [0, -999, -1e308], [1.7e9, np.inf, 3]])
    found = Program(SANITIZED)(raw)
    assert (
        difference(found[:3], model.predict(pl.DataFrame(raw[:3], ["time */", "mass", "gear"], orient="row")))
        < 1e-5
    )
    assert found["code"][3] == 1


def test_steps_that_cannot_be_exported_are_all_named():
    rows = table().with_columns(site=pl.Series(["north", "south"] * 20))
    model, _ = fitted([data.Derive("root", "sqrt(gear)"), data.Tokenize("site", 2)], rows)
    with pytest.raises(ad.AdamasError, match=r"(?s)Derive.*Tokenize.*preprocessing=False"):
        model.export("m.c")
    assert not list(Path().iterdir())


def test_columns_go_to_several_inputs_and_an_embedding():
    rows = table().with_columns(pair=pl.concat_arr("mass", "price"), kind=pl.col("price") > 2)
    steps = [data.Index("gear", unknown="error"), data.Standardize("pair")]
    pipeline = data.Pipeline(steps, target="kind", inputs={"a": "pair", "b": "gear"}).fit(rows)
    a, b = ad.Input((2,), name="a"), ad.Input((1,), name="b")
    joined = ad.Concatenate()([a, ad.Flatten()(ad.Embedding(4, 3)(b))])
    model = ad.Model([a, b], ad.Dense(2, "softmax")(joined), seed=0, device="cpu")
    model.pipeline = pipeline
    model.export("m.c")
    program = Program()
    assert difference(program(rows["gear", "mass", "price"].to_numpy()), model.predict(rows)) < 1e-5
    assert program([[4, 1, 1]])["code"].tolist() == [1]


SITES = ["New York", "süd", "Straße", "Москва", "서울", "Bath", "BATH", "?", 'a"*/\\']
SPELLED = ["new york", " NEWyork\t", "New\xa0York", "SÜD", "su\u0308d", "STRASSE", "мОСКВА", "서 울", "sud"]


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"unknown": "error"}, {"most": 8}], ids=str)
@pytest.mark.filterwarnings("ignore::adamas.DataWarning")
def test_text_finds_the_category_that_predict_finds(options):
    rows = table(18).select("gear", "price", site=pl.Series(SITES * 2), kind=pl.Series(["x", None] * 9))
    steps = [data.Missing("?"), data.OneHot("site", **options), data.Impute("kind", indicator=True)]
    model, _ = fitted([*steps, data.Index("kind")], rows)
    model.export("m.c")
    sites = [*SITES, *SPELLED, "bath", "\uff2eew York", "New", "New Yorker", "🙂", None]
    new = pl.DataFrame({"gear": 2, "site": sites, "kind": (["x", None, "X"] * 9)[: len(sites)]})
    found = Program(SANITIZED)(new.select("gear").to_numpy(), new["site", "kind"].rows())
    for row, own in zip(new.iter_slices(1), found, strict=True):
        try:
            wanted = model.predict(row)[0]
        except ad.AdamasError:
            wanted = [np.nan]
        np.testing.assert_allclose(own["output"], wanted, atol=1e-5, err_msg=repr(row["site"][0]))


def test_a_table_of_text_alone_has_no_array_of_numbers():
    rows = table(9).select("price", site=pl.Series(SITES))
    model, _ = fitted([data.OneHot("site")], rows)
    model.export("m.c")
    assert difference(Program()(rows.select("site").rows()), model.predict(rows)) < 1e-5


def recurrent(steps, rows, inputs):
    pipeline = data.Pipeline(steps, target="price", inputs=inputs).fit(rows)
    model = ad.Sequential([ad.Input(pipeline.shape), ad.GRU(3), ad.Dense(1)], seed=0, device="cpu")
    model.pipeline = pipeline
    model.export("m.c")
    return model


@pytest.mark.filterwarnings("ignore:4 rows got no prediction")
def test_a_step_takes_the_raw_rows_of_a_window_and_answers_in_the_targets_units():
    rows = table(5).with_columns(pl.col("price") + 1000, site=pl.Series(SITES[:5]))
    steps = [data.Missing(-999), data.Impute(), data.Standardize(["time */", "price"]), data.OneHot("site")]
    steps += [data.Window(["site", "mass", "time */"], 5, order="time */"), data.RobustScale("window")]
    model = recurrent(steps, rows, "window")
    program = Program(SANITIZED, "step")
    raw, texts = rows["time */", "mass"].to_numpy(), rows.select("site").rows()
    assert difference(program(raw, texts)[-1:], model.predict(rows)[-1:]) < 1e-5
    raw[2, 0] = np.inf
    assert program(raw, texts)["code"].tolist() == [0, 0, 1, 1, 1]


def test_a_column_of_sequences_gets_both_functions():
    signal = np.random.default_rng(0).normal(500, 50, (6, 4, 2))
    rows = table(6).select("price", signal=pl.Series(signal))
    model = recurrent([data.Standardize(["signal", "price"])], rows, "signal")
    wanted = model.predict(rows)
    assert difference(Program()(signal), wanted) < 1e-5
    assert difference(Program(verb="step")(signal[0])[-1:], wanted[:1]) < 1e-5


def test_a_step_takes_one_entry_of_each_padded_list_as_it_does_in_python():
    rows = table(2).select("price", px=pl.Series([[5.0, 9, 7], [6]]), py=pl.Series([[1.0, 2, 4], [3]]))
    model = recurrent([data.Standardize(["px", "price"]), data.Pad(["px", "py"])], rows, "px")
    found, state = Program(verb="step")([[5, 1], [9, 2]]), None
    for own, entry in zip(found, [{"px": 5.0, "py": 1.0}, {"px": 9.0, "py": 2.0}], strict=True):
        wanted, state = model.step(entry, state)
        np.testing.assert_allclose(own["output"], wanted, atol=1e-5)
        np.testing.assert_allclose(own["state"], state, atol=1e-5)
