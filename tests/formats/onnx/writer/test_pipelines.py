import json
import sys
import warnings

import numpy as np
import polars as pl
import pytest

import adamas as ad
from adamas import data
from adamas.cli import main

TRAIN = pl.DataFrame(
    {
        "time": 1.7e9 + np.arange(6),
        "site": ["north", "?", "süd", None, "north", "east"],
        "mass": [1.0, -999.0, 3.0, None, 8.0, 2.0],
        "code": [2**24 + 1, 2**24, 7, -3, 7, 0],
        "flag": [True, False, None, True, True, False],
        "y": [1e3, 2e3, 5e3, 3e3, 9e3, 4e3],
    }
)
NEW = pl.DataFrame(
    {
        "time": [1.7e9 + 0.5, None, np.inf, 1.7e9, 1.7e9, 1.7e9],
        "site": ["west", "north", "?", "east", "north", "east"],
        "mass": [2.0, 2.0, 1.0, -5.0, 2.5, 1e300],
        "code": [7, 8, None, -4, 2**40, 0],
        "flag": [None, True, False, True, True, True],
    }
)


def feed(file, table):
    """As the docs tell a caller to."""
    found = {}
    if numbers := json.loads(file.metadata.get("numbers", "[]")):
        found["numbers"] = table.select(numbers).cast(pl.Float64).to_numpy()
    if texts := json.loads(file.metadata.get("texts", "[]")):
        found["texts"] = table.select(texts).fill_null("").to_numpy()
    return found


def predicted(model, table):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ad.DataWarning)
        return model.predict(table)


def after(steps, table=TRAIN, **options):
    """A network that shows its features."""
    pipeline = data.Pipeline(steps, **options).fit(table)
    last = ad.Dense(len(options["target"])) if "target" in options else ad.Rescaling(1.0)
    model = ad.Sequential([ad.Input(pipeline.shape), last], seed=0, device="cpu")
    model.pipeline = pipeline
    return model


def one_at_a_time(model, table):
    """NaN for a row that is an error."""
    for row in table.iter_slices(1):
        try:
            yield predicted(model, row)[0]
        except ad.AdamasError:
            yield np.full(model.pipeline.shape, np.nan, np.float32)


@pytest.mark.parametrize(
    "steps",
    [
        [data.Select(["mass", "time"]), data.Missing(-999), data.Impute(indicator=True), data.Standardize()],
        [
            data.Drop(["y", "site"]),
            data.Rename({"mass": "m"}),
            data.Impute(["flag", "m"]),
            data.MinMax("time"),
        ],
        [data.Select(["mass", "time"]), data.RobustScale(), data.Impute(value=0, indicator=True)],
        [data.Select(["mass", "time", "code"]), data.RobustScale("mass"), data.RobustScale(clamp=True)],
        [data.Select("mass"), data.Missing([-999, 8]), data.Log(offset=1), data.Impute()],
        [data.Select(["mass", "flag"]), data.Cast("mass", "int"), data.Cast("flag", "float"), data.Impute()],
        [data.Select("code"), data.Missing([2**24, 2**24 + 1, 7, -3]), data.Cast("code", "bool")],
        [
            data.Select(["code", "time", "flag"]),
            data.OneHot(["code", "flag"]),
            data.Standardize(["code", "time"]),
        ],
        [data.Select(["code", "mass"]), data.Index("code", unknown="error"), data.Index("mass", most=1)],
        [data.Select(["site", "code"]), data.OneHot(), data.OneHot("code", categories=["7", "0.0"])],
        [data.Select("site"), data.Missing("?"), data.Impute("site", indicator=True), data.Index()],
        [data.Select(["site", "code"]), data.Missing("?"), data.Index(unknown="error")],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_steps_give_the_same_features_and_a_row_that_they_refuse_gives_nan(exported, steps):
    file, table = exported(model := after(steps)), pl.concat([TRAIN.drop("y"), NEW])
    wanted = np.stack(list(one_at_a_time(model, table)))
    np.testing.assert_allclose(file.run(feed(file, table))[0], wanted, rtol=1e-6, atol=1e-9, strict=True)
    assert file.metadata["preprocessing"] == "included"


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"unknown": "error"}, {"most": 3}], ids=str)
def test_usual_spellings_find_the_category_that_predict_finds(exported, options):
    model = after([data.OneHot(**options)], {"site": ["New York", "süd", "Bath", "BATH"] * 2 + ["süd"]})
    file = exported(model)
    table = pl.DataFrame({"site": ["new york", " NEW YORK", "NewYork ", "Süd", "BATH", "bath", "Ely", None]})
    np.testing.assert_array_equal(file.run(feed(file, table))[0], list(one_at_a_time(model, table)))


