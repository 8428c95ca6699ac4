"""SQL expressions that compute a row's value from that row alone, and so can reach nothing else."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import polars as pl

from adamas.data.pipeline import kinds, sql_cost, sql_overflow, work
from adamas.data.pipeline.plan import Column, Plan
from adamas.data.pipeline.rows import Rows, encodable, shown
from adamas.data.pipeline.sql_parser import Node, parse
from adamas.data.tables.frames import explained
from adamas.errors import AdamasError

FUNCTIONS = frozenset(
    """
    abs acos array_contains array_length array_lower array_mean array_sum array_upper asin atan atan2 cast
    cbrt ceil coalesce concat cos date_part degrees ends_with exp extract floor greatest if ifnull least
    left length ln log10 log1p log2 lower ltrim mod nullif pi pow power radians regexp_like replace right
    round rtrim sign sin split_part sqrt starts_with strpos substr tan trim try_cast upper
    """.split()  # noqa: SIM905
)
_BEFORE_BRACKETS = frozenset(
    {"and", "between", "case", "else", "from", "ilike", "in", "like", "not", "or", "then", "when"}
)
_CLOCKS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
_REFUSED = frozenset({"select", "over", "--", "/*", "( from", "( with", "( table", "( values"}) | _CLOCKS
_POWER = re.compile(r"\bpow(er)?\s*$", re.IGNORECASE)
_TOKEN = re.compile(
    r"""\s+|'(?:[^'\\]|\\(?!')|'')*'|"(?:[^"]|"")*"|(?P<decimal>(?:\d+\.\d*|\.\d+)(?![\deE]))"""
    r"|\w+|--|/\*|[-+*/%^<>=!|&~:,.()\[\]]|(?P<stray>.)",
    re.DOTALL,
)


class Expression:
    """Checked SQL, as Polars is given it, with its syntax tree and the work of planning it."""

    def __init__(self, sql: str) -> None:
        _check_tokens(sql)
        self.text = _TOKEN.sub(_in_floats, sql)
        try:
            self.nodes = parse(self.text)
        except AdamasError as error:
            raise AdamasError(f"The SQL {shown(sql)} must be one whole expression, but {error}") from None
        self.work_by_node = sql_cost.planning_work(self.nodes)
        self.work = work.check(self.work_by_node[self.nodes[-1]] + sql_cost.PER_CHARACTER * len(sql))


parsed = lru_cache(maxsize=32)(Expression)


def checked(sql: object) -> str:
    if not isinstance(sql, str):
        raise AdamasError(f"sql must be text, but is {shown(sql)}.")
    work.check(sql_cost.PER_CHARACTER * len(sql))
    parsed(sql)
    return sql


def _check_tokens(sql: str) -> None:
    """Only listed functions pass. Others read files, or other rows, and so depend on where parts end."""
    last = ""
    for found in _TOKEN.finditer(encodable(sql)):
        if (token := found[0].lower()).isspace():
            continue
        # A letter before a quote, as in q'[...]', changes where Polars takes the text to end.
        is_prefixed = token[0] == "'" and sql[max(found.start() - 1, 0) : found.start()].isalpha()
        if found["stray"] or is_prefixed or token in _REFUSED or f"{last} {token}" in _REFUSED:
            raise AdamasError(
                f"The SQL {shown(sql)} may not have {shown(found[0])} at character {found.start() + 1}. It "
                "is one expression on one row, with 'text' in single quotes and \"odd names\" in double "
                "quotes."
            )
        if token == "(" and re.match(r'[\w"\']', last) and last not in FUNCTIONS | _BEFORE_BRACKETS:
            raise AdamasError(
                f"The SQL {shown(sql)} calls {shown(last)}, but a pipeline has only these functions of one "
                f"row: {', '.join(sorted(FUNCTIONS))}. Use Polars for others, before the pipeline."
            )
        last = token


