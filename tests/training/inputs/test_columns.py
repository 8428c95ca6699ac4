"""A model that is trained on frames keeps their column names, and binds later frames by them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import adamas as ad
from tests.support.networks import same_weights

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
Y = X[:, :2] * [2, -3]
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
SHUFFLED = {"c": X[:, 2], "extra": ["text"] * 40, "a": X[:, 0], "b": X[:, 1]}
FRAMES = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"]
)


def trained(x, y=Y, **options):
    model = ad.Sequential([ad.Input((3,)), ad.Dense(2)], seed=0, device="cpu")
    model.fit(x, y, loss="mse", verbose=False, **options)
    return model


@FRAMES
def test_reordered_columns_give_the_same_results_in_every_call(frame):
    model, on_arrays, other = trained(frame(COLUMNS)), trained(X), frame(SHUFFLED)
    expected = on_arrays.predict(X)
    assert (model.predict(other) == expected).all()
    assert (model.predict(X) == expected).all()
    assert (model.predict(lambda: iter([other])) == expected).all()
    assert (model.predict_table(other).collect().to_numpy() == expected).all()
    assert model.evaluate(other, Y) == model.evaluate(lambda: iter([(other, Y)])) == on_arrays.evaluate(X, Y)
    assert model.gradients(other, Y)[0] == on_arrays.gradients(X, Y)[0]
    history = model.fit(other, Y, validation=(other, Y), verbose=False)
    assert history == on_arrays.fit(X, Y, validation=(X, Y), verbose=False)
    assert model.trainer().step(other, Y) == on_arrays.trainer().step(X, Y)
    assert same_weights(model, on_arrays)


def test_the_names_survive_files_pickles_checkpoints_and_a_new_head(tmp_path):
    model = trained(pd.DataFrame(COLUMNS), checkpoint=tmp_path / "run")
    model.save(tmp_path / "model")
    pd.DataFrame(SHUFFLED).to_csv(tmp_path / "rows.csv")
    copies = [ad.load(tmp_path / "model"), ad.load(tmp_path / "run"), pickle.loads(pickle.dumps(model))]
    copies.append(trained(pl.DataFrame(SHUFFLED), checkpoint=tmp_path / "run", resume=True))
    copies.append(model.with_head([ad.Rescaling(1)], after="dense"))
    for other in copies:
        assert (other.predict(pl.DataFrame(SHUFFLED)) == model.predict(X)).all()
    np.testing.assert_allclose(model.predict(tmp_path / "rows.csv"), model.predict(X), atol=1e-6)


def test_batches_targets_rows_and_several_inputs_bind_too():
    targets = pd.DataFrame({"u": Y[:, 0], "v": Y[:, 1]})
    model = trained(lambda: iter([(pd.DataFrame(COLUMNS), targets)]), None)
    backwards = pd.DataFrame(COLUMNS)[["c", "b", "a"]]
    assert model.evaluate(backwards, targets[["v", "u"]]) == model.evaluate(X, Y)
    assert (model.predict(backwards.iloc[3]) == model.predict(X[3])).all()

    left, right = ad.Input((3,), name="left"), ad.Input((3,), name="right")
    both = ad.Model([left, right], ad.Dense(2)(left - right * 2), seed=0, device="cpu")
    both.fit([X, backwards], Y, loss="mse", verbose=False)
    expected = both.predict([X, X[:, ::-1]])
    assert (both.predict([X, pd.DataFrame(COLUMNS)]) == expected).all()
    assert (both.predict({"right": pl.DataFrame(COLUMNS), "left": X}) == expected).all()


def test_a_missing_or_repeated_name_is_refused():
    model = trained(pd.DataFrame(COLUMNS))
    with pytest.raises(ad.AdamasError, match=r"lacks the column 'b'.*NumPy array"):
        model.predict(pd.DataFrame(X, columns=["a", "B2", "c"]))
    with pytest.raises(ad.AdamasError, match="occurs twice"):
        model.predict(pd.DataFrame(X[:, [0, 1, 2, 1]], columns=["a", "b", "c", "b"]))


def test_columns_that_are_only_numbered_go_by_place_unless_they_are_reordered():
    named, numbered = trained(pd.DataFrame(COLUMNS)), trained(pd.DataFrame(X))
    expected = named.predict(X)
    assert (named.predict(pd.DataFrame(X)) == expected).all()
    assert (named.predict(pl.DataFrame(X)) == expected).all()
    assert (numbered.predict(pd.DataFrame(COLUMNS)) == expected).all()
    assert (numbered.predict(pd.DataFrame(X)[[2, 0, 1]]) == expected).all()


def test_columns_that_are_the_steps_of_a_sequence_of_any_length_are_all_read():
    model = ad.Sequential([ad.Input((None, 1)), ad.GlobalAveragePooling1D(), ad.Dense(2)], device="cpu")
    model.fit(pd.DataFrame(COLUMNS)[["a", "b"]], Y, loss="mse", verbose=False)
    assert (model.predict(pd.DataFrame(COLUMNS)) == model.predict(X)).all()
