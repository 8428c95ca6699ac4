"""Files as people save them, their types, and what is refused."""

import errno
import gzip
import io
import json
import re
import tempfile
import warnings
from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from adamas.data import read_table
from adamas.data.tables.csv import chunks, reader, spool
from adamas.data.tables.options import MAX_COLUMNS, MAX_ROW_BYTES
from adamas.errors import AdamasError, DataWarning

pytestmark = pytest.mark.filterwarnings("error::adamas.errors.DataWarning")

CLEAN = 'id,name,price\n1,Zoë,1.5\n2,"Ann, B",-0.25\n3,Bob,1200.0\n'
TABLE = pl.DataFrame({"id": [1, 2, 3], "name": ["Zoë", "Ann, B", "Bob"], "price": [1.5, -0.25, 1200.0]})
SEMICOLONS = "id;name;price\n1;Zoë;1,5\n2;Ann, B;-0,25\n3;Bob;1.200,0\n"


@pytest.fixture
def small_chunk_bytes():
    """Most rows then span two chunks."""
    return 11


def column(words):
    return "n,x\n" + "".join(f"{n},{word}\n" for n, word in enumerate(words))


SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n \n\n"),
    "semicolons": SEMICOLONS,
    "sep line": "\ufeffsep=;\r\n" + SEMICOLONS,
    "tabs": "id\tname\tprice\n1\tZoë\t1.5\n2\tAnn, B\t-0.25\n3\tBob\t1.2e3\n",
    "bars": "id|name|price\n1|Zoë|1.5\n2|Ann, B|-0.25\n3|Bob|1200\n",
    "spaces after commas": 'id, name, price\n1, Zoë, 1.5\n2, "Ann, B", -0.25\n3, Bob , 1200\n',
    "aligned": '# id name price\n  1  Zoë      1.5 \n  2  "Ann, B"\t-0.25\n  3  Bob   1.2e+03\n',
    "all quoted": '"id","name","price"\n"1","Zoë","1.5"\n"2","Ann, B","-0.25"\n"3","Bob","1,200.0"\n',
    "comments": "# Made by me, today, here\n" * 500 + CLEAN,
    "commented header": "# " + CLEAN,
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("variant", SAVED)
def test_each_saved_variant_is_the_clean_table(read, chunking, variant):
    assert_frame_equal(read(SAVED[variant]), TABLE)


@pytest.mark.parametrize(
    ("content", "warning", "options"),
    [
        ("Prices\n" + CLEAN, "line 2.*title 'Prices'", {"skip_lines": 1}),
        ("Prices, 2024\nBy us\n\n" + CLEAN, "line 4.*--skip-lines", {"skip_lines": 3}),
        ("Prices,,\n,,\n" + CLEAN, "line 3.*title", {"skip_lines": 2}),
        (",Prices,\n" + CLEAN, "line 2.*title 'Prices'", {"skip_lines": 1}),
        ("Who,,What\n" + CLEAN, "line 2.*title", {"skip_lines": 1}),
        (CLEAN.encode("cp1252"), "Windows-1252", {"encoding": "cp1252"}),
        (CLEAN + ",,\n,,\n", "nothing but delimiters.*2 in all", None),
    ],
)
def test_a_guess_is_reported_unless_an_option_confirms_it(read, chunking, content, warning, options):
    with pytest.warns(DataWarning, match=warning):
        assert_frame_equal(read(content), TABLE)
    if options:
        assert_frame_equal(read(content, **options), TABLE)


def test_windows_text_is_noticed_late_in_a_file(read):
    with pytest.warns(DataWarning, match="Windows-1252"):
        assert read(column(["abc"] * 30_000 + ["5 €"]).encode("cp1252"))["x"][-1] == "5 €"


