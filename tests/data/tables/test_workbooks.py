import warnings
import zipfile
from datetime import date, datetime, time

import polars as pl
import pytest
import xlsxwriter

from adamas.data import read_table
from adamas.errors import AdamasError, DataWarning

HEADER = ["zip", "day", "amount", "count", "note"]
ROWS = [
    ["00123", date(2024, 1, 2), 1250.5, 3, 'says "a, b"\nand more'],
    ["10001", date(2024, 2, 3), 1.234, 12, "NA"],
    ["10002", date(2024, 3, 4), -7.25, 7, "été"],
    ["10003", date(2024, 4, 5), 19.5, 1, "=A1"],
]
CLEAN = [tuple(row) for row in ROWS]


def save(path, **sheets):
    with xlsxwriter.Workbook(
        path, {"default_date_format": "yyyy-mm-dd", "strings_to_formulas": False}
    ) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for place, value in enumerate(row):
                    if value == "#DIV/0!":
                        sheet.write_formula(number, place, "=1/0", None, value)
                    else:
                        sheet.write(number, place, value)
    return path


@pytest.fixture
def read_sheet(tmp_path):
    return lambda rows, **options: read_table(save(tmp_path / "a.xlsx", Data=rows), **options).collect()


def column(*values):
    return [["v", "kind"], *([value, "k"] for value in values)]


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        [["Sales report"], [], HEADER, *ROWS],
        [[], *([None, *row[:2], None, *row[2:]] for row in [HEADER, *ROWS])],
        [["Sales report"], [], *([None, *row] for row in [HEADER, *ROWS])],
        [[None, None, "Sales report"], HEADER, *ROWS],
        [HEADER, *ROWS[:2], [], [" "], *ROWS[2:]],
        [HEADER, *([str(value) for value in row] for row in ROWS)],
        [HEADER, [str(value) for value in ROWS[0]], *ROWS[1:]],
    ],
    ids=["clean", "title", "empty columns", "indented", "centred title", "empty rows", "text", "some text"],
)
def test_a_sheet_as_people_save_it_gives_the_clean_table(read_sheet, rows):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*title", DataWarning)
        table = read_sheet(rows)
    assert (table.columns, table.rows()) == (HEADER, CLEAN)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.234567890123e-12, 0.1234567890123, 2], None),
        ([6.02e23, 1e22], None),
        ([*range(1200), 2.5], None),
        (["12345678901234567890123", "1"], None),
        ([True, False], None),
        ([datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5)], None),
        ([time(3, 4, 5), time(13, 0)], ["03:04:05", "13:00:00"]),
        ([1.5, "#DIV/0!", "n/a", None, 2], [1.5, None, None, None, 2]),
        (["Alpha", 1999, "Beta", 2.5, "Gamma"], ["Alpha", "1999", "Beta", "2.5", "Gamma"]),
    ],
)
def test_cells_keep_their_values(read_sheet, values, expected):
    assert read_sheet(column(*values))["v"].to_list() == (expected or values)


def test_a_decimal_comma_in_text_does_not_change_number_cells(read_sheet):
    rows = [["exact", "typed", "grouped"], [1.234, "12,5", "1.234"], [5.678, "7,25", "5.678"]]
    with pytest.raises(AdamasError, match="--decimal"):
        read_sheet(rows)
    assert read_sheet(rows, decimal=",").rows() == [(1.234, 12.5, 1234), (5.678, 7.25, 5678)]


def test_a_stray_word_is_a_stop_with_its_row(read_sheet):
    rows = [[], ["v", "kind"], [0.5, "two\nlines"], *column(*range(30), "pending")[1:]]
    with pytest.raises(AdamasError, match=r"a\.xlsx, sheet 'Data', row 34.*--missing"):
        read_sheet(rows)
    assert read_sheet(rows, missing=["pending"])["v"].to_list() == [0.5, *range(30), None]


def test_totals_are_a_stop_and_rows_can_be_skipped(read_sheet):
    rows = [HEADER, *ROWS, ["Total", None, sum(row[2] for row in ROWS), 23], [], [" "]]
    with pytest.raises(AdamasError, match="--skip-footer"):
        read_sheet(rows)
    assert read_sheet([["a\nb", 1], *rows, ["c\nd"]], skip_lines=1, skip_footer=2).rows() == CLEAN


def test_reading_options_apply(read_sheet):
    found = read_sheet(
        [HEADER, *ROWS], columns=["count", "zip"], types={"count": str, "zip": int}, missing=[7]
    )
    assert found.rows() == [("3", 123), ("12", 10001), (None, 10002), ("1", 10003)]
    assert read_sheet(ROWS, names=HEADER, delimiter=";").rows() == CLEAN


def test_a_sheet_is_chosen_among_several(tmp_path):
    path = save(tmp_path / "a.xlsx", Empty=[], Notes=[["note"], ["read me"]], Data=[HEADER, *ROWS])
    with pytest.raises(AdamasError, match=r"'Notes', 'Data'.*--sheet 'Data'"):
        read_table(path)
    for sheet in ("Data", 3, "3"):
        assert read_table(path, sheet=sheet).collect().rows() == CLEAN
    assert read_table(f"{path}:Notes", file_column="f").collect().rows() == [("read me", "a.xlsx:Notes")]
    for sheet, message in (("data", "no sheet 'data'"), (0, "no sheet 0"), (1, "is empty"), (1.5, "a name")):
        with pytest.raises(AdamasError, match=message):
            read_table(path, sheet=sheet)
    assert read_table(save(path, Empty=[], Data=[HEADER, *ROWS])).collect().rows() == CLEAN


def test_workbooks_share_their_types(tmp_path):
    save(tmp_path / "a.xlsx", Data=[HEADER, ROWS[0]])
    save(tmp_path / "b.xlsm", Data=[HEADER, *ROWS[1:]])
    assert read_table(tmp_path).collect().rows() == CLEAN


def test_an_opendocument_spreadsheet(tmp_path):
    cells = [
        'value-type="string"><text:p>x</text:p>',
        'value-type="float" office:value="1.5e-12">',
        'value-type="float" office:value="2">',
    ]
    rows = "".join(
        f"<table:table-row><table:table-cell office:{c}</table:table-cell></table:table-row>" for c in cells
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
    assert read_table(tmp_path / "a.ods").collect()["x"].to_list() == [1.5e-12, 2]


def test_text_with_a_workbooks_suffix_is_read_as_text(tmp_path):
    (tmp_path / "a.xls").write_text("a\tb\n1\t2\n")
    assert read_table(tmp_path / "a.xls").collect().schema == {"a": pl.Int64, "b": pl.Int64}


def test_an_empty_workbook_is_refused(tmp_path):
    with pytest.raises(AdamasError, match=r"a\.xlsx: all its sheets are empty"):
        read_table(save(tmp_path / "a.xlsx", Empty=[]))


@pytest.mark.parametrize("value", ["x", None])
def test_a_far_cell_is_refused_unless_it_is_only_formatted(tmp_path, value):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["a", 1, 2])
        sheet.write("XFD2000", value, book.add_format({"bold": True}))
    if value is None:
        assert read_table(path).collect()["a"].to_list() == [1, 2]
    else:
        with pytest.raises(AdamasError, match="column XFD and row 2,000"):
            read_table(path)
