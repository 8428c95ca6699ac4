import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import polars as pl
import pytest
import uproot
from polars.testing import assert_frame_equal

from adamas.data import read_table
from adamas.data.tables import is_table
from adamas.data.tables.table import frames
from adamas.errors import AdamasError, DataWarning

TABLE = pl.DataFrame({"id": [2**53 + 1, 2, -999], "x": [0.5, -999.9, 2.0], "kind": ["a", "NA", "é"]})


def write_root(frame, path):
    with path.open("w+b") as file, uproot.recreate(file) as folder:
        folder.mktree("t", {c.name: "string" if c.dtype == pl.String else c.to_numpy().dtype for c in frame})
        folder["t"].extend({column.name: column.to_list() for column in frame})


def write_npz(frame, path):
    with path.open("wb") as file:
        np.savez(file, **{column.name: np.array(column.to_list()) for column in frame})


def write_npy(frame, path):
    with path.open("wb") as file:
        np.save(file, frame.to_numpy(structured=True))


WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": lambda frame, path: frame.write_parquet(path),
    "arrow": pl.DataFrame.write_ipc,
    "arrows": pl.DataFrame.write_ipc_stream,
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "npy": write_npy,
    "npz": write_npz,
    "root": write_root,
}
every_format = pytest.mark.parametrize("suffix", WRITERS)


def saved(folder, name, frame=TABLE):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    WRITERS[path.suffix[1:]](frame, path)
    return path


def streamed(source, **options):
    return pl.concat(frames(read_table(source, **options)))


@every_format
def test_every_format_gives_the_same_table_whatever_is_in_its_name(tmp_path, suffix):
    saved(tmp_path, f"k=1/a1.{suffix}", TABLE.head(1))
    assert_frame_equal(streamed(str(saved(tmp_path, f"k=1/a[1].{suffix}"))), TABLE)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_format_is_known_by_its_content(tmp_path, suffix):
    assert_frame_equal(streamed(saved(tmp_path, f"a.{suffix}").rename(tmp_path / "a.dat")), TABLE)


@pytest.mark.parametrize("name", ["root", "PAR1", "ARROW1"])
def test_a_header_is_no_magic_number(tmp_path, name):
    assert streamed(saved(tmp_path, "a.csv", TABLE.rename({"id": name}))).columns[0] == name


@every_format
def test_columns_types_and_markers_apply_to_every_format(tmp_path, suffix):
    path = saved(tmp_path, f"a.{suffix}")
    found = streamed(
        path, columns=["x", "kind", "id"], types={"x": pl.Float32}, missing=[-999, "-999.9", "a"]
    )
    assert found.rows() == [(0.5, None, 2**53 + 1), (None, "NA", 2), (2.0, "é", None)]
    assert found.schema["x"] == pl.Float32
    for options in ({"columns": ["y"]}, {"types": {"y": int}}):
        with pytest.raises(AdamasError, match=r"(?s)'y'.*kind"):
            read_table(path, **options)
    with pytest.raises(AdamasError, match=r"0\.5"):
        streamed(path, types={"x": int})


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != "csv"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.97])
def test_a_truncated_file_is_refused_by_name(tmp_path, suffix, kept):
    path = saved(tmp_path, f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(AdamasError, match=f"cut.{suffix}"):
        streamed(path)


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != "csv"])
def test_damage_that_is_found_late_names_the_file(tmp_path, suffix):
    late = saved(tmp_path, f"late.{suffix}")
    table = read_table([saved(tmp_path, "a.parquet"), late])
    late.write_bytes(late.read_bytes()[:-30])
    with pytest.raises(AdamasError, match=f"late.{suffix}"):
        list(frames(table))


def test_mixed_formats_are_bound_by_name_in_order_and_labelled(tmp_path):
    paths = [saved(tmp_path, f"a.{suffix}", TABLE["x", "kind", "id"]) for suffix in reversed(WRITERS)]
    paths = [saved(tmp_path, "b.csv"), saved(tmp_path, "c.csv"), *paths]
    expected = pl.concat(TABLE.with_columns(file=pl.lit(path.name)) for path in paths)
    table = read_table(paths, file_column="file")
    assert_frame_equal(table.collect(), expected)
    assert_frame_equal(table.select("file").collect(), expected.select("file"))
    assert_frame_equal(
        table.filter(pl.col("x") > 1).head(4).collect(), expected.filter(pl.col("x") > 1).head(4)
    )


def test_files_of_one_name_are_labelled_with_their_folders(tmp_path):
    saved(tmp_path, "signal/a.parquet"), saved(tmp_path, "noise/a.parquet")
    found = streamed(tmp_path / "*" / "a.parquet", file_column="f", columns=["f", "x"])
    assert found.columns == ["f", "x"]
    assert found["f"].unique(maintain_order=True).to_list() == ["noise/a.parquet", "signal/a.parquet"]
    with pytest.raises(AdamasError, match="already has a column 'x'"):
        read_table(tmp_path / "signal", file_column="x")


