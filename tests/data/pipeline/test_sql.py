import math
import re
from datetime import date
from pathlib import Path

import polars as pl
import pytest

from adamas import AdamasError, data
from adamas.data.pipeline.sql.expression import FUNCTIONS
from tests.data.pipeline.trials import values

ROWS = pl.DataFrame(
    {
        "x": [0.25, None],
        "n": [7, 2],
        "s": [" Ab-c ", "01/02/2020"],
        "d": [date(2021, 3, 4), None],
        "l": [[3, 1], []],
    }
)
OF_ONE_NUMBER = "acos asin atan cbrt ceil cos degrees exp floor log10 log1p log2 radians sin sqrt tan"
CASES = {f"{name}(x)": getattr(math, name)(0.25) for name in OF_ONE_NUMBER.split()} | {
    "abs(-n)": 7,
    "atan2(x, n)": math.atan2(0.25, 7),
    "ln(n)": math.log(7),
    "mod(n, 4)": 3,
    "pi()": math.pi,
    "pow(n - 5, 70)": 2.0**70,
    "POW (2, 40)": 2**40,
    "pow(10, -n) * n": 7e-7,
    "power(x, -1)": 4,
    "round(x + 0.01, 1)": 0.3,
    "sign(-x)": -1,
    "cast(n AS text)": "7",
    "try_cast(s AS int)": None,
    "coalesce(NULL, n)": 7,
    "greatest(x, n)": 7,
    "least(x, n)": 0.25,
    "if(n > 3, 'a', 'b')": "a",
    "ifnull(x, 1)": 0.25,
    "nullif(n, 7)": None,
    "concat(s, n)": " Ab-c 7",
    "ends_with(s, 'c ')": True,
    "starts_with(s, 'A')": False,
    "length(s)": 6,
    "left(s, 2)": " A",
    "right(s, 2)": "c ",
    "lower(s)": " ab-c ",
    "upper(s)": " AB-C ",
    "ltrim(s)": "Ab-c ",
    "rtrim(s)": " Ab-c",
    "trim(s)": "Ab-c",
    "regexp_like(s, 'b.c')": True,
    "replace(s, '-', '+')": " Ab+c ",
    "split_part(s, '-', 2)": "c ",
    "strpos(s, 'b')": 3,
    "substr(s, 2, 2)": "Ab",
    "date_part('month', d)": 3,
    "extract(year FROM (d))": 2021,
    "array_contains(l, 3)": True,
    "array_length(l)": 2,
    "array_lower(l)": 1,
    "array_upper(l)": 3,
    "array_mean(l)": 2,
    "array_sum(l)": 4,
    "l[1]": 3,
    "n / 2": 3.5,
    "n - -1": 8,
    "1": 1,
    "0.0 / 0": None,
    "n / 3.0 = n / 3": True,
    "n * .001 / 7000. > 0": True,
    "n * 1.5e-3": 0.0105,
    "concat(n, ' 1.5')": "7 1.5",
    "n IN (1, 7)": True,
    "n BETWEEN 1 AND 6": False,
    "s LIKE ('%b%')": True,
    "x IS NULL": False,
    "CASE WHEN n > 3 THEN 'it''s' END": "it's",
    "d > '2021-03-01'": True,
    "left(s, n * 1 - 5)": " A",
    "self.n + +1": 8,
    "n::double precision / 2": 3.5,
    "trim(BOTH ' ' FROM s) || substr(s FROM 2 FOR 1)": "Ab-cA",
    "d + INTERVAL '1 month' > DATE '2021-04-01' + 1": True,
    "d + INTERVAL '1' day - d > INTERVAL '1 hour'": True,
    "n NOT IN (-1, n + 1) AND NOT s !~* 'ab'": True,
    "n IS DISTINCT FROM 7": False,
    "ARRAY[5, 6][2] - n": -1,
}


def test_the_documented_functions_are_those_that_are_allowed_and_tested():
    page = (Path(__file__).parents[3] / "docs/reference/pipelines.md").read_text(encoding="utf-8")
    table = page.partition("| kind | functions |")[2].partition("\n\n")[0]
    assert set(re.findall(r"(?:\w \| |, )(\w+)", table)) == FUNCTIONS
    assert {sql.partition("(")[0] for sql in CASES} >= FUNCTIONS


@pytest.mark.parametrize(("sql", "expected"), CASES.items())
def test_expressions_work_on_each_row_alone(sql, expected):
    pipeline = data.Pipeline([data.Derive("z", sql), data.Select("z")]).fit(ROWS)
    found = pipeline.transform(ROWS).collect()["z"].to_list()
    assert found[0] == pytest.approx(expected)
    assert found[1:] == pipeline.transform(ROWS[1:]).collect()["z"].to_list()


def test_a_filter_drops_rows_of_which_it_is_unknown():
    assert values([data.Filter("x < 1")], ROWS)["n"] == [7]
    with pytest.raises(AdamasError, match="true or false"):
        values([data.Filter("n")], ROWS)


@pytest.mark.parametrize(
    "sql",
    [
        "n IN (SELECT n FROM read_csv('FILE'))",
        "n IN (FROM read_csv('FILE'))",
        "n) AS value FROM read_csv('FILE') AS t WHERE (true",
        "n) AS value FROM read_csv('FILE') --",
        "\"read_csv\" ('FILE')",
        "read_csv/**/('FILE')",
        "q'[']') AS value FROM read_csv('FILE') --'",
        "n; DROP TABLE self",
        *("avg(n)", "n - MAX (n)", "abs(n) OVER ()", "row_number()", "n, x", "", "current_date"),
    ],
)
def test_files_other_rows_and_the_clock_are_out_of_reach(tmp_path, sql):
    (tmp_path / "other.csv").write_text("n\n7\n")
    with pytest.raises(AdamasError, match="The SQL"):
        data.Derive("z", sql.replace("FILE", (tmp_path / "other.csv").as_posix()))


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("try_cast(s AS date)", "guess"),
        ("s::timestamp", "guess"),
        ("N + 1", "no column 'N'"),
        ("n +", "ends early"),
        ("n > 'a'", "Cannot compute"),
        ("cast(s AS int)", "Cannot compute"),
        ("cast(s AS bytea)", "type"),
        ("sqrt(n * 2000000000 * 2000000000)", r"Row 0 overflows.*too large"),
        ("(" * 500 + "n" + ")" * 500, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_explained(sql, message):
    with pytest.raises(AdamasError, match=message):
        values([data.Derive("z", sql)], ROWS)
