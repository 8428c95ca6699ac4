"""Every source of data reaches a user's step, in the form in which the user gave it."""

import numpy as np
import polars as pl
import pytest
from PIL import Image

import adamas as ad
from adamas import data
from tests.support.networks import points

X, LABELS = points(20)
TABLE = pl.DataFrame(X, list("abcd")).with_columns(kind=pl.Series(np.array(["p", "q", "r"])[LABELS]))


def encoder(shape=(4,), outputs=2):
    return ad.Sequential([ad.Input(shape), ad.Flatten(), ad.Dense(outputs)], seed=0)


def totals(model, *arguments, **options):
    """Fit with a step that counts its batches. Return the mean of each array that it got, by its place."""
    count = ad.Weight(0.0)

    def step(x, y):
        count.assign(count + 1)
        arrays = {"x": x, "y": y}
        for name, part in list(arrays.items()):
            if isinstance(part, list | dict):
                keys = part if isinstance(part, dict) else range(len(part))
                arrays |= {name: None} | {f"{name}{key}": part[key] for key in keys}
        return {
            f"{name} {array.shape[1:]}": (array * 1).mean()
            for name, array in arrays.items()
            if array is not None
        }

    history = model.fit(*arguments, batch_size=10, step=step, verbose=False, **options)
    return {name: pytest.approx(results[-1], abs=1e-6) for name, results in history.items()}


def test_arrays_keep_their_shapes_and_their_nesting():
    y = {"kept": LABELS > 0, "grid": X.reshape(20, 2, 2).astype(float)}
    assert totals(encoder(), [X, LABELS], y) == {
        "x0 (4,)": X.mean(),
        "x1 ()": LABELS.mean(),
        "ykept ()": np.mean(LABELS > 0),
        "ygrid (2, 2)": X.mean(),
    }


def test_a_short_list_of_arrays_may_be_the_rows_of_one():
    assert totals(encoder(), list(X[:10]), list(X[:10])) == {"x (4,)": X[:10].mean(), "y (4,)": X[:10].mean()}


@pytest.mark.parametrize(
    "source",
    [X, X.tolist(), pl.DataFrame(X), lambda: iter([X[:3], X[3:]]), lambda: [(X[:3],), (X[3:],)]],
    ids=["array", "lists", "frame", "batches", "tuples"],
)
def test_y_may_be_absent_in_training_and_in_validation(source):
    assert totals(encoder(), source, validation=source) == {"x (4,)": X.mean(), "val_x (4,)": X.mean()}


def test_later_batches_are_matched_by_their_keys_and_their_columns():
    frame, model = pl.DataFrame(X * [1, 0, 0, 0], list("abcd")), encoder((7,))
    slope = ad.Weight(0.0)

    def step(x, y):
        slope.assign(slope + 1)
        return {"a": x[:, 0].mean(), "one": y["one"].mean()}

    y = {"one": np.ones(20), "two": np.full(20, 2.0)}
    batches = [(frame, y), (frame.select(*"dcba"), dict(reversed(y.items())))]
    history = model.fit(batches, batch_size=10, step=step, verbose=False)
    assert history == {"a": [pytest.approx(X[:, 0].mean())], "one": [1]}
    with pytest.raises(
        ad.AdamasError, match="batch 1: y is absent, but in the first rows it was a dictionary"
    ):
        model.fit([(frame, y), (frame,)], batch_size=10, step=step, verbose=False)


def test_shards_may_have_a_dictionary_for_y_or_none(tmp_path):
    labelled = data.prepare([(X, {"label": LABELS})], tmp_path / "labelled")
    assert totals(encoder(), labelled) == {"x (4,)": X.mean(), "ylabel ()": LABELS.mean()}
    data.prepare([(X,)], tmp_path / "bare")
    assert totals(encoder(), tmp_path / "bare") == {"x (4,)": X.mean()}
    with pytest.raises(ad.AdamasError, match="The shards have no targets"):
        encoder().fit(tmp_path / "bare", loss="mse")


@pytest.mark.slow
def test_a_model_keeps_as_much_of_a_pipeline_as_suits_it(tmp_path):
    pipeline = data.Pipeline([data.Standardize()], target="kind").fit(TABLE)
    classifier, embedding, generator = encoder(outputs=3), encoder(outputs=5), encoder((2,), 4)
    for model in (classifier, embedding, generator):
        assert totals(model, TABLE, pipeline=pipeline) == {"x (4,)": 0, "y ()": LABELS.mean()}
    assert (classifier.pipeline, classifier.labels) == (pipeline, ["p", "q", "r"])
    assert (generator.pipeline, embedding.labels) == (None, None)
    embedding.save(tmp_path / "model")
    expected = embedding.predict(pipeline.arrays(TABLE)[0])
    assert np.array_equal(ad.load(tmp_path / "model").predict(TABLE.drop("kind")), expected)


@pytest.mark.slow
def test_a_pipeline_needs_no_target():
    model, pipeline = encoder(), data.Pipeline([data.Drop("kind"), data.Standardize()]).fit(TABLE)
    with pytest.raises(ad.AdamasError, match="The pipeline has no target"):
        model.fit(TABLE, pipeline=pipeline, loss="mse")
    results = totals(model, TABLE, pipeline=pipeline, validation=0.5)
    assert results["x (4,)"] == 0  # The statistics are those of the rows that were not held out.
    assert model.pipeline.arrays(TABLE)[0].shape == (20, 4)


@pytest.mark.slow
def test_a_folder_of_images_serves_an_encoder_and_a_generator_with_its_labels_or_without(tmp_path):
    for number in range(10):
        (folder := tmp_path / "abc"[number % 3]).mkdir(exist_ok=True)
        Image.new("L", (2, 2), 10 * number).save(folder / f"{number}.png")
    generator = ad.Sequential([ad.Input((3,)), ad.Dense(4), ad.Reshape((2, 2, 1))])
    embedding = encoder((2, 2, 1))
    for model in (generator, embedding, embedding):
        assert totals(model, tmp_path) == {"x (2, 2, 1)": 45, "y ()": 0.9}
    assert embedding.predict(tmp_path / "a").shape == (4, 2)
    assert totals(encoder((2, 2, 1)), tmp_path / "a") == {"x (2, 2, 1)": 45}


def test_held_out_rows_are_stratified_by_a_label_and_then_mixed():
    model, count, labels = encoder(), ad.Weight(0.0), np.repeat([0, 1], 200)

    def step(x, y):
        count.assign(count + 1)
        return {"share": y["label"].mean(), "spread": y["label"].var()}

    y = {"mass": np.arange(400.0), "label": labels}
    history = model.fit(points(400)[0], y, 10, step=step, validation=0.25, verbose=False)
    assert history["val_share"] == [pytest.approx(0.5)]
    assert history["val_spread"][0] > 0.15


@pytest.mark.parametrize("rows", [3, 20])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist])
def test_sequences_that_differ_in_length_are_refused(rows, convert):
    model = ad.Sequential([ad.Input((None, 2)), ad.Dense(1)])
    x = [convert(np.ones((2 + row, 2))) for row in range(rows)]
    with pytest.raises(ad.AdamasError, match=r"rows of x differ in length.*Pad them"):
        model.fit(x, np.ones(rows), step=lambda x, y: model(x).mean(), verbose=False)
