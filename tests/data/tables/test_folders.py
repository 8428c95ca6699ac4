import re
from pathlib import Path

import polars as pl
import pytest

from adamas.data import read_table
from adamas.data.tables import binding
from adamas.data.tables.table import frames
from adamas.errors import AdamasError, DataWarning

WRITERS = {".parquet": "write_parquet", ".jsonl": "write_ndjson", ".arrow": "write_ipc"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(*names):
    """Each file has one row, with its place among the names."""
    for number, name in enumerate(names):
        (path := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            getattr(pl.DataFrame({"n": [number], "x": [0.5]}), WRITERS.get(path.suffix, "write_csv"))(file)


def numbers(source):
    return sorted(read_table(source).collect()["n"])


@pytest.mark.parametrize("source", ["d", "d/*", "d/**", "d/**/*"])
def test_only_hidden_files_and_those_of_tools_are_passed_over(source):
    tools = ["_SUCCESS", "_metadata", "_common_metadata", "_committed_1", "_temporary/0/c.csv", "~$a.xlsx"]
    save("a.csv", "_b.csv", *tools, ".c.csv", ".ipynb_checkpoints/a.csv", "__MACOSX/a.csv", "Thumbs.db")
    assert numbers(source) == [0, 1]


def test_tables_in_a_subfolder_are_a_stop_whose_globs_work():
    save("a.csv", "_b.csv", "more/c.csv", "_old/deep/d.csv")
    with pytest.raises(AdamasError, match="'_old', 'more'") as stop:
        read_table("d")
    everything, top = re.findall(r"'(d/[^']*)'", str(stop.value))
    assert (numbers(everything), numbers(top)) == ([0, 1, 2, 3], [0, 1])


def test_a_subfolder_with_a_possible_table_is_a_stop():
    save("a.csv", "more/b.txt")
    with pytest.raises(AdamasError, match=r"'d/\*\*/\*\.csv' and 'd/\*\*/\*\.txt'"):
        read_table("d")


def test_a_glob_reads_the_folders_that_it_matches_once():
    save("a.parquet", "b.parquet/part-0.parquet", "b.parquet/part-1.parquet")
    assert numbers("d/*.parquet") == numbers("d/**/*.parquet") == [0, 1, 2]


@pytest.mark.parametrize("other", ["b.txt", "b.dat.gz", "part-00001", "a.csv.1", "b.zip", "a.parquet"])
def test_a_file_that_may_belong_to_the_table_or_repeat_it_is_a_stop(other):
    save("a.csv", other)
    with pytest.raises(AdamasError, match=rf"'{other}'.*'d/\*\.csv'"):
        read_table("d")


def test_documents_are_skipped():
    save("a.csv", "README.txt", "LICENSE", "plots/loss.png", "train.py")
    with pytest.warns(DataWarning, match="'LICENSE', 'README.txt', 'plots', 'train.py'"):
        assert numbers("d") == [0]


def test_a_delta_table_is_refused():
    save("part-0.parquet", "_delta_log/0.json")
    with pytest.raises(AdamasError, match="Delta Lake"):
        read_table("d")


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_partitions_become_columns(suffix):
    save(f"year=2023/city=New%20York/0{suffix}", f"year=2024/city=__HIVE_DEFAULT_PARTITION__/0{suffix}")
    for source in ("d", f"d/*/*/*{suffix}"):
        assert read_table(source).collect().rows() == [(0, 0.5, 2023, "New York"), (1, 0.5, 2024, None)]
    assert read_table("d", columns=["year"], types={"year": str}).collect().rows() == [("2023",), ("2024",)]
    assert read_table("d/year=2023").collect().columns == ["n", "x", "city"]


def test_a_partition_column_that_is_in_the_files_too_comes_once():
    table = pl.DataFrame({"k": ["1", "2"], "x": [0.5, 1.5]})
    table.write_parquet("d", partition_by="k")
    assert read_table("d").collect().equals(table)


@pytest.mark.parametrize("suffix", [".csv", *WRITERS])
def test_many_small_files_are_opened_once_and_come_in_one_frame(suffix):
    save(*(names := [f"{number:02}{suffix}" for number in range(50)]))
    table = read_table("d", file_column="file", missing=[3])
    expected = [(None if number == 3 else number, name) for number, name in enumerate(names)]
    assert [frame.rows() for frame in frames(table, columns=["n", "file"])] == [expected]
    Path("d").rename("moved")
    assert table.select("x").collect()["x"].sum() == 25


def test_small_files_that_unpack_past_the_bound_are_read_again(monkeypatch):
    save(*(f"{number:02}.arrow" for number in range(50)))
    table = read_table("d")
    monkeypatch.setattr(binding, "_MAX_UNPACKED_BYTES", 100)
    assert table.collect()["n"].to_list() == table.collect()["n"].to_list() == list(range(50))
    Path("d/07.arrow").unlink()
    with pytest.raises(AdamasError, match=r"07\.arrow"):
        list(frames(table))