def test_globs_and_folders_are_sorted(tmp_path):
    for number in (2, 0, 1):
        saved(tmp_path, f"run[1]/{number}.parquet", pl.DataFrame({"n": [number]}))
    folder = tmp_path / "run[1]"
    (folder / "_SUCCESS").touch()
    assert streamed(folder)["n"].to_list() == streamed(folder / "*.parquet")["n"].to_list() == [0, 1, 2]
    (folder / "notes.md").touch()
    with pytest.warns(DataWarning, match=r"notes\.md"):
        assert streamed(folder).height == 3


def test_a_table_outlives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(saved(tmp_path, "in/a.npz").parent)
    table = read_table("a.npz")
    monkeypatch.chdir(tmp_path)
    assert_frame_equal(table.collect(), TABLE)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.csv", {}, "absent.csv: there is no such file"),
        ("*.csv", {}, "no file matches"),
        (".", {}, "no table files"),
        ("", {}, "Expected the path"),
        ("example://a.parquet", {}, "only local files"),
        ([], {}, "Expected a table"),
        (np.zeros((2, 2)), {}, "Got ndarray"),
        (TABLE, {"sep": ";"}, "no option 'sep'.*delimiter"),
        (TABLE, {"types": {"x": "number"}}, "type of 'x'"),
        (TABLE, {"file_column": "f"}, "in memory"),
        ({"a": [1], "b": [1, 2]}, {}, "'b' has 2 rows, but 'a' has 1"),
        ({"a": 1}, {}, "list of one dict"),
        ({"a": [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1)]}, {}, "row 1 has"),
        (TABLE.lazy().select("absent"), {}, "lazy table.*absent"),
        ({"a": [1, True]}, {}, "row 1 has True"),
        ({"a": [0.5, 2**53 + 1]}, {}, "row 1 has 9007199254740993"),
        ([{"a": 1}, {"a": "x"}], {}, "row 1 has 'x' in column 'a'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "two columns named 'a'"),
        ([TABLE, TABLE.drop("x")], {}, "table 2 has no column 'x', which table 1 has"),
        ([TABLE.drop("x"), TABLE], {}, "table 1 has no column 'x'"),
        ([TABLE, TABLE.cast({"x": pl.String})], {}, "'x' is String in table 2, but Float64 in table 1"),
        ([TABLE, TABLE.cast({"id": pl.Float64})], {}, "table 1: column 'id' holds 9007199254740993"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, source, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AdamasError, match=message):
        streamed(source, **options)


@pytest.mark.parametrize(
    ("a", "b", "both"),
    [
        (pl.Series([-1], dtype=pl.Int8), pl.Series([255], dtype=pl.UInt8), pl.Int16),
        (pl.Series([-1]), pl.Series([2**64 - 1], dtype=pl.UInt64), pl.Int128),
        (pl.Series([2**24 + 1], dtype=pl.Int32), pl.Series([0.1], dtype=pl.Float32), pl.Float64),
        (pl.Series([None]), pl.Series(["a"]), pl.String),
        (pl.Series(["a"], dtype=pl.Categorical), pl.Series(["b"]), pl.String),
        (pl.Series([[1], [], None]), pl.Series([[0.5, None]]), pl.List(pl.Float64)),
        (pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)), pl.Series([[300]]), pl.List(pl.Int64)),
        (
            pl.Series([{"p": 1, "q": 2}]),
            pl.Series([{"q": 0.5, "p": 3}]),
            pl.Struct({"p": pl.Int64, "q": pl.Float64}),
        ),
    ],
)
def test_types_widen_without_loss(a, b, both):
    found = streamed([a.to_frame("v"), b.to_frame("v")])["v"]
    assert (found.dtype, found.to_list()) == (both, a.to_list() + b.to_list())


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (300, pl.UInt8),
        (2, bool),
        (1e300, pl.Float32),
        ("1.5", int),
        ("01/02/2024", pl.Date),
        ("01/02/2024 10:00", pl.Datetime),
        (datetime(2024, 1, 2, 3), pl.Date),
        (Decimal("1.5"), int),
        ([1.5], pl.List(pl.Int64)),
        ([1], int),
        ({"v": 1.5}, pl.Struct({"v": pl.Int64})),
        ("c", pl.Enum(["a"])),
    ],
)
def test_a_cast_never_alters_a_value(value, kind):
    with pytest.raises(AdamasError, match="'v'"):
        streamed(pl.DataFrame({"v": [value]}), types={"v": kind})


def test_text_is_cast_with_its_usual_markers_missing():
    text = {
        "n": [" 1", "NA"],
        "b": ["True", ""],
        "d": ["2024-01-02", "?"],
        "t": ["2024-01-02T03:00:00", None],
    }
    found = streamed(pl.DataFrame(text), types={"n": int, "b": bool, "d": pl.Date, "t": pl.Datetime})
    assert found.rows() == [(1, True, date(2024, 1, 2), datetime(2024, 1, 2, 3)), (None,) * 4]


