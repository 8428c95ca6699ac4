"""Integer overflow in SQL, and the bound on a pipeline's work."""

import json
from datetime import date, timedelta

import polars as pl
import pytest

from adamas import AdamasError, data
from adamas.data.pipeline.pipeline import core_of
from adamas.data.pipeline.sql import cost as sql_cost
from adamas.data.pipeline.sql.expression import FUNCTIONS
from adamas.data.pipeline.sql.parser import parse
from adamas.errors import renumbering_rows

ROWS = pl.DataFrame(
    {
        "a": pl.Series([1, 5], dtype=pl.UInt64),
        "b": pl.Series([3, 2], dtype=pl.UInt64),
        "n": [1, 2**62],
        "least": [1, -(2**63)],
        "end": [2, 2**32],
        "l": [[1, 2], [2**62, 2**62]],
        "bytes": pl.Series([[1, 2], [200, 200]], dtype=pl.Array(pl.UInt8, 2)),
        "d": [date(2020, 1, 1)] * 2,
        "gap": [timedelta(days=1)] * 2,
        "s": ["7", "x"],
    }
)


def derived(sql, rows=ROWS):
    return data.Pipeline([data.Derive("z", sql)]).transform(rows).collect()["z"].to_list()


@pytest.mark.parametrize(
    "sql",
    [
        *("b - a", "n + n", "-n - n - n", "n * 2", "-least", "abs(least)", "least - 1", "array_sum(l)"),
        *(
            "l + l",
            "bytes * 2",
            "(n + n) / 2",
            "sqrt(n + n)",
            "n + n > 0",
            "n + n + 0.5",
            "coalesce(b - a, 0)",
        ),
        *("end * end * end * end", "cast(a AS tinyint) * cast(60 AS tinyint)", "d + end", "gap * end"),
        *("n::hugeint * n * n", "CASE WHEN n + n > 0 THEN 1 ELSE 0 END", "if(a > b, b - a, 0)"),
    ],
)
def test_an_overflow_is_an_error_that_names_its_row(sql):
    assert derived(sql, ROWS[:1]) != [None]
    with pytest.raises(AdamasError, match=r"Row 1 overflows: .* too large"):
        derived(sql)


def test_the_row_of_an_overflow_can_be_renumbered_as_a_rank_must():
    pipeline = data.Pipeline([data.Derive("z", "n + n"), data.Standardize("z")])
    with pytest.raises(AdamasError, match="Row 101 overflows"), renumbering_rows(lambda row: 100 + row):
        pipeline.fit(ROWS)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("n - 1 + n", [1, 2**63 - 1]),
        ("n + n - n", [1, 2**62]),
        ("cast(b AS double) - a", [2, -3]),
        ("CASE WHEN b > a THEN b - a ELSE a - b END", [2, 3]),
        ("CASE b > a WHEN false THEN a - b WHEN true THEN b - a END", [2, 3]),
        ("if(b > a, b - a, a - b)", [2, 3]),
        ("b > a AND b - a = 2", [True, False]),
        ("b < a OR b - a = 1", [False, True]),
        ("d + 31 - d", [timedelta(days=31)] * 2),
        ("d + gap * 2", [date(2020, 1, 3)] * 2),
        ("l - n", [[0, 1], [0, 0]]),
        ("try_cast(s AS int) + 1", [8, None]),
        ("1 + 2", [3, 3]),
        ("2000000000 * 2 + end", [4_000_000_002, 4_000_000_000 + 2**32]),
        ("-(2000000000 + 2000000000) * 2", [-8_000_000_000] * 2),
    ],
)
def test_arithmetic_whose_result_is_right_is_not_refused(sql, expected):
    assert derived(sql) == expected


def test_a_constant_past_64_bits_is_right_or_an_error():
    assert derived(f"{2**62} + {2**62}") == [2**63] * 2
    with pytest.raises(AdamasError, match="too large"):
        derived(f"greatest(5, {2**62} * 100 + n)")


def derive(sql, name="s"):
    return {"step": "Derive", "name": name, "sql": sql}