@pytest.mark.parametrize(
    ("words", "dtype", "values"),
    [
        (["1", "?", "NA", "", "NaN", '""', "-4"], pl.Int64, [1, None, None, None, None, None, -4]),
        (["FR", "NA", "?", "", '""', " a "], pl.String, ["FR", "NA", "?", None, "", " a "]),
        (["NA", "NA"], pl.String, ["NA", "NA"]),
        (["", "nan"], pl.Float64, [None, None]),
        (["12345", "54321", "00123"], pl.String, ["12345", "54321", "00123"]),
        (["1", "", "9007199254740993"], pl.Int64, [1, None, 2**53 + 1]),
        (["1", "?", str(2**64 - 1)], pl.UInt64, [1, None, 2**64 - 1]),
        (["-1", str(2**64 - 1)], pl.String, ["-1", str(2**64 - 1)]),
        ([str(2**70), str(2**70 + 1)], pl.String, [str(2**70), str(2**70 + 1)]),
        (["1.50", "a", "b", "2.0"], pl.String, ["1.50", "a", "b", "2.0"]),
        (["1", "inf", "-Infinity", "\u22122.5"], pl.Float64, [1, np.inf, -np.inf, -2.5]),
        (['"1,234,567"', "12"], pl.Int64, [1234567, 12]),
        (["1.234", "2.345"], pl.Float64, [1.234, 2.345]),
        (["TRUE", "false", "NA"], pl.Boolean, [True, False, None]),
        (['5" disk', '"a" or "b"', '"a" b'], pl.String, ['5" disk', '"a" or "b"', '"a" b']),
        (["2024-01-02", "", "", "", "NA"], pl.Date, [date(2024, 1, 2), None, None, None, None]),
        (["01/02/2024", "13/02/2024"], pl.Date, [date(2024, 2, 1), date(2024, 2, 13)]),
        (["1/2/24", "2/13/24"], pl.Date, [date(2024, 1, 2), date(2024, 2, 13)]),
        (["2 Jan 2024", "3 March 2024"], pl.Date, [date(2024, 1, 2), date(2024, 3, 3)]),
        (["1/13/2024 1:05 PM"], pl.Datetime, [datetime(2024, 1, 13, 13, 5)]),
        (
            ["2024-01-02", "2024-01-02T03:04:05.5", "2024-01-02 03:04"],
            pl.Datetime,
            [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5, 500_000), datetime(2024, 1, 2, 3, 4)],
        ),
        (
            ["2024-01-02T03:00:00Z", "2024-01-02 03:00:00+01:00"],
            pl.Datetime,
            [datetime(2024, 1, 2, 3, tzinfo=UTC), datetime(2024, 1, 2, 2, tzinfo=UTC)],
        ),
    ],
)
def test_a_type_fits_every_cell(read, chunking, words, dtype, values):
    got = read(column(words))["x"]
    assert (got.dtype, got.to_list()) == (dtype, values)


def test_the_last_row_can_change_a_type(read, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 14)
    assert read(column([*range(10_000), 2.1]))["x"].to_list() == [*range(10_000), 2.1]
    assert read(column([*range(30_000), "2#1"]).replace(",", ";").replace("#", ","))["x"][-1] == 2.1
    words = column(["1.50"] * 10_000 + ["oops", "other"])
    with pytest.raises(
        AdamasError, match=r"line 10002: column 'x' has 'oops'.*--missing oops --missing other"
    ):
        read(words)
    with pytest.warns(DataWarning, match="line 10002"):
        assert read(words, lenient=True)["x"][0] == "1.50"


def test_declared_markers_count_in_every_column(read, chunking):
    table = read("a,b,c,d\n-999.0,x,-999,n.d.\n1.5,-999,7,2\nn.d.,n.d.,8,3\n", missing=[-999, "n.d."])
    assert table.rows() == [(None, "x", None, None), (1.5, None, 7, 2), (None, None, 8, 3)]
    assert read(column(["-999.0", "2"]), missing=["-999"])["x"].to_list() == [None, 2]
    ids = [2**60, 2**60 + 1]
    assert read(column(ids), missing=[ids[0]])["x"].to_list() == [None, ids[1]]