def test_a_marker_is_matched_in_each_files_own_type():
    narrow = pl.DataFrame({"x": [-999.9, 1.0], "jets": [[-999.9, 2.0], []], "n": [25, 0]}).cast(
        {"x": pl.Float32, "jets": pl.List(pl.Float32), "n": pl.UInt8}
    )
    found = streamed([narrow, narrow.clear().cast({"x": pl.Float64})], missing=[-999.9, -999, 25.5, 1e99])
    assert found.rows() == [(None, [None, 2.0], 25), (1.0, [], 0)]


def test_a_marker_inside_a_struct():
    found = streamed([{"p": {"x": -999, "b": True}, "q": {"b": True}}, {"p": None}], missing=[-999])
    assert found.rows() == [({"x": None, "b": True}, {"b": True}), (None, None)]


def test_pandas_row_numbers_are_no_column(tmp_path):
    assert (
        streamed(saved(tmp_path, "a.parquet", TABLE.with_row_index("__index_level_0__"))).columns
        == TABLE.columns
    )


def test_labelled_csv_files_share_their_types(tmp_path):
    (tmp_path / "a.csv").write_text("zip,x,day\n10001,,13/01/2024\n")
    (tmp_path / "b.csv").write_text("zip,x,day\n00123,1.5,21/02/2024\n")
    assert streamed(tmp_path, file_column="f").rows() == [
        ("10001", None, date(2024, 1, 13), "a.csv"),
        ("00123", 1.5, date(2024, 2, 21), "b.csv"),
    ]


def test_rows_and_columns_in_memory():
    assert_frame_equal(streamed(TABLE.to_dicts()), TABLE)
    assert_frame_equal(streamed(TABLE.to_dict(as_series=False)), TABLE)
    assert streamed([{"a": 1}, {"a": "?", "b": np.float32(0.5)}, {"a": 2.5}]).rows() == [
        (1, None),
        (None, 0.5),
        (2.5, None),
    ]
    assert streamed({"image": np.zeros((2, 3, 4), np.uint8)}).schema["image"] == pl.Array(pl.UInt8, (3, 4))


@pytest.mark.parametrize(
    "values",
    [[[1.5, 2.5], [], [3.5]], [1, None], [[], []], [None, None], [{"pt": 1.5, "hits": [1]}], ["a", None]],
)
def test_awkward_arrays_in_a_dict(values):
    assert streamed({"v": ak.Array(values)})["v"].to_list() == values
    assert streamed([{"v": value} for value in ak.Array(values)])["v"].to_list() == values


@pytest.mark.parametrize(
    "values", [pd.Categorical(["a", None]), pd.array(["a", None]), ["a", pd.NA], ["a", float("nan")]]
)
def test_pandas_missing_values_outside_a_frame(values):
    assert streamed({"v": values})["v"].to_list() == ["a", None]


@pytest.mark.parametrize(
    "values", [ak.Array([1, "a"]), pd.MultiIndex.from_tuples([(1, 2)]), np.array(["\ud800"])]
)
def test_a_column_that_cannot_be_converted_is_named(values):
    with pytest.raises(AdamasError, match="column 'v'"):
        streamed({"v": values})


def test_an_arrow_table():
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.table(TABLE.to_dict(as_series=False))
    assert is_table(table)
    assert_frame_equal(streamed(table), TABLE)


PANDAS = """
import sys
sys.modules["pyarrow"] = None
from adamas.data.tables import is_table
assert is_table(["a.csv"]) and not is_table([[1.0]]) and not is_table([])
assert not {"pandas", "polars"} & set(sys.modules)
import pandas as pd
from adamas.data import read_table
frame = pd.DataFrame({
    "n": pd.array([2**53 + 1, None], "Int64"), "x": [0.5, float("nan")], "s": ["a", None],
    "c": pd.Categorical(["u", None]), "b": pd.array([True, None], "boolean"), 7: [[1], [2, 3]],
    "t": pd.to_datetime(["2024-01-02", None]).as_unit("s").tz_localize("UTC"), "bin": pd.cut([1, 9], [0, 5]),
}, index=pd.Index([5, 6], name="id"))
assert is_table(frame)
table = read_table(frame).collect()
print(*table.columns, *table.row(0), *table.row(1), sep="|")
"""


@pytest.mark.slow
def test_pandas_needs_no_pyarrow_and_keeps_a_named_index():
    done = subprocess.run([sys.executable, "-c", PANDAS], capture_output=True, text=True)
    assert done.stdout.strip() == (
        "id|n|x|s|c|b|7|t|bin|5|9007199254740993|0.5|a|u|True|[1]|2024-01-02 00:00:00+00:00|(0.0, 5.0]|"
        "6|None|None|None|None|None|[2, 3]|None|None"
    ), done.stderr
