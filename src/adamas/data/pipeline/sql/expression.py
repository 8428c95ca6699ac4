"""Checking that a SQL expression reads nothing but its own row, and computing it over chunks."""

import re
from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from adamas.data.pipeline import dtypes, limits
from adamas.data.pipeline.chunk import Chunk
from adamas.data.pipeline.columns import ColumnGraph
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.sql import cost, overflow
from adamas.data.pipeline.sql.parser import Node, parse
from adamas.data.tables.table import explained
from adamas.errors import AdamasError, RowError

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
    """A checked expression: its text for Polars, its syntax tree, and the work of planning it."""

    def __init__(self, sql: str) -> None:
        _check_tokens(sql)
        self.text = _TOKEN.sub(_force_floats, sql)
        try:
            self.nodes = parse(self.text)
        except AdamasError as error:
            raise AdamasError(f"The SQL {shown(sql)} must be one whole expression, but {error}") from None
        self.work_by_node = cost.planning_work(self.nodes)
        self.work = limits.check_work(self.work_by_node[self.nodes[-1]] + cost.PER_CHARACTER * len(sql))


_cached_expression = lru_cache(maxsize=32)(Expression)


def parse_expression(sql: object) -> Expression:
    """Return the checked expression, or raise unless it is SQL that a pipeline allows."""
    if not isinstance(sql, str):
        raise AdamasError(f"sql must be text, but is {shown(sql)}.")
    limits.check_work(cost.PER_CHARACTER * len(sql))
    return _cached_expression(sql)


def _check_tokens(sql: str) -> None:
    """Allow only the listed functions. Others read files, or other rows and so depend on where chunks end."""
    previous = ""
    for match in _TOKEN.finditer(dtypes.check_unicode(sql)):
        token = match[0].lower()
        if token.isspace():
            continue
        # A letter before a quote, as in q'[...]', changes where Polars takes the text to end.
        is_prefixed = token[0] == "'" and sql[max(match.start() - 1, 0) : match.start()].isalpha()
        if match["stray"] or is_prefixed or token in _REFUSED or f"{previous} {token}" in _REFUSED:
            raise AdamasError(
                f"The SQL {shown(sql)} may not have {shown(match[0])} at character {match.start() + 1}. It "
                "is one expression on one row, with 'text' in single quotes and \"odd names\" in double "
                "quotes."
            )
        if token == "(" and re.match(r'[\w"\']', previous) and previous not in FUNCTIONS | _BEFORE_BRACKETS:
            raise AdamasError(
                f"The SQL {shown(sql)} calls {shown(previous)}, but a pipeline has only these functions of "
                f"one row: {', '.join(sorted(FUNCTIONS))}. Use Polars for others, before the pipeline."
            )
        previous = token


def _force_floats(token: re.Match[str]) -> str:
    """Rewrite a token so that decimal literals and the bases of powers are floats.

    Polars would take 3.0 for a decimal, and give 1 / 3.0 only six digits. It would give 0 for pow(2, 40).
    """
    if token["decimal"]:
        return f"{token[0]}e0"
    opens_power = token[0] == "(" and _POWER.search(token.string, max(token.start() - 100, 0), token.start())
    return "(1e0 * " if opens_power else token[0]


class BoundExpression:
    """An expression over the columns of a graph, whose work is counted against that graph's limit."""

    def __init__(self, sql: str, graph: ColumnGraph) -> None:
        self._sql = sql
        expression = self._expression = parse_expression(sql)
        columns = {node.value: graph.find(node.value) for node in expression.nodes if node.kind == "column"}
        self._names = list(columns)
        self.inputs = list(columns.values())
        input_sizes = {name: column.text_size for name, column in columns.items()}
        text_size, growth = cost.text_growth(expression.nodes, input_sizes)
        self.sizes = {"text_size": text_size, "scratch_bytes": growth}
        """The fields of `Column` that bound the size of the expression's texts."""
        graph.add_work(limits.WORK_PER_TEXT_CHARACTER * growth)  # Polars computes constant parts as it plans.
        with explained(f"compute {shown(sql)}"):
            empty = pl.DataFrame(schema={name: column.dtype for name, column in columns.items()})
            query = _query([expression.text], empty)
            self.dtype = dtypes.normalized(query.collect().to_series().dtype)
            if ".str.strptime(" in query.explain(optimized=False):  # It would guess from a chunk's first row.
                raise AdamasError(
                    f"{shown(sql)} would have to guess how dates are written. Use the step Cast."
                )
            self._checks = _overflow_checks(expression, empty, graph)
        if self.dtype == dtypes.UNSUPPORTED:
            raise AdamasError(f"{shown(sql)} gives a type that a pipeline cannot use.")

    def compute(self, chunk: Chunk, *inputs: pl.Series) -> pl.Series:
        frame = pl.DataFrame(dict(zip(self._names, inputs, strict=True)) or {"rows": chunk.row_numbers})
        with explained(f"compute {shown(self._sql)}"):
            (values,) = evaluate([self._expression.text], frame)
            for check in self._checks:
                if (row := check.first_overflow(frame, values, evaluate)) is not None:
                    raise RowError(
                        row,
                        f"overflows: {shown(self._sql)} makes a whole number or a time that is too large for "
                        "its type, or negative for an unsigned one. Compute it in floats, with the step "
                        'Cast(columns, "float") or with cast(x AS double).',
                    )
            return dtypes.nan_to_null(values.cast(self.dtype))


def _query(expressions: Sequence[str], frame: pl.DataFrame) -> pl.LazyFrame:
    named = ", ".join(f"({text}) AS value{index}" for index, text in enumerate(expressions))
    return frame.lazy().sql(f"SELECT {named} FROM self")


def evaluate(expressions: Sequence[str], frame: pl.DataFrame) -> list[pl.Series]:
    """Compute checked expressions, or parts of them, over the columns of a frame."""
    return _query(expressions, frame).collect().get_columns()


def _overflow_checks(
    expression: Expression, empty: pl.DataFrame, graph: ColumnGraph
) -> list[overflow.OverflowCheck]:
    types: dict[str, pl.DataType] = {}

    def type_of(node: Node) -> pl.DataType:
        if node.kind == "column":
            return empty.schema[node.value]
        text = expression.text[node.start : node.stop]
        if text not in types:
            graph.add_work(expression.work_by_node[node])
            try:
                types[text] = _query([text], empty).collect_schema().dtypes()[0]
            except pl.exceptions.PolarsError:  # Such as INTERVAL '1 month', which has no value alone.
                types[text] = pl.Null()
        return types[text]

    checks = overflow.find_checks(expression.text, expression.nodes, type_of)
    # The check of the whole expression reuses its result, but any other computes its own part again.
    graph.add_work(sum(expression.work_by_node[c.root] for c in checks if c.root is not expression.nodes[-1]))
    return checks