@pytest.mark.parametrize(
    ("content", "message", "options", "value"),
    [
        (
            column(["", "01/02/2024"]),
            "line 3.*--day-first.*--month-first",
            {"day_first": True},
            date(2024, 2, 1),
        ),
        (column(["01/02/2024"]), "line 2.*day_first", {"day_first": False}, date(2024, 1, 2)),
        (column(["7", '"1,234"']), "line 3.*'1,234'.*--decimal", {"decimal": "."}, 1234),
        ("n;x\n1;1,234\n", "line 2.*decimal", {"decimal": ","}, 1.234),
        ("n;x\n1;1.234\n", "line 2.*decimal", {"thousands": "."}, 1234),
        ("x\n1,5\n2,25\n", "line 2.*one column.*--decimal", {"decimal": ","}, 2.25),
    ],
)
def test_what_is_ambiguous_needs_an_option(read, chunking, content, message, options, value):
    with pytest.raises(AdamasError, match=message):
        read(content)
    assert read(content, **options)["x"][-1] == value


def test_another_column_settles_a_convention(read):
    table = read("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n")
    assert table.rows() == [(1234, 0.5, date(2024, 2, 1), date(2024, 2, 13))]


@pytest.mark.parametrize(
    ("dtype", "words", "values", "wrong"),
    [
        (pl.Int64, ["007", "2.0", "?"], [7, 2, None], "2.5"),
        (pl.UInt8, ["255"], [255], "256"),
        (pl.Float64, ["1", "007", str(2**70)], [1, 7, 2.0**70], "x"),
        (pl.Float32, ["0.5"], [0.5], "x"),
        (pl.Boolean, ["yes", "0"], [True, False], "2"),
        (pl.Date, ["2024-01-02"], [date(2024, 1, 2)], "2024-13-02"),
        (pl.Datetime("ms"), ["2024-01-02"], [datetime(2024, 1, 2)], "12"),
        (pl.String, ["1.50", "NA", ""], ["1.50", "NA", None], None),
        (pl.Categorical, ["1", "b"], ["1", "b"], None),
    ],
)
def test_a_given_type_is_obeyed(read, chunking, dtype, words, values, wrong):
    got = read(column(words), types={"x": dtype})["x"]
    assert (got.dtype, got.to_list()) == (dtype, values)
    if wrong:
        with pytest.raises(AdamasError, match=f"line {len(words) + 2}: column 'x' has '{wrong}'"):
            read(column([*words, wrong, wrong]), types={"x": dtype})


@pytest.mark.parametrize(
    ("content", "options", "names", "rows"),
    [
        ("1,a\n2,b\n", {}, ["column_1", "column_2"], 2),
        ("0,1,2\n3,4,5\n", {}, ["column_1", "column_2", "column_3"], 2),
        ("?,a\n2,b\n3,a\n4,5x\n", {}, ["column_1", "column_2"], 4),
        ("p,x\ne,x\np,b\n", {}, ["column_1", "column_2"], 3),
        ("#ff0000,1\nred,2\n", {}, ["column_1", "column_2"], 2),
        ("first,last\nAnn,Lee\n", {}, ["first", "last"], 1),
        ("first,last\nAnn,Lee\n", {"header": False}, ["column_1", "column_2"], 2),
        ("1,2\n3,4\n", {"header": True}, ["1", "2"], 1),
        ("a,b\n1,2\n", {"names": ["x", "y"]}, ["x", "y"], 1),
        ("a,b\nc,d\n", {"names": ["x", "y"]}, ["x", "y"], 2),
        (",a\n0,2\n", {}, ["column_1", "a"], 1),
        ("a,b\n", {}, ["a", "b"], 0),
        ("a,b,c\n1,2,3\n", {"columns": ["c", "a"]}, ["c", "a"], 1),
        ("full name\nAnn Lee\nBo Li\n", {}, ["full name"], 2),
        ("when\n2024-01-02 10:00\n", {}, ["when"], 1),
        ("x\n1 000\n2 000\n", {}, ["x"], 2),
        ("x\n1,5\nNA\n2,5\n", {"decimal": ","}, ["x"], 3),
        pytest.param(
            'a,b\n1,"' + "x;y;z\n" * 40_000 + '"\n', {}, ["a", "b"], 1, id="a cell beyond the sample"
        ),
        ("a:b\n1:2\n", {"delimiter": ":"}, ["a", "b"], 1),
    ],
)
def test_headers(read, content, options, names, rows):
    table = read(content, **options)
    assert (table.columns, table.height) == (names, rows)


