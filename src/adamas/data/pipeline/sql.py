"""SQL expressions that compute a row's value from that row alone, and so can reach nothing else."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from adamas.data.frames import explained
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, Plan
from adamas.data.pipeline.rows import Rows, shown
from adamas.errors import AdamasError

MAX_LENGTH = 2_000
MAX_DEPTH = 32
FUNCTIONS = frozenset(
    """
    abs acos array_contains array_length array_lower array_mean array_sum array_upper asin atan atan2 cast
    cbrt ceil coalesce concat cos date_part degrees ends_with exp extract floor greatest if ifnull least
    left length ln log10 log1p log2 lower ltrim mod nullif pi pow power radians regexp_like replace right
    round rtrim sign sin split_part sqrt starts_with strpos substr tan trim try_cast upper
    """.split()  # noqa: SIM905
)
_BEFORE_BRACKETS = frozenset({"and", "between", "case", "else", "in", "not", "or", "then", "when"})
_REFUSED = frozenset({"select", "over", "--", "/*", "(from", "(with", "(table", "(values"})
_TOKEN = re.compile(
    r"""\s+|'(?:[^'\\]|\\(?!')|'')*'|"(?:[^"]|"")*"|\w+|--|/\*|[-+*/%^<>=!|&~:,.()\[\]]|(?P<stray>.)""",
    re.DOTALL,
)


def checked(sql: object) -> str:
    """Only listed functions pass. Others read files, or other rows, and so depend on where parts end."""
    if not isinstance(sql, str) or len(sql) > MAX_LENGTH:
        raise AdamasError(f"sql must be text of at most {MAX_LENGTH:,} characters, but is {shown(sql)}.")
    last, depth = "", 0
    for found in _TOKEN.finditer(sql):
        if (token := found[0].lower()).isspace():
            continue
        if found["stray"] or token in _REFUSED or last + token in _REFUSED:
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
        last, depth = token, depth + (token in "([") - (token in ")]")
        if depth > MAX_DEPTH:
            raise AdamasError(f"The SQL {shown(sql)} nests deeper than the limit of {MAX_DEPTH} brackets.")
        if depth < 0 or (token == "," and not depth):
            break
    if depth or last in ("", ","):
        raise AdamasError(f"The SQL {shown(sql)} must be one whole expression, whose brackets match.")
    return sql


def _query(sql: str, frame: pl.DataFrame) -> pl.LazyFrame:
    return frame.lazy().sql(f"SELECT ({sql}) AS value FROM self")


def _inputs(sql: str, plan: Plan) -> dict[str, Column]:
    """The columns that it names. A keyword may be a column's name too, so each is tried without."""
    tokens = (found[0] for found in _TOKEN.finditer(sql))
    names = (token[1:-1].replace('""', '"') if token[0] == '"' else token for token in tokens)
    inputs = {name: plan.columns[name] for name in names if name in plan.columns}

    def needs(names: Iterable[str]) -> str | None:
        try:
            _query(sql, pl.DataFrame(schema={name: inputs[name].dtype for name in names})).collect_schema()
        except pl.exceptions.ColumnNotFoundError as error:
            return found[1] if (found := re.search('"(.*?)"[; ]', f"{error} ")) else sql
        return None

    if (lacking := needs(inputs)) is not None:
        plan.find(lacking)
    return {name: column for name, column in inputs.items() if needs(inputs.keys() - {name}) is not None}


def bound(sql: str, plan: Plan) -> tuple[list[Column], pl.DataType, Callable[[Rows], pl.Series]]:
    """The columns that it reads, the type that it gives, and how to compute it."""
    with explained(f"compute {shown(sql)}"):
        inputs = _inputs(sql, plan)
        empty = pl.DataFrame(schema={name: column.dtype for name, column in inputs.items()})
        dtype = kinds.usual(_query(sql, empty).collect().to_series().dtype)

    def compute(rows: Rows) -> pl.Series:
        named = {name: rows.frame[column.key] for name, column in inputs.items()}
        with explained(f"compute {shown(sql)}"):
            values = _query(sql, pl.DataFrame(named or {"rows": rows.numbers})).collect().to_series()
        return kinds.without_nan(values.cast(dtype))

    return list(inputs.values()), dtype, compute
