"""No held-out row is also trained on: not by a query's changing order, and not through its copies."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

import adamas as ad
from adamas.data.batches import Batch
from adamas.data.splits import row_hashes
from adamas.data.splits.duplicates import keep_together_in_arrays
from adamas.data.splits.tables import split_at_random
from adamas.data.tables import row_order


def measurements(rows, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3))
    return pl.DataFrame(x, schema=["a", "b", "c"]).with_columns(y=(random.random(rows) < 0.25).astype(int))


def collected(sides):
    return [side.collect() for side in sides]


def shared(train, held_out, columns=None):
    train, held_out = (side.select(columns or pl.all()) for side in (train, held_out))
    return set(train.rows()) & set(held_out.rows())


QUERIES = {
    "value_counts": lambda table: table.select(pl.col("key").value_counts()).unnest("key"),
    "mode": lambda table: table.select(pl.col("key").mode()),
    "top_k_by": lambda table: table.select(pl.col("key").top_k_by(pl.col("key") % 2, 300)),
    "sample": lambda table: table.select(pl.col("key").sample(300)),
    "group_by": lambda table: table.group_by("key").len(),
    "function": lambda table: table.map_batches(lambda frame: frame.sample(fraction=1, shuffle=True)),
}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("way", ["random", "stratify", "group", "time", "folds", "read_table"])
def test_a_query_is_run_once(query, way):
    table = QUERIES[query](pl.LazyFrame({"key": range(600)})).with_row_index("n")
    table = table.with_columns(kind=pl.col("n") % 2)
    if way == "folds":
        sides = ad.data.folds(table, 3, id="n")[0]
    elif way == "read_table":
        sides = ad.data.split(ad.data.read_table([table], columns=["key"]))
    else:
        options = {"stratify": {"stratify": "kind"}, "random": {}}.get(way, {way: "n"})
        sides = ad.data.split(table, **options)
    train, held_out = collected(sides)
    assert not shared(train, held_out, ["key"])
    assert train.height + held_out.height == table.collect().height
    assert held_out.equals(sides[1].collect())


def test_a_large_result_is_kept_in_a_file(monkeypatch):
    table = measurements(500).with_columns(kind=pl.col("y").cast(pl.String).cast(pl.Categorical), list=[1, 2])
    monkeypatch.setattr(row_order, "_MAX_BYTES_IN_MEMORY", 0)
    for side, expected in zip(ad.data.split(table.lazy()), ad.data.split(table), strict=True):
        assert side.collect().equals(expected.collect())
        assert side.select("y", "a").collect().equals(expected.select("y", "a").collect())


@pytest.mark.parametrize("options", [{}, {"group": "a"}])
def test_the_sides_of_a_file_are_ordered_and_remember_how_it_was_read(tmp_path, options):
    (tmp_path / "t.csv").write_text("a;b\n" + "".join(f"{n};{n},5\n" for n in range(20)))
    table = ad.data.read_table(tmp_path / "t.csv")
    for side in ad.data.split(table, **options):
        assert row_order.is_ordered(side)
        assert side.conventions is table.conventions is not None


@pytest.mark.parametrize("stratify", [None, "y"])
@pytest.mark.parametrize("columns", [["a", "b", "c", "y"], ["a", "y"]])
def test_copies_stay_on_one_side_and_the_share_holds(stratify, columns):
    table = pl.concat([measurements(800).select(columns)] * 5)
    train, held_out = collected(ad.data.split(table, stratify=stratify))
    assert not shared(train, held_out)
    assert (train.height, held_out.height) == (3200, 800)
    if stratify:
        assert abs(held_out["y"].sum() - table["y"].sum() / 5) < 5
    assert not held_out.equals(ad.data.split(table, stratify=stratify, seed=1)[1].collect())


@pytest.mark.parametrize("seed", range(12))
def test_sets_of_any_sizes_keep_each_class_near_its_share(seed, monkeypatch):
    monkeypatch.setattr(row_hashes, "_HASHES_AT_ONCE", 200)
    random = np.random.default_rng(seed)
    share, rows = random.choice([0.1, 0.3, 0.8]), measurements(400, seed)
    table = rows[
        random.permutation(np.repeat(np.arange(400), random.geometric(random.uniform(0.2, 0.95), 400)))
    ]
    train, held_out = collected(ad.data.split(table, float(share), stratify="y", seed=seed))
    assert not shared(train, held_out)
    assert train.height + held_out.height == table.height
    for label in (0, 1):
        assert abs((held_out["y"] == label).sum() - share * (table["y"] == label).sum()) <= 2


def test_one_very_common_row_does_not_empty_the_training_side():
    rows = measurements(200)
    train, held_out = collected(ad.data.split(pl.concat([rows, *[rows[:1]] * 2000])))
    assert not shared(train, held_out)
    assert train.n_unique() >= 100
    assert held_out.height >= 40


def test_many_small_classes_are_still_held_out():
    table = pl.concat([measurements(200).with_columns(y=pl.int_range(200) // 2)] * 5)
    train, held_out = collected(ad.data.split(table, stratify="y"))
    assert not shared(train, held_out)
    assert held_out.height == 200
    assert train["y"].n_unique() == 100


def test_a_few_copies_change_few_rows():
    rows = measurements(1000)
    table = pl.concat([rows, rows[:10]])
    together, apart = (ad.data.split(table, split_copies=flag)[1].collect() for flag in (False, True))
    assert together.height == apart.height
    assert len(shared(together, apart)) > 190


def test_without_copies_a_seed_holds_out_the_rows_that_it_always_did():
    table = pl.DataFrame({"n": range(20), "y": [0, 1] * 10})
    assert ad.data.split(table, seed=3)[1].collect()["n"].to_list() == [2, 4, 5, 12]
    assert ad.data.split(table, stratify="y")[1].collect()["n"].to_list() == [5, 7, 12, 14]


@pytest.mark.parametrize("levels", [(2, 3, 4), (20, 20), (500,)])
def test_natural_copies_are_split_row_by_row(levels):
    random = np.random.default_rng(0)
    codes = [random.integers(count, size=4000) for count in levels]
    y = sum(codes) % 2
    table = pl.DataFrame({f"c{n}": own.astype(str) for n, own in enumerate(codes)} | {"y": y})
    assert ad.data.split(table)[1].collect().equals(ad.data.split(table, split_copies=True)[1].collect())
    held = random.random(4000) < 0.2
    one_hot = np.hstack(
        [np.eye(count, dtype=np.float32)[own] for count, own in zip(levels, codes, strict=True)]
    )
    for x in (one_hot, np.stack(codes, axis=1)):
        assert (keep_together_in_arrays(held, [x], [y], y, 0) == held).all()


def test_only_the_features_and_the_target_tell_copies_apart():
    table = pl.concat([measurements(200)] * 5).with_row_index("id").lazy()
    train, held_out = collected(split_at_random(table, 0.2, 0, features=["a", "b"], target="y"))
    assert held_out.height == 200
    assert not shared(train, held_out, ["a"])


def test_columns_of_any_type_and_name_are_compared():
    table = pl.concat([measurements(200)] * 3).with_columns(
        pl.concat_list("a", "b").alias("^.*$"),
        array=pl.concat_arr("a", "b"),
        record=pl.struct("a", "y"),
        words=pl.concat_list(pl.col("a").cast(pl.String)),
        kind=pl.col("y").cast(pl.String).cast(pl.Categorical),
        nothing=None,
        gaps=pl.when(pl.col("a") > 0).then(float("nan")),
        path=pl.lit("missing.png"),
    )
    assert not shared(*collected(ad.data.split(table)), ["a"])


def test_folds_refuse_copies_with_different_ids():
    rows = measurements(201)
    table = pl.concat([rows] * 3).with_row_index("id")
    with pytest.raises(ad.AdamasError, match=r"402 of the 603 rows are copies.*split_copies=True"):
        ad.data.folds(table, 5, id="id")
    assert len(ad.data.folds(table, 5, id="id", split_copies=True)) == 5
    for sides in ad.data.folds(table.with_columns(pl.col("id") % 201), 5, id="id"):
        assert not shared(*collected(sides))


def test_identical_image_files_stay_on_one_side(tmp_path):
    for number in range(20):
        (folder := tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.new("L", (2, 2), number).save(first := folder / f"{number}_0.png")
        for copy in (1, 2):
            shutil.copy(first, folder / f"{number}_{copy}.png")
    sides = collected(ad.data.split(ad.data.read_images(tmp_path), stratify="label"))
    train, held_out = (side.select(pl.col("path").str.extract(r"(\d+)_\d.png")) for side in sides)
    assert held_out.height == 12
    assert not shared(train, held_out)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_array_rows_are_copies_only_if_every_value_is_equal(dtype):
    signs = np.array([[1 - 2 * (row >> bit & 1) for bit in range(11)] for row in range(2048)], dtype)
    x, y = np.asfortranarray(np.tile(signs, (2, 1))), np.zeros(4096, np.int32)
    with row_hashes.find_duplicates(row_hashes.BatchHasher(lambda: iter([Batch(x, y)]))) as found:
        assert (found.rows, found.distinct, found.groups) == (4096, 2048, 2048)


@pytest.mark.slow
def test_a_validation_share_of_shards_holds_out_no_trained_row(tmp_path):
    """The labels are noise, so only a leak can score well."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(200, 30)), random.integers(2, size=200)
    shards = ad.data.prepare([(x, y)] * 5, tmp_path / "shards")
    model = ad.Sequential([ad.Input((30,)), ad.Dense(64, "relu"), ad.Dense(2, "softmax")], seed=0)
    settings = {"optimizer": ad.Adam(0.01), "metrics": ["accuracy"], "verbose": False}
    history = model.fit(shards, validation=0.2, epochs=10, **settings)
    assert history["accuracy"][-1] > 0.99
    assert history["val_accuracy"][-1] < 0.75
