"""Ranks that each read some of a table's files get the types, rows and errors of one process.

The ranks are threads here. `test_prepare.py` runs the same code under MPI.
"""

import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from adamas.data.tables.reader import open_table
from adamas.distributed.division import Division
from adamas.distributed.tables import read_share
from adamas.errors import AdamasError
from adamas.process_group import SINGLE_PROCESS

RANKS = 3


class ThreadGroup(type(SINGLE_PROCESS)):
    count = RANKS

    def __init__(self, rank, barrier, messages):
        self.rank, self._barrier, self._messages = rank, barrier, messages

    def on_each(self, topic, work):
        self._messages[self.rank] = pickle.dumps(work())
        self._barrier.wait()
        results = list(map(pickle.loads, self._messages))
        self._barrier.wait()
        return results

    def on_first(self, topic, work):
        return self.on_each(topic, lambda: None if self.rank else work())[0]


def on_ranks(paths, options):
    """Return each rank's table or error."""
    barrier, messages = threading.Barrier(RANKS, timeout=60), [None] * RANKS

    def read(rank):
        try:
            return read_share(paths, Division(ThreadGroup(rank, barrier, messages)), **options)
        except AdamasError as error:
            return error

    with ThreadPoolExecutor(RANKS) as pool:
        return list(pool.map(read, range(RANKS)))


def save(folder, columns, suffix):
    """Write a file for each list of cells."""
    paths = [folder / f"{number}{suffix}" for number in range(len(columns))]
    for path, cells in zip(paths, columns, strict=True):
        if suffix == ".csv":
            path.write_text("k;x\n" + "".join(f"a;{cell}\n" for cell in cells))
        elif suffix == ".jsonl":
            path.write_text("\n".join(json.dumps({"k": "a", "x": cell}) for cell in cells))
        else:
            pl.DataFrame({"k": "a", "x": cells}).write_parquet(path)
    return paths


every_format = pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])


@every_format
@pytest.mark.parametrize(
    ("columns", "dtype"),
    [
        ([["1", "2"], ["3", "4"], ["5", "6,5"]], pl.Float64),
        ([["10001", "10002"], ["00123", "10003"]], pl.String),
        ([["NA", "?"], ["$5", "$6"]], pl.Int64),
        ([["13/01/2024"]], pl.Date),
    ],
)
def test_the_shares_make_up_the_table(tmp_path, suffix, columns, dtype):
    paths = save(tmp_path, columns, suffix)
    alone, shares = open_table(paths, parse_text=True), on_ranks(paths, {"parse_text": True})
    assert alone.collect_schema()["x"] == dtype
    assert pl.concat(share.collect() for share in shares).equals(alone.collect())
    assert [share.conventions for share in shares] == [alone.conventions] * RANKS


@every_format
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([["1,5", "2,5"], ["3,5", "4,5"], ["oops", "5,5"]], "'oops' among numbers"),
        ([["$1", "$2"], ["£3", "£4"], ["£5", "£6"]], "'£3' among amounts in"),
        ([["13/01/20"], ["31/12/65"]], "two-digit year"),
    ],
)
def test_every_rank_raises_the_error_of_one_process(tmp_path, suffix, columns, message):
    paths = save(tmp_path, columns, suffix)
    with pytest.raises(AdamasError, match=message) as alone:
        open_table(paths, parse_text=True)
    assert list(map(str, on_ranks(paths, {"parse_text": True}))) == [str(alone.value)] * RANKS


def test_files_on_different_ranks_must_have_the_same_columns(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv").write_text("x,z\n1,2\n")
    assert all("b.csv has no column 'y'" in str(error) for error in on_ranks(tmp_path, {}))