def _in_floats(found: re.Match[str]) -> str:
    """Polars would take 3.0 for a decimal, and give 1 / 3.0 six digits. It would give 0 for pow(2, 40)."""
    if found["decimal"]:
        return f"{found[0]}e0"
    is_base = found[0] == "(" and _POWER.search(found.string, max(found.start() - 100, 0), found.start())
    return "(1e0 * " if is_base else found[0]


def _query(expressions: Sequence[str], frame: pl.DataFrame) -> pl.LazyFrame:
    named = ", ".join(f"({text}) AS value{place}" for place, text in enumerate(expressions))
    return frame.lazy().sql(f"SELECT {named} FROM self")


def _evaluate(expressions: Sequence[str], frame: pl.DataFrame) -> list[pl.Series]:
    return _query(expressions, frame).collect().get_columns()


def _overflow_checks(expression: Expression, empty: pl.DataFrame, plan: Plan) -> list[sql_overflow.Check]:
    def is_integral(node: Node) -> bool:
        if node.kind == "column":
            return sql_overflow.is_integral(empty.schema[node.value])
        text = expression.text[node.start : node.stop]
        if text not in types:
            plan.add_work(expression.work_by_node[node])
            try:
                types[text] = _query([text], empty).collect_schema().dtypes()[0]
            except pl.exceptions.PolarsError:  # Such as INTERVAL '1 month', which has no value alone.
                types[text] = pl.Null()
        return sql_overflow.is_integral(types[text])

    types: dict[str, pl.DataType] = {}
    integers = set(filter(is_integral, sql_overflow.operands_of_arithmetic(expression.nodes)))
    checks = sql_overflow.checks(expression.text, expression.nodes, integers)
    inner = (check.root for check in checks if check.root is not expression.nodes[-1])
    plan.add_work(sum(expression.work_by_node[root] for root in inner))
    return checks


def bound(
    sql: str, plan: Plan
) -> tuple[list[Column], pl.DataType, Callable[[Rows], pl.Series], Mapping[str, Any]]:
    """The columns that it reads, the type that it gives, how to compute it, and the size of its texts."""
    expression = parsed(sql)
    inputs = {node.value: plan.find(node.value) for node in expression.nodes if node.kind == "column"}
    text, growth = sql_cost.text_growth(expression.nodes, {name: own.text for name, own in inputs.items()})
    plan.add_work(work.PER_TEXT_CHARACTER * growth)  # Before Polars computes any part that is constant.
    with explained(f"compute {shown(sql)}"):
        empty = pl.DataFrame(schema={name: column.dtype for name, column in inputs.items()})
        query = _query([expression.text], empty)
        dtype = kinds.usual(query.collect().to_series().dtype)
        if ".str.strptime(" in query.explain(optimized=False):  # It goes by a part's first row.
            raise AdamasError(f"{shown(sql)} would have to guess how dates are written. Use the step Cast.")
        checks = _overflow_checks(expression, empty, plan)
    if dtype == kinds.OTHER:
        raise AdamasError(f"{shown(sql)} gives a type that a pipeline cannot use.")

    def compute(rows: Rows) -> pl.Series:
        named = {name: rows.frame[column.key] for name, column in inputs.items()}
        frame = pl.DataFrame(named or {"rows": rows.numbers})
        with explained(f"compute {shown(sql)}"):
            (values,) = _evaluate([expression.text], frame)
            for check in checks:
                if (place := check.first_overflow(frame, values, _evaluate)) is not None:
                    raise AdamasError(
                        f"In row {rows.numbers[place]}, {shown(sql)} makes a whole number or a time that is "
                        "too large for its type, or negative for an unsigned one. Compute it in floats, with "
                        'the step Cast(columns, "float") or with cast(x AS double).'
                    )
            return kinds.without_nan(values.cast(dtype))

    return list(inputs.values()), dtype, compute, {"text": text, "scratch_bytes": growth}
