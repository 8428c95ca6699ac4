"""What is taken for arrays, and what for tables and images."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import adamas as ad
from adamas import data
from tests.support import processes
from tests.support.networks import classifier, points, same_weights
from tests.support.streams import no_thread_outlives_a_call, small_parts, two_inputs  # noqa: F401

X, Y = points(90)
QUIET = {"batch_size": 10, "verbose": False}
TABLE = pl.DataFrame(X * 50 + 9, schema=list("abcd")).with_columns(
    kind=pl.Series(["gull", "skua", "tern"]).gather(Y), id=pl.int_range(90)
)


@pytest.fixture(scope="module")
def pipeline():
    return data.Pipeline([data.Drop("id"), data.Standardize()], target="kind").fit(TABLE)


@pytest.fixture
def model(pipeline):
    (model := classifier()).fit(TABLE, pipeline=pipeline, **QUIET)
    return model


@pytest.fixture(
    params=[
        "list",
        "tuple",
        "rows",
        "pandas",
        "polars",
        "tensor",
        pytest.param("torch", marks=pytest.mark.slow),
    ]
)
def spelt(request):
    if request.param == "torch":
        return request.getfixturevalue("torch").tensor
    return {
        "list": np.ndarray.tolist,
        "tuple": lambda array: tuple(map(tuple, array.reshape(len(array), -1).tolist())),
        "rows": list,
        "pandas": pd.DataFrame,
        "polars": pl.DataFrame,
        "tensor": lambda array: ad.tensor(array.astype(np.float32), device="cpu"),
    }[request.param]


@pytest.fixture(scope="module")
def on_arrays():
    """For each model, the losses of a fit on plain arrays and its predictions after that."""
    results = {}
    for make, x in [(classifier, X), (two_inputs, [X[:, :2], X[:, 2:]])]:
        model = make()
        results[make] = model.fit(x, Y, **QUIET)["loss"], model.predict(x)
    return results


@pytest.mark.parametrize(
    ("pair", "rows"),
    [
        (list, 2),
        pytest.param(tuple, 2, marks=pytest.mark.slow),
        pytest.param(list, 90, marks=pytest.mark.slow),
    ],
)
def test_every_spelling_of_arrays_is_arrays(on_arrays, spelt, pair, rows):
    """Two rows are the hard case, since they could be taken for two inputs, or for x and y."""
    halves, some = [X[:, :2], X[:, 2:]], slice(rows)
    for make, spell in [
        (classifier, lambda part: spelt(X[part])),
        (two_inputs, lambda part: pair(spelt(half[part]) for half in halves)),
        (two_inputs, lambda part: {"a": spelt(halves[0][part]), "b": spelt(halves[1][part])}),
    ]:
        model, (losses, predictions) = make(), on_arrays[make]
        validation = pair([spell(some), spelt(Y[some])])
        history = model.fit(spell(slice(90)), spelt(Y), validation=validation, **QUIET)
        assert history["loss"] == pytest.approx(losses)
        assert history["val_loss"][0] == pytest.approx(model.evaluate(*validation)["loss"])
        np.testing.assert_allclose(model.predict(spell(some)), predictions[some], rtol=1e-5)


def test_a_list_of_two_is_batches_only_if_it_cannot_be_x_and_y():
    model = classifier()
    history = model.fit(X, Y, validation=[(X[:9], Y[:9]), (X[9:], Y[9:])], **QUIET)
    assert history["val_loss"][0] == pytest.approx(model.evaluate(X, Y)["loss"])
    a, b = ad.Input((2,)), ad.Input((2,))
    model, pair = ad.Model([a, b], [ad.Dense(2)(a), ad.Dense(2)(b)], seed=0), (X[:, :2], X[:, 2:])
    history = model.fit(pair, pair, loss="mse", validation=[pair, pair], **QUIET)
    assert history["val_loss"][0] == pytest.approx(model.evaluate(pair, pair)["loss"])


def test_a_table_gives_what_its_arrays_give(pipeline, tmp_path):
    (x, y), expected, found = pipeline.arrays(TABLE), classifier(), classifier()
    paths = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
    TABLE[:40].write_parquet(paths[0])
    TABLE[40:].write_parquet(paths[1])
    history = expected.fit(x, y, shuffle=False, validation=(x, y), **QUIET)
    own = found.fit(paths, pipeline=pipeline, shuffle=False, validation=paths, **QUIET)
    assert own["val_loss"] == pytest.approx(history["val_loss"])
    assert same_weights(found, expected)
    shards, reordered = data.prepare(paths, tmp_path / "s", pipeline), TABLE[TABLE.columns[::-1]]
    for source in (paths, reordered, TABLE.lazy(), TABLE.to_dicts(), TABLE.to_dict(as_series=False), shards):
        assert found.evaluate(source) == pytest.approx(expected.evaluate(x, y))
        np.testing.assert_allclose(found.predict(source), expected.predict(x), rtol=1e-5)
        table = found.predict_table(source).collect()
        assert table["prediction"].to_list() == [found.labels[n] for n in expected.predict(x).argmax(1)]
        np.testing.assert_allclose(table["probability_skua"], expected.predict(x)[:, 1], rtol=1e-5)
    np.testing.assert_allclose(found.predict(TABLE.row(3, named=True)), expected.predict(x[3]), rtol=1e-5)
    assert found.predict_table(TABLE, keep="id").collect()["id"].to_list() == list(range(90))
    assert found.predict(TABLE[:0]).shape == (0, 3)


def test_tables_in_an_iterable_never_slip_past_the_pipeline(model):
    frame = TABLE[list("abcd")]
    for call, item in [(model.predict, frame), (model.evaluate, (frame, Y)), (model.fit, (frame, Y))]:
        with pytest.raises(ad.AdamasError, match="past the model's pipeline"):
            call(iter([item]))


def test_a_bad_row_is_named_by_its_number_in_the_table_before_any_filter():
    table = {"a": range(200), "y": [0.5] * 150 + [7.5] * 50}
    pipeline = data.Pipeline([data.Filter("a >= 100")], target="y").fit(table)
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1, "sigmoid")])
    model.pipeline = pipeline
    for call in (model.fit, model.evaluate):
        with pytest.raises(ad.AdamasError, match=r"Row 150 has target 7\.5"):
            call(table, loss="binary_cross_entropy")


def test_a_regression_answers_in_its_own_units(tmp_path):
    table = pl.DataFrame({"a": np.arange(50.0), "y": 1.7e9 + np.arange(50.0)})
    pipeline = data.Pipeline([data.Standardize(["a", "y"])], target="y").fit(table)
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1)])
    model.set_weights([[[1]], [0]])
    model.pipeline = pipeline
    for source in (table, data.prepare(table, tmp_path / "s", pipeline)):
        assert abs(model.predict(source)[:, 0] - table["y"].to_numpy()).max() < 1e-4
        assert (model.predict_table(source).collect()["prediction"] - table["y"]).abs().max() < 1e-4
    assert model.predict(np.array([[2.0]])) == 2


def test_ragged_columns_can_be_predicted_from():
    table = {"hits": [[1.0], [1.0, 2.0]], "y": [0.5, 1.5]}
    pipeline = data.Pipeline([data.Pad("hits", 2)], target="y", inputs="hits").fit(table)
    model = ad.Sequential([ad.Input(pipeline.shape), ad.Flatten(), ad.Dense(1)])
    model.pipeline = pipeline
    np.testing.assert_array_equal(model.predict(table), model.predict(pipeline.arrays(table)[0]))


@pytest.mark.parametrize("labels", [["gull", "skua", "tern"], [1, 2, 3]])
def test_class_weights_of_a_table_go_by_label(labels):
    table = TABLE.with_columns(kind=pl.Series(labels).gather(Y))
    pipeline = data.Pipeline([data.Drop("id"), data.Standardize()], target="kind").fit(table)
    expected, found = classifier(), classifier()
    expected.fit(*pipeline.arrays(table), class_weight={0: 4}, shuffle=False, **QUIET)
    found.fit(table, pipeline=pipeline, class_weight={labels[0]: 4}, shuffle=False, **QUIET)
    assert same_weights(found, expected)
    with pytest.raises(ad.AdamasError, match="but the labels are"):
        found.fit(table, class_weight={"auk": 2})


def test_the_pipeline_and_the_labels_go_wherever_the_model_goes(pipeline, tmp_path):
    model, paths = classifier(), [tmp_path / name for name in ("saved", "run", "best")]
    settings = QUIET | {"checkpoint": paths[1], "callbacks": [ad.ModelCheckpoint(paths[2], monitor="loss")]}
    model.fit(TABLE, pipeline=pipeline, **settings)
    model.save(paths[0])
    (resumed := classifier()).fit(TABLE, resume=True, **settings)
    for other in (*map(ad.load, paths), pickle.loads(pickle.dumps(model)), resumed, model.to("cpu")):
        assert (other.pipeline, other.labels) == (pipeline, ["gull", "skua", "tern"])
        np.testing.assert_allclose(other.predict(TABLE), model.predict(TABLE), rtol=1e-5)


def test_labels_that_were_set_outlast_a_resume_and_a_pipeline_with_no_target(tmp_path):
    model, resumed = classifier(), classifier()
    model.labels = "x", "y", "z"
    model.fit(X, Y, checkpoint=tmp_path / "run", **QUIET)
    resumed.fit(X, Y, epochs=2, checkpoint=tmp_path / "run", resume=True, **QUIET)
    model.fit(X, Y, pipeline=data.Pipeline(inputs=list("abcd")).fit(TABLE), **QUIET)
    assert model.labels == resumed.labels == ad.load(tmp_path / "run").labels == ["x", "y", "z"]


def test_a_refused_call_leaves_the_pipeline_and_the_labels(model, pipeline, tmp_path):
    other = data.Pipeline([data.Drop("id")], target="kind", labels=["tern", "skua", "gull"]).fit(TABLE)
    shards, weights = data.prepare(TABLE, tmp_path / "s", other), model.get_weights()
    (named := classifier()).labels = model.labels
    for call, message in [
        (lambda: model.fit(TABLE, pipeline=other, batch_size=0), "batch_size"),
        (lambda: model.fit(TABLE, pipeline=other, validation=TABLE.drop("a")), "In the validation data"),
        (lambda: model.fit(TABLE, pipeline=data.Pipeline(target="kind")), "not fitted"),
        (lambda: model.fit(TABLE, pipeline=data.Pipeline(target="kind").fit(TABLE)), "rows of shape"),
        (lambda: model.fit(TABLE, Y), "bring their own"),
        (lambda: model.fit(shards), "another pipeline"),
        (lambda: model.predict(shards), "another pipeline"),
        (lambda: named.evaluate(shards), "have the labels"),
        (lambda: classifier().fit(TABLE), "needs a fitted pipeline"),
        (lambda: setattr(model, "labels", "abc"), "its pipeline's"),
    ]:
        with pytest.raises(ad.AdamasError, match=message):
            call()
    assert (model.pipeline, model.labels) == (pipeline, pipeline.labels)
    assert same_weights(model, weights)


@pytest.mark.slow
def test_arrays_and_iterables_need_no_polars(model, tmp_path):
    model.save(path := tmp_path / "model")
    output = processes.output_of(f"""
        import sys
        assert "polars" not in sys.modules
        sys.modules["polars"] = None
        model, (x, y) = ad.load({str(path)!r}), networks.points(90)
        print(model.predict(x).argmax(1).tolist())
        model.fit(x, y, 10, verbose=False, validation=0.2)
        model.fit([(x, y)], batch_size=10, verbose=False)
        model.save({str(path)!r})
        try:
            model.predict({{"a": 1}})
        except ad.AdamasError as error:
            print(error)
    """)
    assert output.startswith(str(model.predict(X).argmax(1).tolist()))
    assert "needs polars" in output
    assert ad.load(path).pipeline == model.pipeline


@pytest.fixture
def shades(tmp_path):
    for shade in range(0, 240, 20):
        (folder := tmp_path / "shades" / ("dark" if shade < 120 else "light")).mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (5, 7), shade).save(folder / f"{shade:03}.png")
    return tmp_path / "shades"


def viewer(classes=2):
    layers = [ad.Rescaling(1 / 128, -1), ad.Flatten(), ad.Dense(classes, "softmax")]
    return ad.Sequential([ad.Input((2, 2, 1)), *layers], seed=0, device="cpu")


def test_images_train_from_their_folder_and_are_answered_in_order(shades):
    model, expected, paths = viewer(), viewer(), sorted(shades.rglob("*.png"))
    x = np.arange(0, 240, 20, np.uint8).repeat(4).reshape(12, 2, 2, 1)
    model.fit(shades, shuffle=False, **QUIET)
    expected.fit(x, x[:, 0, 0, 0] // 120, shuffle=False, **QUIET)
    assert same_weights(model, expected)
    assert model.labels == ["dark", "light"]
    for each in (model, expected):
        np.testing.assert_allclose(each.predict(shades), expected.predict(x), rtol=1e-5)
        np.testing.assert_allclose(each.predict(paths[::-1]), expected.predict(x)[::-1], rtol=1e-5)
        assert each.evaluate(shades) == pytest.approx(expected.evaluate(x, x[:, 0, 0, 0] // 120))
    with pytest.raises(ad.AdamasError, match="There are 2 labels"):
        viewer(3).evaluate(shades)


def test_a_fit_that_is_left_with_no_rows_first_warns_why(shades, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no image")
    step = data.LoadImages((2, 2), 1, unreadable="skip")
    pipeline = data.Pipeline([step], target="label", inputs="image").fit(shades)
    table = pl.DataFrame({"path": [str(broken)], "label": pipeline.labels[:1]})
    with pytest.warns(ad.DataWarning, match="broken.png"), pytest.raises(ad.AdamasError, match="no rows"):
        viewer().fit(table, pipeline=pipeline)


def test_an_unreadable_image_is_named_or_skipped(shades):
    (shades / "dark" / "040.png").write_bytes(b"no image")
    for call in (viewer().fit, viewer().evaluate, viewer().predict):
        with pytest.raises(ad.AdamasError, match=r"040\.png"):
            call(shades)
    step, model = data.LoadImages((2, 2), 1, unreadable="skip"), viewer()
    pipeline = data.Pipeline([step], target="label", inputs="image").fit(shades)
    with pytest.warns(ad.DataWarning, match=r"040\.png"):
        model.fit(shades, pipeline=pipeline, **QUIET)
    with pytest.warns(ad.DataWarning):
        assert np.isnan(model.predict(shades)).any(axis=1).tolist() == [row == 2 for row in range(12)]


def test_the_advice_to_skip_unreadable_images_can_be_followed_in_every_call(tmp_path):
    for name in ("dark/1.png", "dark/2.png", "light/1.png", "light/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2), len(name) * 9).save(tmp_path / name)
    model = ad.Sequential([ad.Input((2, 2, 1)), ad.Flatten(), ad.Dense(2, "softmax")], seed=0)
    calls = [
        lambda **choice: np.isnan(model.predict(tmp_path, **choice)).any(axis=1).sum() == 1,
        lambda **choice: model.predict_table(tmp_path, **choice).collect()["prediction"].null_count() == 1,
        lambda **choice: model.evaluate(tmp_path, **choice)["loss"] >= 0,
        lambda **choice: model.fit(tmp_path, verbose=False, **choice)["loss"][0] >= 0,
    ]
    (tmp_path / "light/3.png").write_bytes((tmp_path / "light/2.png").read_bytes()[:40])
    for call in calls:
        with pytest.raises(ad.AdamasError, match='unreadable="skip"'):
            call()
        with pytest.warns(ad.DataWarning, match=r"3\.png"):
            assert call(unreadable="skip")
