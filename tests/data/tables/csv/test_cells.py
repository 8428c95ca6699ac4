"""Numbers and dates as people write them, and stray words among them."""

import re
from datetime import UTC, date, datetime

import polars as pl
import pytest

from adamas.data.tables.cells.strings import infer_parsers
from adamas.data.tables.options import ReadOptions
from adamas.errors import AdamasError, DataWarning

pytestmark = pytest.mark.filterwarnings("error::adamas.errors.DataWarning")

MONTHS = [date(2010, 1, 1), date(2011, 10, 1)]
VALUES = [
    (["1.5", "#DIV/0!", "#VALUE!", "#WERT!", "#¡REF!", "Err:502"], [1.5, None, None, None, None, None]),
    (["red", "#REF!", "#hash", "NA"], ["red", None, "#hash", "NA"]),
    (["$1,234.50", "-$5", "$-6", "($7.25)", "$ (8)", "9", "?"], [1234.5, -5.0, -6.0, -7.25, -8.0, 9.0, None]),
    (["12 €", "1.234,5\u00a0€", "-3€"], [12.0, 1234.5, -3.0]),
    (["$1,234", "$500"], [1234, 500]),
    (["£5", "£6"], [5, 6]),
    (["CHF 1'200.50", "CHF 3"], [1200.5, 3.0]),
    (["₹1,23,456.5"], [123456.5]),
    (["5%", "-0.7 %", "0", "(14.1%)"], [0.05, -0.007, 0.0, -0.141]),
    (["12,5%", "100%"], [0.125, 1.0]),
    (["3", "(12)", "\u22124", "\u20135"], [3, -12, -4, -5]),
    (["2010-01", "2011-10"], MONTHS),
    (["2010M01", "2011/10"], MONTHS),
    (["1/2010", "10/2011"], MONTHS),
    (["Jan 2010", "October-2011"], MONTHS),
    (["2010 Jan", "2011-OCT"], MONTHS),
    (["Jan-10", "Oct-11"], MONTHS),
    (["2010Q1", "2011-Q4"], MONTHS),
    (["Q1 2010", "Q4 2011"], MONTHS),
    (["31.12.99", "01.02.03"], [date(1999, 12, 31), date(2003, 2, 1)]),
    (["3 Sept 2020"], [date(2020, 9, 3)]),
    (["2024-01-02 03:04:05.1234567"], [datetime(2024, 1, 2, 3, 4, 5, 123_456)]),
    (["2024-01-02 03:00:00 UTC", "2024-01-02 04:00 +0100"], [datetime(2024, 1, 2, 3, tzinfo=UTC)] * 2),
]

FLOATS = [f"{n * 7 % 40}.25" for n in range(40)]
AGES = [str(n * 7 % 40 + 20) for n in range(40)]
DAYS = [f"2024-01-{n:02}" for n in range(1, 20)]
STRAYS = [
    (["1.5", "oops", "2.5"], "oops"),
    (["10", "20", "n.d.", "15"], "n.d."),
    (["oops", *FLOATS], "oops"),
    ([*FLOATS, "<0.01"], "<0.01"),
    (["<0.01"] * 100 + FLOATS, "<0.01"),
    (AGES + ["unknown"] * 30, "unknown"),
    ([*AGES, "12O"], "12O"),
    ([*AGES, "12 kg"], "12 kg"),
    (["0", "1"] * 10 + ["maybe"], "maybe"),
    (["true", "false"] * 50 + ["maybe"], "maybe"),
    (["$5.50", "$6.25", "free"], "free"),
    (["1.5", "2.5", "3,5", "4.5"], "3,5"),
    (["$5", "$6", "7 €"], "7 €"),
    (["0.5", "0.25", "5%"], "5%"),
    (["2024-01-02", "2024-02-30"], "2024-02-30"),
    (["pending"] * 30 + DAYS, "pending"),
    ([*DAYS, "0000-00-00"], "0000-00-00"),
    ([*DAYS, "31/01/2024"], "31/01/2024"),
    (["13/01/2024", "14/01/2024", "01/15/2024"], "01/15/2024"),
]
NUMBERED = [str(113_000 + n * 37 % 101) for n in range(60)]
TEXTS = {
    "tickets": [*NUMBERED, *(f"A/5 {21_171 + n}" for n in range(20)), "LINE", "STON/O2. 3101282"],
    "doors": ["2", "3", "4", "5more"],
    "persons": ["2", "4", "more"] * 20,
    "dependants": ["0"] * 30 + ["1", "2"] * 8 + ["3+"] * 4,
    "cards": [*map(str, range(2, 11)), *"JQKA"] * 3,
    "postcodes": [*NUMBERED, "K1A 0B1", "12345-6789"],
    "leading zeros": [*NUMBERED, "00123", "unknown"],
    "invoices": [*NUMBERED, "C536379"],
    "titles": ["1984", "2.0", "Up", "Heat", "Alien", "Jaws", "Big", "Rocky", "Marathon 2010"],
    "seasons": ["2009-10", "2010-11", "2011-12", "2012-13"],
    "versions": ["1.2", "1.2.3", "1.3.0", "2.0.1"],
    "units": ["12 kg", "13 kg"],
    "sort codes": ["12/34/56", "40/47/84", "20/01/15"],
    "list items": ["1)", "2)"],
}


