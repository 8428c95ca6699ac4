"""What an earlier read learned settles a later file's doubts, and nothing else."""

import json
from datetime import date

import pytest

from adamas.data.tables.conventions import Conventions
from adamas.errors import AdamasError

pytestmark = pytest.mark.filterwarnings("ignore::adamas.errors.DataWarning")

DAY_FIRST = "d,x\n28/06/2023,1\n"
GERMAN = "a;x\nu;1,5\n"
WORDS = "red,big,no\nred,big,no\nblue,small,yes\n"
UNITS_SKIPPED = {"skip_lines": 2, "names": ["t", "v"]}
PREAMBLE = "Roof\n40.1,650\n"


@pytest.fixture
def learn(scan):
    def learn(content, **options):
        learned = scan(content, **options).conventions
        stored = Conventions.from_json(json.loads(json.dumps(learned.to_json())))
        assert stored == learned
        return stored

    return learn


@pytest.mark.parametrize(
    ("first", "options", "later", "row"),
    [
        (DAY_FIRST, {}, "d\n02/11/2023\n", {"d": date(2023, 11, 2)}),
        (DAY_FIRST, {}, "d\n02/13/2023\n", {"d": date(2023, 2, 13)}),
        (DAY_FIRST, {}, "d,x\n?,?\n", {"d": None, "x": None}),
        ("d\n31/12/65\n", {"max_year": 2020}, "d\n01/02/30\n", {"d": date(1930, 2, 1)}),
        ("d\n20240131\n", {"dates": ["d"]}, "d\n20240201\n", {"d": date(2024, 2, 1)}),
        (GERMAN, {}, "a;x\nu;1.250\n", {"a": "u", "x": 1250}),
        (GERMAN, {}, "a;x\nu;1.25\n", {"a": "u", "x": 1.25}),
        (GERMAN, {}, "a,x\n007,1.250\n", {"a": "007", "x": 1.25}),
        ("a\tb\n1.5\t2,5\n", {}, "a\tb\n1.5\t1,250\n", {"a": 1.5, "b": 1.25}),
        ("a,x\nu,1\n", {"missing": [-999, "nd"]}, "a,x\nnd,-999.0\n", {"a": None, "x": None}),
        (WORDS, {}, "red,big\n", {"column_1": "red", "column_2": "big"}),
        (WORDS, {"names": ["a", "b", "y"]}, "red,big\n", {"a": "red", "b": "big"}),
        (WORDS, {"names": ["a", "b", "y"]}, "b,a\nbig,red\n", {"b": "big", "a": "red"}),
        ("p,q\n1,2\n", {"names": ["a", "y"]}, "p\n3\n", {"a": 3}),
        ("400,410\n1,2\n", {"header": True}, "400,410\n3,4\n", {"400": 3, "410": 4}),
        ("t\ty\nso, so\t1\n", {}, "t\ngood, I think\n", {"t": "good, I think"}),
        ('t\ty\n"so\t1\n', {"quoting": False}, 't\ty\n"a"\t1\n', {"t": '"a"', "y": 1}),
        (PREAMBLE + "1,2,3\n", {"skip_lines": 2}, PREAMBLE + "4,5\n", {"column_1": 4, "column_2": 5}),
        (PREAMBLE + "1,2,3\n", {"skip_lines": 2}, "4,5\n", {"column_1": 4, "column_2": 5}),
        ("t,v\n$,\n1,2\n", UNITS_SKIPPED, "t,v\n$,\n4,5\n", {"t": 4, "v": 5}),
        ("t,v\n$,\n1,2\n", UNITS_SKIPPED, "t,v\n?,5\n", {"t": None, "v": 5}),
        ("t\nŁódź\n".encode("cp1250"), {"encoding": "cp1250"}, "t\nŁódź\n".encode("cp1250"), {"t": "Łódź"}),
        ("t\nŁódź\n".encode("cp1250"), {"encoding": "cp1250"}, "t\nŁódź\n", {"t": "Łódź"}),
    ],
    ids=lambda _: "",
)
def test_a_one_row_file_is_read_as_the_earlier_one_was(read, learn, first, options, later, row):
    assert read(later, conventions=learn(first, **options)).to_dicts() == [row]


def test_an_option_wins(read, learn):
    assert read("d\n02/11/2023\n", conventions=learn(DAY_FIRST), day_first=False).item() == date(2023, 2, 11)
    assert read("p,q\nred,big\n", conventions=learn(WORDS), header=True).columns == ["p", "q"]


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        ("a,x\nu,1\n", "a,x\nu,oops\n", "line 2: column 'x' has 'oops', but should hold numbers"),
        ("a,x\nu,$1\n", "a,x\nu,£1\n", "line 2: column 'x' has '£1' among amounts in"),
        ("a,x\nu,1.5\n", "a;x\nu;1,250\n", "--decimal"),
    ],
)
def test_what_does_not_fit_the_earlier_file_is_an_error(read, learn, first, later, message):
    with pytest.raises(AdamasError, match=message):
        read(later, conventions=learn(first))


@pytest.mark.parametrize(
    "record",
    [[], {"other": 1}, {"header": "yes"}, {"names": "ab"}, {"types": {"a": "blob"}}, {"encoding": "hex"}],
)
def test_a_damaged_record_is_refused(record):
    with pytest.raises(AdamasError):
        Conventions.from_json(record)