@pytest.mark.parametrize(
    ("content", "names", "warning"),
    [
        ("a,a,a_2,a\n1,2,3,4\n", ["a", "a_3", "a_2", "a_4"], "column 2 is 'a_3'"),
        ("land,2019,2020\nFR,1.5,2.5\n", ["land", "2019", "2020"], "--no-header"),
        ("Our first run\n1, 2, 3\n4, 5, 6\n", ["column_1", "column_2", "column_3"], "title"),
        ("0,1,2\n0.5,0.25,0.5\n", ["0", "1", "2"], "--no-header"),
    ],
)
def test_a_doubtful_header_is_reported(read, content, names, warning):
    with pytest.warns(DataWarning, match=warning):
        assert read(content).columns == names


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", [[], ["x", "y", "z"]])
def test_savetxt_comes_back_exactly(read, delimiter, header):
    array = np.random.default_rng(0).normal(size=(50, 3))
    np.savetxt(file := io.BytesIO(), array, delimiter=delimiter, header=delimiter.join(header))
    table = read(file.getvalue())
    assert table.columns == (header or ["column_1", "column_2", "column_3"])
    assert np.array_equal(table.to_numpy(), array)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_empty_line_in_a_lone_column_is_a_missing_value(read, chunking, end):
    lines = ["x", "", "1", *[""] * 20, "3", "", "", ""]
    assert read(end.join(lines))["x"].to_list() == [None, 1, *[None] * 20, 3]


REFUSED = {
    "short": (
        'a,b,c\r\n1,"x\r\ny",3\r\n\r\n4,5\r\n6,7,8\r\n',
        "line 5: the row has 2 cells, but the table has 3",
    ),
    "long": ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: the row has 3 cells.*lack quotes"),
    "long by an empty cell": ("a,b\n1,2\n3,4,\n6,7\n", "line 3: the row has 3 cells"),
    "all short": ("a,b,c\n1,2\n3,4\n", "line 2: the row has 2 cells"),
    "all long": ("a,b\n1,2,3\n4,5,6\n", "line 2: the row has 3 cells"),
    "one cell": ("a,b\n1\n2\n", "line 2: the row has 1 cell,"),
    "short first": ("1\n2,3,4\n4,5,6\n", "line 2: the row has 3 cells"),
    "late spare": ("a,b\n" + "1,2,\n" * 300 + "1,2,3\n", "line 302: the row has 3 cells"),
    "cut in a quote": ('a,b\n1,2\n3,"x\ny', "line 3: a quote opens here and never closes"),
    "stray quote": ('a,b\n1,"x\n2,y\n3,"z"\n', "line 2: a quote opens here and closes in the middle"),
    "nul": ("a,b\n1,2\n3,x\0y\n", "line 3 has a NUL"),
    "damaged utf-8": ("a,b\n1,éé\n2,".encode() + b"\xff\n", "line 3 has bytes that are not UTF-8"),
    "cut utf-16": (CLEAN.encode("utf-16")[:-1], "line 4 has bytes that are not UTF-16"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "truncated"),
    "empty": ("\n\n", "is empty"),
    "gzipped xlsx": (gzip.compress(b"PK\x03\x04" + bytes(99), mtime=0), "Excel workbook"),
    "binary": (np.random.default_rng(0).bytes(5000), "binary data"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_refused_with_its_place(read, chunking, case):
    content, message = REFUSED[case]
    with pytest.raises(AdamasError, match=r"a\.csv.*" + message):
        read(content)


def test_a_nul_is_noticed_late_in_a_file(read):
    with pytest.raises(AdamasError, match="line 30002 has a NUL"):
        read(column([*range(30_000), "1\0\0"]))


def test_a_file_that_changes_between_passes_is_refused(read, tmp_path, monkeypatch):
    def shorten(*_):
        (tmp_path / "a.csv").write_text(column([1]))

    monkeypatch.setattr(chunks, "CHUNK_BYTES", 50)
    monkeypatch.setattr(reader, "warn_of_code_pages", shorten)
    with pytest.raises(AdamasError, match="changed while it was read"):
        read(column([*range(99), "oops"]))


@pytest.mark.slow
def test_limits(read):
    bomb = gzip.compress(b"x" * (1 << 20)) * 5000
    with pytest.raises(AdamasError, match=r"line 1: .*limit of 8 MiB"):
        read(bomb)
    with pytest.raises(AdamasError, match=r"line 50002: .*limit of 8 MiB"):
        read(gzip.compress(column(range(50_000)).encode()) + bomb)
    with pytest.raises(AdamasError, match="more columns than the limit"):
        read("1," * MAX_COLUMNS + "1\n")
    assert len(read(column(["x" * (MAX_ROW_BYTES - 2)]))["x"][0]) == MAX_ROW_BYTES - 2


def test_files_are_bound_by_name_and_typed_together(read):
    table = read("a,b,c\n1,10,\n", "c;b;a\n2024-01-02;007;2,5\n", "a,b,c\n")
    assert table.rows() == [(1.0, "10", None), (2.5, "007", date(2024, 1, 2))]
    with pytest.raises(AdamasError, match=r"b.csv has no column 'b'. Its columns are 'a', 'c'"):
        read("a,b\n1,2\n", "a,c\n1,2\n")
    with pytest.raises(AdamasError, match=r"a.csv has no column 'c'"):
        read("a,b\n1,2\n", "a,b,c\n1,2,3\n")
    assert read("a,b\n1,2\n", "c,a\n3,4\n", columns=["a"]).rows() == [(1,), (4,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["z"]}, "no column 'z'. Its columns are 'id', 'name', 'price'"),
        ({"types": {"z": pl.String}}, "no column 'z'"),
        ({"types": {"id": "int"}}, "type of 'id'"),
        ({"types": {"id": pl.Time}}, "type of 'id' must be Polars' String"),
        ({"names": ["a"]}, "3 columns.*1 names"),
        ({"names": ["a", "a"]}, "more than once"),
        ({"delimiter": ";;"}, "delimiter must be"),
        ({"decimal": ",", "thousands": ","}, "thousands must be"),
        ({"skip_lines": -1}, "skip_lines must be"),
        ({"skip_lines": 9}, "empty after the 9 lines"),
        ({"encoding": "hex"}, "encoding must be"),
        ({"encoding": "ascii"}, "line 2 has bytes that are not ASCII"),
        ({"missing": [None]}, "missing must be"),
        ({"header": 0}, "header must be"),
    ],
)
def test_a_wrong_option_is_named(read, options, message):
    with pytest.raises(AdamasError, match=message):
        read(CLEAN, **options)