@pytest.fixture
def small_chunk_bytes(request):
    """A long column is cut into about five chunks, since each takes time."""
    cells = request.node.callspec.params.get("cells", ())
    return max(40, sum(len(cell) + 3 for cell in cells) // 5)


@pytest.mark.parametrize(("cells", "values"), VALUES, ids=lambda cells: ascii(cells[0]))
def test_cells_have_the_values_that_people_mean(read_cells, chunking, cells, values):
    found = read_cells(cells).to_list()
    assert (found, list(map(type, found))) == (values, list(map(type, values)))


@pytest.mark.parametrize(("cells", "stray"), STRAYS, ids=lambda value: ascii(value[-1]))
def test_a_stray_cell_is_an_error_with_two_ways_out(read_cells, chunking, cells, stray):
    place = re.escape(f"a.csv, line {cells.index(stray) + 2}: column 'x' has {stray!r}")
    with pytest.raises(AdamasError, match=place + ".*--missing.*--type x=category"):
        read_cells(cells)
    parsed = read_cells(cells, missing=[stray])
    assert parsed.dtype != pl.String
    assert parsed.null_count() == cells.count(stray)
    assert read_cells(cells, types={"x": str}).to_list() == cells


@pytest.mark.parametrize("cells", TEXTS.values(), ids=list(TEXTS))
def test_text_with_some_numbers_is_text(read_cells, chunking, cells):
    assert read_cells(cells).to_list() == cells


def test_strings_from_other_formats_follow_the_same_rules():
    def parsed(cells):
        frames = list(pl.DataFrame({"x": cells}).iter_slices(50))
        parsers = infer_parsers(frames, ReadOptions(), "item {}".format)
        return pl.concat(map(parsers.convert, frames))["x"].to_list()

    for cells, values in [*VALUES, *zip(TEXTS.values(), TEXTS.values(), strict=True)]:
        assert parsed(cells) == values
    for cells, stray in STRAYS:
        with pytest.raises(
            AdamasError, match=re.escape(f"item {cells.index(stray)}: column 'x' has '{stray}'")
        ):
            parsed(cells)
    frame, options = pl.DataFrame({"x": ["007", "$5", "?", None]}), ReadOptions(types={"x": pl.Int32})
    assert infer_parsers([frame], options).convert(frame)["x"].to_list() == [7, 5, None, None]
    with pytest.raises(AdamasError, match="Row 2: column 'x' has 'b'"):
        infer_parsers([pl.DataFrame({"x": ["1", "b"]})], options)


def test_a_column_that_is_not_read_or_only_shown_raises_nothing(read):
    content = "a,b\n1.5,1\noops,2\n2.5,5\n"
    assert read(content, columns=["b"]).height == 3
    with pytest.warns(DataWarning, match="line 3: column 'a' has 'oops'"):
        assert read(content, lenient=True)["a"].to_list() == ["1.5", "oops", "2.5"]


def test_an_unused_column_is_text_where_it_is_in_doubt(read, chunking):
    content = "a;b;c;d;e;f\n1;01/02/2024;1,250;1-Jan-65;$5;1\n2;;;;£5;2\n4;;;;;4\noops;;;;;9\n"
    table = read(content, unused=[*"abcdef", "absent"])
    assert table.row(0) == ("1", "01/02/2024", "1,250", "1-Jan-65", "$5", 1)


def test_a_row_can_be_traced_to_its_line(scan, chunking):
    table = scan("a,b\n1,x\n", 'a,b\n\n2,"y\nz"\n' + "5,w\n" * 20)
    assert table.place(0).endswith("a.csv, line 2")
    assert table.place(21).endswith("b.csv, line 24")
    assert table.head(2).place(1) == "Row 2"


def test_strays_and_units_are_found_across_files(read):
    with pytest.raises(AdamasError, match=r"b\.csv, line 2: column 'x' has 'oops'"):
        read("n,x\n1,1.5\n2,2.5\n", "n,x\n1,oops\n")
    with pytest.raises(AdamasError, match=r"b\.csv, line 2: column 'x' has '£5' among amounts in \$"):
        read("n,x\n1,$5\n", "n,x\n1,£5\n")


def test_each_column_may_have_its_own_decimal_mark(read, chunking):
    assert read("a\tb\n1.0\t1,25\n2.5\t0\n").rows() == [(1.0, 1.25), (2.5, 0.0)]
    assert read("a\tb\n" + "1.5\t0\n" * 210 + "2.5\t0,2\n").row(-1) == (2.5, 0.2)
    with pytest.raises(AdamasError, match=r"column 'c' has '1,250'.*--decimal"):
        read("a\tb\tc\n1.5\t1,5\t1,250\n")


def test_a_two_digit_year_far_ahead_needs_max_year(read_cells, chunking):
    cells = ["13/01/20", "14/01/85", "31/12/65"]
    with pytest.raises(AdamasError, match=r"line 4: column 'x' has '31/12/65'.*--max-year"):
        read_cells(cells)
    assert read_cells(cells, max_year=2026).dt.year().to_list() == [2020, 1985, 1965]
    assert read_cells(cells, max_year=2099).dt.year().to_list() == [2020, 2085, 2065]


def test_what_no_cell_can_show_needs_an_option(read, read_cells):
    with pytest.raises(AdamasError, match=r"line 2: column 'x' has '23-01-15', whose year.*--day-first"):
        read_cells(["23-01-15"])
    assert read_cells(["23-01-15"], day_first=True).item() == date(2015, 1, 23)
    with pytest.raises(AdamasError, match=r"line 2: column 'x' has '1\.250 €'.*--decimal"):
        read("a,x\nu,1.250 €\n")


def test_a_column_that_must_be_dates_has_the_type_of_its_cells(read_cells):
    assert read_cells(["20240131"], dates=["x"]).to_list() == [date(2024, 1, 31)]
    assert read_cells(["2024-01-31 10:00"], dates=["x"]).to_list() == [datetime(2024, 1, 31, 10)]
    with pytest.raises(AdamasError, match="line 2: column 'x' has '12', but should hold dates"):
        read_cells(["12"], dates=["x"])
