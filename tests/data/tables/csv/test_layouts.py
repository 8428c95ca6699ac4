"""Headers, preambles, footers and quotes that could be taken two ways."""

import gzip

import pytest

from adamas.errors import AdamasError, DataWarning

pytestmark = pytest.mark.filterwarnings("error::adamas.errors.DataWarning")

SALES = "shop,units,price\nA,3,1.5\nB,7,2.25\nC,2,4.5\nD,9,0.75\nE,4,3.0\n"


@pytest.mark.parametrize(
    "last",
    ["Total,1,1", "Gesamt:,25,12", "合計,25,", ",25,12.0", "F,25,2.4", "F,Total,12", "Average,5,2.4"],
    ids=ascii,
)
def test_a_row_of_totals_is_dropped_or_kept_by_choice(read, chunking, last):
    content = f"{SALES}{last}\n\n"
    with pytest.raises(AdamasError, match=r"line 7 looks like a row of totals.*footer 1.*--skip-footer 0"):
        read(content)
    assert read(content, skip_footer=1).equals(read(SALES))
    assert read(content, skip_footer=0, types={"units": str}).height == 6


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,2\n2,4\n3,6\n",
        "x\n1\n2\n4\n8\n16\n32\n64\n",
        "x\n1\n-1\n1\n-1\n1\n1\n",
        "x\n0\n0\n0\n5\n0\n0\n5\n",
        "brand,price\nTotal,1.5\nShell,1.6\nEsso,1.4\nTotal,1.7\n",
        SALES + "Total Recall,5,2.5\n",
        SALES + "Average,1,1.5\n",
        "brand,price\nTotal,1.5\n",
    ],
)
def test_an_ordinary_last_row_is_data(read, chunking, content):
    assert read(content).height == content.count("\n") - 1


def test_a_footer_need_not_be_rows(read, chunking):
    content = gzip.compress((SALES + "\nSource: us\n,,\nPage 1").replace("\n", "\r\n").encode("utf-16"))
    with pytest.raises(AdamasError, match=r"line 8.*--skip-footer"):
        read(content)
    assert read(content, skip_footer=2).equals(read(SALES))


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize("texts", [['"Great', "dull", 'long"'], ['"Wait', "dull", 'an "odd" one']])
def test_quotes_that_would_merge_rows_need_an_option(read, delimiter, texts):
    rows = list(zip(["pos", "pos", "neg", "pos", "neg"], ["fine", *texts, '"weak"'], strict=True))
    content = "\n".join(map(delimiter.join, [("label", "text"), *rows]))
    with pytest.raises(AdamasError, match=r"line 3: a quote opens here.*--no-quoting"):
        read(content)
    assert read(content, quoting=False).rows() == rows


def test_a_cell_of_several_lines_is_one_cell(read, chunking):
    assert read('a\tb\n1\t"x\n2\ty"\n', quoting=True).rows() == [(1, "x\n2\ty")]
    assert read('a\tb\n1\t"x\ny"\n').rows() == [(1, "x\ny")]
    assert read('id,address\n1,"5 High St\nYork, UK"\n').rows() == [(1, "5 High St\nYork, UK")]


def test_a_first_row_whose_label_recurs_is_data(read):
    assert read("ham\tsee you\nspam\twin now\nham\tcall me\nham\ton my way\n").height == 4


@pytest.mark.parametrize(
    "content",
    [
        "400,410,420\n0.1,0.5,0.3\n0.2,0.4,0.1\n",
        "400,410,420\n512,388,640\n130,907,415\n701,222,398\n",
        "400.5,410.25,431.5\n0.1,0.5,0.3\n0.2,0.4,0.1\n0.3,0.1,0.2\n",
        "sample,400,410,420\na,0.1,0.5,0.3\nb,0.2,0.4,0.1\n",
        "0,1\n0.1,0.99\n",
        "oops,2.5,1.5\n1.5,3.5,0.5\n2.5,1.5,4.5\n",
        "ham\tsee you\nspam\twin now\nham\tcall me\n",
        "spam\twin a big prize now\nham\tsee you at noon\nham\tcall me later\n",
    ],
)
def test_a_first_row_that_could_be_either_needs_header(read, content):
    with pytest.raises(AdamasError, match=r"line 1 could be a header.*--header.*--no-header"):
        read(content)
    assert read(content, header=True).height == content.count("\n") - 1
    assert read(content, header=False, types={"column_1": str}).height == content.count("\n")


def test_dates_over_numbers_are_a_header(read):
    assert read("land,2020-01,2020-02\nFR,1,2\n").columns == ["land", "2020-01", "2020-02"]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ('"len"\t"kind"\n"1"\t0.5\t"a"\n"2"\t1.5\t"b"\n', 1),
        ('"len" "kind"\n"Fiat 128" 0.5 "a"\n"Volvo" 1.5 "b"\n', "Fiat 128"),
        ('"len","kind"\n"7",0.5,"a"\n"3",1.5,"b"\n', 7),
        ("len kind\n1 0.5 a\n2 1.5 b\n", 1),
    ],
)
def test_row_names_from_r_are_a_first_column(read, content, first):
    assert read(content).row(0, named=True) == {"column_1": first, "len": 0.5, "kind": "a"}


def test_rows_of_units_are_skipped_or_named(read):
    with pytest.warns(DataWarning, match="line 2 holds units"):
        assert read("t,p,s\ndegC,hPa,\nAvg,Avg,\n1.5,990,hot\n").rows() == [(1.5, 990, "hot")]
    content = "t,s\ndegC,\n1.5,hot\n2.5,cold\n"
    with pytest.raises(AdamasError, match=r"line 2.*--skip-lines 2.*--names t,s"):
        read(content)
    assert read(content, skip_lines=2, names=["t", "s"])["t"].to_list() == [1.5, 2.5]


@pytest.mark.parametrize("row", ["error,error,", "low,high,cold"])
def test_a_first_row_of_stray_words_is_not_taken_for_units(read, row):
    with pytest.raises(AdamasError, match="line 2: column 't'"):
        read(f"t,p,s\n{row}\n1.5,990,hot\n2.5,995,hot\n")


def test_a_preamble_is_an_error_that_counts_its_lines(read):
    content = " Roof\n 40.1 3.5 650 m\n" + "".join(f" 2024 {day} 0.5 1.5 0 7\n" for day in range(1, 5))
    with pytest.raises(AdamasError, match=r"starts at line 3, pass skip_lines=2 \(--skip-lines 2\)"):
        read(content)
    assert read(content, skip_lines=2).shape == (4, 6)


def test_libsvm_is_refused_by_name(read):
    for content in ("+1 1:0.5 3:-1\n-1 2:1\n", "3 qid:1 1:1 2:0.5 # a\n2 qid:1 1:0 2:1e-3\n"):
        with pytest.raises(AdamasError, match="LIBSVM"):
            read(content)
    assert read("1 10:30 17:45\n2 11:00 18:15\n").shape == (2, 3)


@pytest.mark.parametrize("preamble", ["Rate,10\n", "Device,ABC\nSerial,1234\n", "Day,2024-01-31\nMode,\n,\n"])
def test_settings_as_wide_as_the_table_are_a_stop_that_gives_the_lines_to_skip(read, preamble):
    content, lines = preamble + "t,v\n" + "".join(f"{n},{n % 3}.5\n" for n in range(9)), preamble.count("\n")
    with pytest.raises(AdamasError, match=f"line {lines + 1} looks like the header.*--skip-lines {lines}"):
        read(content)
    assert read(content, skip_lines=lines).row(0, named=True) == {"t": 0, "v": 0.5}
