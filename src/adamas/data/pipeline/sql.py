"""SQL expressions that compute a row's value from that row alone, and so can reach nothing else."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from adamas.data.frames import explained
from adamas.data.pipeline import kinds
from adamas.data.pipeline.plan import Column, Plan
from adamas.data.pipeline.rows import Rows, encodable, listed, shown
from adamas.errors import AdamasError

MAX_LENGTH = 2_000
# Polars' time to plan grows as the cube of a chain's length, and doubles with each level of some functions.
MAX_DEPTH = 10
MAX_OPERATORS = 256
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
_OPERATORS = frozenset({*"+-*/%<>=|&", "and", "or"})
_CLOCKS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
_REFUSED = frozenset({"select", "over", "--", "/*", "( from", "( with", "( table", "( values"}) | _CLOCKS
_TOKEN = re.compile(
    r"""\s+|'(?:[^'\\]|\\(?!')|'')*'|"(?:[^"]|"")*"|(?P<decimal>(?:\d+\.\d*|\.\d+)(?![\deE]))"""
    r"|\w+|--|/\*|[-+*/%^<>=!|&~:,.()\[\]]|(?P<stray>.)",
    re.DOTALL,
)


def checked(sql: object) -> str:
    """Only listed functions pass. Others read files, or other rows, and so depend on where parts end."""
    if not isinstance(sql, str) or len(sql) > MAX_LENGTH:
        raise AdamasError(f"sql must be text of at most {MAX_LENGTH:,} characters, but is {shown(sql)}.")
    last, depth, cases, operators = "", 0, 0, 0
    for found in _TOKEN.finditer(encodable(sql)):
        if (token := found[0].lower()).isspace():
            continue
        # A letter before a quote, as in q'[...]', changes where Polars takes the text to end.
        is_prefixed = token[0] == "'" and sql[: found.start()][-1:].isalpha()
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
        last, depth = token, depth + (token in "([") - (token in ")]")
        cases = max(cases + (token == "case") - (token == "end"), 0)
        if depth + cases > MAX_DEPTH:
            raise AdamasError(f"The SQL {shown(sql)} nests deeper than the limit of {MAX_DEPTH} levels.")
        if (operators := operators + (token in _OPERATORS)) > MAX_OPERATORS:
            raise AdamasError(f"The SQL {shown(sql)} has more than the limit of {MAX_OPERATORS} operators.")
        if depth < 0 or (token == "," and not depth):
            break
    if depth or last in ("", ","):
        raise AdamasError(f"The SQL {shown(sql)} must be one whole expression, whose brackets match.")
    return sql


def _in_floats(found: re.Match[str]) -> str:
    """Polars would take 3.0 for a decimal, and give 1 / 3.0 six digits. It would give 0 for pow(2, 40)."""
    if found["decimal"]:
        return f"{found[0]}e0"
    is_base = found[0] == "(" and re.search(r"\bpow(er)?\s*$", found.string[: found.start()], re.IGNORECASE)
    return "(1e0 * " if is_base else found[0]


def _query(sql: str, frame: pl.DataFrame) -> pl.LazyFrame:
    return frame.lazy().sql(f"SELECT ({_TOKEN.sub(_in_floats, sql)}) AS value FROM self")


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
        if ".str.strptime(" in _query(sql, empty).explain(optimized=False):  # It goes by a part's first row.
            raise AdamasError(f"{shown(sql)} would have to guess how dates are written. Use the step Cast.")
    if dtype == kinds.OTHER:
        raise AdamasError(f"{shown(sql)} gives a type that a pipeline cannot use.")

    def values_of(frame: pl.DataFrame) -> pl.Series:
        return kinds.without_nan(_query(sql, frame).collect().to_series().cast(dtype, strict=False))

    def compute(rows: Rows) -> pl.Series:
        named = {name: rows.frame[column.key] for name, column in inputs.items()}
        frame = pl.DataFrame(named or {"rows": rows.numbers})
        with explained(f"compute {shown(sql)}"):
            values = values_of(frame)
            # Whole numbers wrap round in silence, but not at the same place in 128 bits.
            if "*" in sql and (whole := [name for name, own in named.items() if own.dtype.is_integer()]):
                wider = values_of(frame.cast(dict.fromkeys(whole, pl.Int128)))
                if bad := rows.first(values.ne_missing(wider)):
                    raise AdamasError(
                        f"In row {bad[1]}, {shown(sql)} makes a whole number that is too large. Cast "
                        f'{listed(whole)} to "float" first.'
                    )
        return values

    return list(inputs.values()), dtype, compute