RUNAWAYS = {
    "between": [derive("true" + " BETWEEN true AND true" * 40)],
    "in": [derive("true" + " IN (n = 1, n = 2)" * 40)],
    "nullif": [derive("nullif(" * 30 + "n" + ", 1)" * 30)],
    "case": [derive("CASE " * 20 + "n" + " WHEN 1 THEN 2 WHEN 2 THEN 3 END" * 20)],
    "concat": [derive(f"concat({', '.join('s' * 10)})")] * 12,
    "plus": [derive("s + s")] * 40,
    "constant": [derive("'ab'"), *[derive("s || s")] * 40],
    "replace": [derive("replace(" * 6 + "s" + ", 'a', 'aaaaaaaaaa')" * 6)],
    "replace by turns": [derive("replace(replace(upper(s), 'A', 'bbb'), 'b', 'aaa')")] * 10,
    "replace nothing": [derive("replace(s, '', 'xyz')")] * 20,
    "replace with itself": [derive("replace(s, 'a', s)")] * 2,
    "additions": [derive("n" + "+n" * 255, "n")] * 10,
    "patterns": [derive(r"regexp_like(s, '\w{150}')", "z")] * 100,
    "characters": [derive("n" + " " * 100_000, "n")] * 10,
    "columns": [*(derive("1", f"c{n}") for n in range(20)), *[{"step": "Log"}] * 900],
    "markers": [{"step": "Missing", "markers": list(range(60_000))}],
    "arrays": [{"step": "Window", "columns": "n", "length": 2**24, "name": f"w{n}"} for n in range(10)],
}


@pytest.mark.slow
@pytest.mark.parametrize("steps", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_stored_pipeline_that_would_run_away_is_refused_when_loaded(tmp_path, steps):
    record = {"format": "adamas pipeline", "version": 1, "steps": steps}
    record |= {"schema": [["s", "String"], ["n", "Int64"]], "learned": [{}] * (len(steps) + 1)}
    (tmp_path / "pipeline.json").write_text(json.dumps(record))
    with pytest.raises(AdamasError, match="past the limit on its work"):
        data.Pipeline.load(tmp_path / "pipeline.json")


def test_large_but_ordinary_pipelines_are_well_inside_the_bound():
    words = {"St": "Street", "Rd": "Road", "Ave": "Avenue", "Ln": "Lane", "ä": "ae", "ö": "oe", "ß": "ss"}
    steps = [data.Derive("s", f"replace(s, '{old}', '{new}')") for old, new in words.items()]
    steps += [data.Derive(f"x{n}", f"sqrt(x * x + {n}) / 2") for n in range(100)]
    steps += [
        data.Derive("total", " + ".join(f"x{n}" for n in range(100))),
        data.Derive("bin", f"CASE {' '.join(f'WHEN x < {n} THEN {n}' for n in range(50))} END"),
        data.Derive("key", " || '-' || ".join("s" * 10)),
        data.Filter(f"bin IN ({', '.join(map(str, range(1000)))})"),
    ]
    pipeline = data.Pipeline(steps).fit(rows := {"s": ["Mäin St"], "x": [3.0]})
    assert pipeline.transform(rows).select("s", "bin").collect().row(0) == ("Maein Street", 4)
    assert core_of(pipeline).plan.graph.work < (1 << 29) / 3


def test_no_operand_is_repeated_by_polars_more_often_than_is_counted():
    calls = [f"{name}({arguments})" for name in FUNCTIONS for arguments in ("A", "A, B", "A, B, C", "A, -2")]
    calls += ["A BETWEEN B AND C", "A IN (B, C, 1)", "A IN (1, -2)", "A[B]", "A LIKE B", "A LIKE 'a%b'"]
    calls += ["CASE A WHEN 1 THEN B WHEN 2 THEN C END", "extract(epoch FROM A)", "date_part('dow', A)"]
    calls += ["replace(A, 'a', 'b')", "substr(A, -2, 3)", "A IS DISTINCT FROM B", "A <=> B", "A % B"]
    compared = 0
    for call in calls:
        try:
            built, root = pl.sql_expr(call).meta.root_names(), parse(call)[-1]
        except (pl.exceptions.PolarsError, AdamasError):
            continue
        for count, operand in zip(sql_cost.operand_copies(root), root.operands, strict=True):
            assert built.count(operand.value) <= count, call
        compared += 1
    assert compared > len(FUNCTIONS)
