import polars as pl
import xlsxwriter


def test_inspect_shows_a_column_with_a_stray_word_and_says_so(adamas, tmp_path):
    table = pl.DataFrame({"size": [*map(str, range(30)), "pending"]})
    table.write_csv("a.csv")
    table.write_ndjson("a.jsonl")
    for name in ("a.csv", "a.jsonl"):
        run = adamas("inspect", name)
        assert run.code == 0
        assert "31 rows" in run.out
        assert "pending" in run.err


def test_the_flags_that_errors_advise_work(adamas, tmp_path):
    with xlsxwriter.Workbook("a.xlsx") as book:
        pl.DataFrame({"a": [1, 2, 3]}).write_excel(book, "Data")
        pl.DataFrame({"b": [1]}).write_excel(book, "More")
    (tmp_path / "a.json").write_text('[{"a": 1}, {"a": [2]}, {"a": 3}]')
    pl.DataFrame({"a": [1], "b": [2]}).write_parquet("1.parquet")
    pl.DataFrame({"a": [2, 3]}).write_parquet("2.parquet")
    advice = {"a.xlsx": ("--sheet", "Data"), "a.json": ("--type", "a=text"), "*.parquet": ("--columns", "a")}
    for name, (flag, value) in advice.items():
        assert flag in adamas("inspect", name).err
        assert "3 rows, 1 column" in adamas("inspect", name, flag, value).out