def test_targets_come_back_in_their_own_units_as_doubles(exported):
    steps = [data.Select("code"), data.Log("y", 2), data.Standardize(["code", "y", "time"])]
    file = exported(model := after(steps, target=["time", "y"]))
    (found,) = file.run(feed(file, TRAIN))
    np.testing.assert_allclose(found - [1.7e9, 0], model.predict(TRAIN) - [1.7e9, 0], rtol=1e-5, strict=True)


def test_an_array_column_is_an_input_of_its_own_and_indices_reach_their_embedding(exported):
    hits = np.arange(24.0).reshape(6, 2, 2)
    hits[1, 0, 0] = np.inf
    table = TRAIN.with_columns(hits=pl.Series(hits))
    steps = [data.Index("site"), data.Standardize("hits")]
    pipeline = data.Pipeline(steps, inputs={"a": "site", "b": "hits"}).fit(table[2:])
    b, a = ad.Input((2, 2), name="b"), ad.Input((1,), name="a")
    model = ad.Model([b, a], ad.Embedding(4, 2)(a) * b, device="cpu")
    model.pipeline = pipeline
    file = exported(model)
    (found,) = file.run(feed(file, table) | {"hits": hits})
    np.testing.assert_allclose(found, predicted(model, table), atol=1e-6)
    assert np.isnan(found).all(axis=(1, 2)).tolist() == [False, True, False, False, False, False]


def test_steps_that_cannot_go_are_named_and_the_bare_network_can(exported, tmp_path):
    model = after([data.Derive("twice", "2 * mass"), data.Tokenize("site", 2)], inputs=["twice", "site"])
    with pytest.raises(ad.AdamasError, match=r"step 1, Derive.*step 2, Tokenize.*preprocessing=False"):
        exported(model)
    assert not list(tmp_path.iterdir())
    file = exported(model, preprocessing=False)
    assert file.metadata == {"preprocessing": "left out"}
    assert file([[1, 2, 3]])[0].tolist() == [[1, 2, 3]]


def test_a_model_that_loads_images_takes_pixels_with_a_warning(exported):
    model = after([data.LoadImages((2, 3))], {"path": [""]})
    with pytest.warns(ad.DataWarning, match=r"step 1, LoadImages.*\(2, 3, 3\)"):
        file = exported(model)
    pixels = np.arange(18, dtype=np.float32).reshape(1, 2, 3, 3)
    np.testing.assert_array_equal(file.run({"image": pixels})[0], pixels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "lines", "flags"),
    [
        ("physics/atlas_higgs_*.csv", 1000, "--target Label --drop EventId,Weight,KaggleSet,KaggleWeight"),
        ("tables/adult.data", 7000, "--target column_15"),
        ("tables/bike_hour.csv", 1000, "--target cnt --drop dteday,casual,registered"),
    ],
)
def test_what_the_command_trains_answers_raw_rows(
    exported, shared_data, tmp_path, monkeypatch, pattern, lines, flags
):
    files, out = [], str(tmp_path / "model")
    for path in sorted(shared_data.glob(pattern)):
        (tmp_path / path.name).write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines]))
        files.append(str(tmp_path / path.name))
    monkeypatch.setattr(
        sys, "argv", ["adamas", "train", *files, *flags.split(), "--epochs", "1", "--out", out]
    )
    with pytest.raises(SystemExit, match="0"):
        main()
    file, table = exported(model := ad.load(out, "cpu")), data.read_table(files).collect()
    wanted = predicted(model, table)
    (found,) = file.run(feed(file, table))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * max(1, wanted.std()), equal_nan=False)
    assert json.loads(file.metadata.get("labels", "null")) == model.labels
