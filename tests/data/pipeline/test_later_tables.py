"""Later tables are read as the training table was."""

import pickle
from datetime import date

import polars as pl
import pytest

import adamas as ad
from adamas import AdamasError, data

GERMAN = (
    "day;size;code;y\n28/06/2023;1,5;007;lo\n22/10/2023;2,25;A1;hi\n26/05/2023;?;7;lo\n13/01/2023;3,5;7;hi\n"
)
TOWNS = {"town": ["Leeds", "New York", "York"], "size": [1.0, 2.0, 3.0], "y": ["lo", "hi", "hi"]}


@pytest.fixture
def write(tmp_path):
    def written(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return written


def rows(pipeline, table):
    return pipeline.transform(table).collect().rows()


FITS = {
    "a path": lambda pipeline, path: pipeline.fit(path),
    "a table": lambda pipeline, path: pipeline.fit(data.read_table(path)),
    "a split": lambda pipeline, path: pipeline.fit(data.split(path, 0.5, stratify="y")[0]),
    "statistics": lambda pipeline, path: pipeline.fit(pipeline.measure(path) + pipeline.measure(path)),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_the_date_order_and_decimal_mark_of_training_settle_later_tables(write, tmp_path, fit):
    fit(data.Pipeline(target="y"), write("train.csv", GERMAN)).save(tmp_path / "pipeline.json")
    pipeline = pickle.loads(pickle.dumps(data.Pipeline.load(tmp_path / "pipeline.json")))
    expected = [(date(2023, 11, 2), 1.234, "007")]
    assert rows(pipeline, write("new.csv", "day;size;code\n02/11/2023;1,234;007\n")) == expected
    record = {"day": "02/11/2023", "size": "1,234", "code": "007"}
    assert rows(pipeline, record) == rows(pipeline, pl.LazyFrame([record])) == expected
    pl.DataFrame([record]).write_ndjson(tmp_path / "new.jsonl")
    assert rows(pipeline, tmp_path / "new.jsonl") == expected


def test_a_file_of_words_has_a_header_only_if_training_had(write):
    train = write("train.csv", "green,big,no\nblue,small,no\nred,big,yes\nblue,big,no\ngreen,small,yes\n")
    pipeline = data.Pipeline(target="column_3").fit(data.read_table(train, header=False))
    assert rows(pipeline, write("new.csv", "red,big\nblue,small\n")) == [("red", "big"), ("blue", "small")]


@pytest.mark.parametrize("from_file", [True, False])
@pytest.mark.parametrize(("cell", "number"), [("?", None), ("#DIV/0!", None), ("$5", 5), ("007", 7)])
def test_a_lone_cell_is_read_with_the_type_of_training(write, from_file, cell, number):
    train = write("train.csv", "town,size\nYork,1\nLeeds,2\n") if from_file else {"town": ["a"], "size": [1]}
    pipeline = data.Pipeline().fit(train)
    assert rows(pipeline, write("new.csv", f"town,size\n007,{cell}\n")) == [("007", number)]
    assert rows(pipeline, {"town": "007", "size": cell}) == [("007", number)]


def test_the_markers_of_training_are_missing_in_every_later_table(write, tmp_path):
    train = data.read_table(write("train.csv", "a,b\n1,x\n-999,n.d.\n"), missing=[-999, "n.d."])
    pipeline, later = data.Pipeline().fit(train), pl.DataFrame({"a": [-999, 2], "b": ["n.d.", "x"]})
    later.write_csv(tmp_path / "new.csv")
    later.write_parquet(tmp_path / "new.parquet")
    for table in (later, later.cast(pl.String), tmp_path / "new.csv", tmp_path / "new.parquet"):
        assert rows(pipeline, table) == [(None, None), (2, "x")]
    from_parquet = data.Pipeline().fit(data.read_table(tmp_path / "new.parquet", missing=[-999]))
    assert rows(from_parquet, {"a": -999, "b": "x"}) == [(None, "x")]


@pytest.mark.parametrize("storage", ["memory", "csv", "parquet", "ndjson"])
def test_names_and_categories_match_across_case_and_spaces(tmp_path, storage):
    later = pl.DataFrame(
        {"SIZE": [3.0, 3.0, 2.0], "Town ": ["york", "York ", "NEW  \uff39ORK"], "Y": ["hi"] * 3}
    )
    if storage != "memory":
        getattr(later, f"write_{storage}")(later := tmp_path / f"new.{storage}")
    model = ad.Sequential([ad.Input((4,)), ad.Dense(2, "softmax")], seed=0)
    model.pipeline = data.Pipeline([data.OneHot()], target="y").fit(TOWNS)
    clean = pl.DataFrame(TOWNS)[[2, 2, 1]]
    assert rows(model.pipeline, later) == rows(model.pipeline, clean)
    assert model.predict(later).tolist() == model.predict(clean).tolist()
    assert model.evaluate(later) == model.evaluate(clean)
    assert model.predict_table(later, keep="SIZE").collect()["SIZE"].to_list() == [3, 3, 2]


def test_what_training_tells_apart_is_never_merged():
    pipeline = data.Pipeline([data.Index()]).fit({"c": ["us", "US"], "t": [1, 2], "T": [3, 4]})
    assert rows(pipeline, {"c": ["US", "us"], "T": [5, 6], "t": [7, 8]}) == [(1, 7, 5), (2, 8, 6)]
    with pytest.raises(AdamasError, match=r"Row 0 has 'Us'.*'US', 'us'"):
        rows(pipeline, {"c": "Us", "t": 1, "T": 2})
    with pytest.raises(AdamasError, match="no column 't'"):
        rows(pipeline, {"c": "us", "T": 2})


def test_two_columns_that_could_be_the_needed_one_are_a_stop():
    pipeline = data.Pipeline().fit({"size": [1]})
    assert rows(pipeline, {"Size": 1, "size": 2}) == [(2,)]
    with pytest.raises(AdamasError, match="'Size' and 'SIZE' could both be"):
        rows(pipeline, {"Size": 1, "SIZE": 2})


@pytest.mark.parametrize("step", [data.OneHot(), data.Index()])
def test_by_default_every_category_is_kept(step):
    table = {"c": [f"c{number}" for number in range(500)]}
    assert data.Pipeline([step]).fit(table).transform(table).collect()["c"].n_unique() == 500