def test_a_spooled_table_outlives_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MAX_BYTES_IN_MEMORY", 100)
    (path := tmp_path / "a.csv").write_bytes(CLEAN.encode())
    table = read_table([path])
    path.unlink()
    assert_frame_equal(table.collect(), TABLE)
    assert table.select("price").head(1).collect().rows() == [(1.5,)]
    assert table.select(pl.len()).collect().item() == 3


def test_a_full_disk_is_explained(read, monkeypatch):
    class Full(io.RawIOBase):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool, "_MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(AdamasError, match=r"No space left.*TMPDIR"):
        read(CLEAN)


def test_csv_spectrum(shared_data, read):
    paths = sorted((shared_data / "csv-spectrum").glob("*.csv"))
    assert len(paths) > 10
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_bytes())
        content = path.read_bytes()
        if path.stem.endswith("_crlf"):  # Git may have converted the line ends of these.
            content = re.sub(b"\r?\n", b"\r\n", content)
        assert read(content, types=dict.fromkeys(expected[0], pl.String)).to_dicts() == expected
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            detected = read(content)
        assert detected.cast(pl.String).fill_null("").to_dicts() == expected


def test_adult_as_published(shared_data):
    with pytest.warns(DataWarning, match=r"adult\.test, line 2"):
        table = read_table([shared_data / f"tables/adult.{part}" for part in ("data", "test")])
    table = table.collect()
    assert table.shape == (48_842, 15)
    assert table.row(0)[:3] == (39, "State-gov", 77516)
    assert set(table["column_15"]) == {"<=50K", ">50K", "<=50K.", ">50K."}
