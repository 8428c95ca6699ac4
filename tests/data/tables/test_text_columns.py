"""Text in JSON, Parquet and frames is parsed by the rules of CSV cells."""

import json
from datetime import date, datetime

import polars as pl
import pytest

from adamas.data import read_table
from adamas.data.tables.formats import json_files
from adamas.data.tables.reader import open_table
from adamas.errors import AdamasError, DataWarning


def save(path, values):
    records = [{"v": value} for value in values]
    lines = map(json.dumps, records)
    path.write_text(json.dumps(records) if path.suffix == ".json" else "\n".join(lines))
    return path


def values_in(source, **options):
    return read_table(source, **options).collect()["v"].to_list()


@pytest.fixture(params=[16, 1 << 20])
def _any_block_size(request, monkeypatch):
    monkeypatch.setattr(json_files, "_BLOCK_LENGTH", request.param)


@pytest.mark.usefixtures("_any_block_size")
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["295.93", "1", None, "NA"], [295.93, 1, None, None]),
        ([1, 2, 3, "4", 5.5], [1, 2, 3, 4, 5.5]),
        (["$1,200.50", "$3", "#DIV/0!"], [1200.5, 3, None]),
        (["2023-06-28", "2023-10-22"], [date(2023, 6, 28), date(2023, 10, 22)]),
        (["01/02/2024"] * 3 + ["13/02/2024"], [date(2024, 2, 1)] * 3 + [date(2024, 2, 13)]),
        (["10001", "10002", "10003", "00123"], ["10001", "10002", "10003", "00123"]),
        (["Alpha", 1999], ["Alpha", "1999"]),
        ([1, 2.5, "Alpha", "Beta", "NA", " Gamma "], ["1", "2.5", "Alpha", "Beta", "NA", " Gamma "]),
    ],
)
def test_json_strings_get_their_types(tmp_path, name, values, expected):
    assert values_in(save(tmp_path / name, values)) == expected


def test_json_files_share_their_types(tmp_path):
    paths = [save(tmp_path / f"{n}.jsonl", [value]) for n, value in enumerate([7, "10001", "00123"])]
    assert (values_in(paths[:2]), values_in(paths)) == ([7, 10001], ["7", "10001", "00123"])


@pytest.mark.usefixtures("_any_block_size")
def test_a_stray_word_in_json_is_a_stop_whose_advice_works(tmp_path):
    paths = [save(tmp_path / "a.jsonl", range(30)), save(tmp_path / "b.jsonl", [1, 2, 3, "pending"])]
    with pytest.raises(AdamasError, match=r"b\.jsonl, line 4.*--missing"):
        values_in(paths)
    assert values_in(paths, missing=["pending"])[-2:] == [3, None]
    assert values_in(paths, types={"v": str})[-2:] == ["3", "pending"]


def test_json_dates_in_doubt_are_a_stop(tmp_path):
    path = save(tmp_path / "a.jsonl", ["01/02/2024"])
    with pytest.raises(AdamasError, match=r"line 1.*--day-first"):
        values_in(path)
    assert values_in(path, day_first=False) == [date(2024, 1, 2)]


def test_json_in_a_code_page(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes('{"v": "Москва, столица России"}'.encode("cp1251"))
    with pytest.warns(DataWarning, match="1251"):
        assert values_in(path) == ["Москва, столица России"]
    assert values_in(path, encoding="cp1251") == ["Москва, столица России"]


@pytest.mark.parametrize("is_file", [True, False])
@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1", "2"], {}, ["1", "2"]),
        (["$1,200.50", "#N/A", "-999"], {"types": {"v": float}, "missing": [-999]}, [1200.5, None, None]),
        (pl.Series(["1,5", "2"], dtype=pl.Categorical), {"types": {"v": float}}, [1.5, 2]),
        (["01/02/2024", "13/02/2024"], {"types": {"v": pl.Date}}, [date(2024, 2, 1), date(2024, 2, 13)]),
        (["2024-01-02 03:04"], {"dates": ["v"]}, [datetime(2024, 1, 2, 3, 4)]),
        ([datetime(2024, 1, 2, 3, 4)], {"dates": ["v"]}, [datetime(2024, 1, 2, 3, 4)]),
        ([12, -999], {"types": {"v": str}, "missing": [-999]}, ["12", None]),
    ],
)
def test_typed_formats_are_parsed_only_when_asked(tmp_path, is_file, values, options, expected):
    frame = pl.DataFrame({"v": values})
    frame.write_parquet(tmp_path / "a.parquet")
    assert values_in(tmp_path / "a.parquet" if is_file else frame, **options) == expected


def test_a_column_that_is_text_in_one_source_is_a_stop_whose_advice_works():
    both = [pl.DataFrame({"v": [0.1, 1e-7]}), pl.DataFrame({"v": ["2"]})]
    with pytest.raises(AdamasError, match="--type v=number"):
        values_in(both)
    assert values_in(both, types={"v": float}) == [0.1, 1e-7, 2]


@pytest.mark.parametrize("options", [{"types": {"v": pl.Date}}, {"dates": ["v"]}, {"dates": ["absent"]}])
def test_numbers_are_not_taken_for_days_since_1970(options):
    with pytest.raises(AdamasError, match=r"19753|absent"):
        values_in(pl.DataFrame({"v": [19753]}), **options)


@pytest.mark.parametrize("options", [{"types": {"v": pl.Date}}, {"dates": ["v"]}])
def test_a_spreadsheets_serial_number_is_a_date_on_request(options):
    assert values_in(pl.DataFrame({"v": [45000]}), **options) == [date(2023, 3, 15)]


def test_a_row_is_traced_to_its_file_and_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("v\n1\n2\n")
    pl.DataFrame({"v": [5]}).write_parquet("c.parquet")
    table = read_table(["a.csv", save(tmp_path / "b.jsonl", [3, 4]).name, "c.parquet"])
    places = [table.place(row) for row in (1, 3, 4)]
    assert places == ["a.csv, line 3", "b.jsonl, line 2", "c.parquet, row 0"]


def test_a_word_can_be_missing_in_a_table_with_floats():
    table = read_table({"x": [1.5, 2.5], "note": ["fine", "unknown"]}, missing=["unknown"])
    assert table.collect().rows() == [(1.5, "fine"), (2.5, None)]


def test_parse_text_types_the_text_that_nothing_else_has(tmp_path):
    text = {"price": ["$1.50", "$2"], "code": ["1", "2"], "note": ["a", "b"]}
    pl.DataFrame(text).write_parquet(tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet", parse_text=True, types={"code": str})
    assert table.collect().rows() == [(1.5, "1", "a"), (2.0, "2", "b")]
    assert table.conventions.units == {"price": "$"}
    assert table.place(1).endswith("a.parquet, row 1")
