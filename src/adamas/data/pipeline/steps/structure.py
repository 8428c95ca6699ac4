"""Steps that choose, rename, convert and compute columns, and that choose rows."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.chunk import Chunk
from adamas.data.pipeline.columns import ColumnGraph
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.sql.expression import BoundExpression, parse_expression
from adamas.data.pipeline.steps.base import Names, Step, check_names, check_text, choice, or_none, public_step
from adamas.errors import AdamasError

_CAST_TYPES: dict[str, pl.DataType] = {
    "float": pl.Float64(),
    "int": pl.Int64(),
    "bool": pl.Boolean(),
    "text": pl.String(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
}


@public_step
class Select(Step):
    """Keep only the given columns, in the given order, followed by the target and the weight.

    Args:
        columns: The name of a column, or a list of names.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Select(["c", "a"])])
        >>> pipeline.transform({"a": [1], "b": [2], "c": [3]}).collect().columns
        ['c', 'a']
    """

    columns: Names

    def __post_init__(self) -> None:
        self._check(columns=check_names)

    def add_columns(self, graph: ColumnGraph) -> None:
        targets_and_weight = [name for name in graph.roles if name in graph.columns]
        graph.columns = {name: graph.find(name) for name in (*self.columns, *targets_and_weight)}


@public_step
class Drop(Step):
    """Remove the given columns.

    Args:
        columns: The name of a column, or a list of names.

    Example:
        >>> ad.data.Pipeline([ad.data.Drop("id")]).transform({"id": [7], "x": [2]}).collect().columns
        ['x']
    """

    columns: Names

    def __post_init__(self) -> None:
        self._check(columns=check_names)

    def add_columns(self, graph: ColumnGraph) -> None:
        for name in self.columns:
            graph.find(name)
            del graph.columns[name]


@public_step
class Rename(Step):
    """Rename columns. All change at once, so two columns can swap their names.

    Args:
        names: A dictionary from old names to new ones.

    Example:
        >>> ad.data.Pipeline([ad.data.Rename({"m": "mass"})]).transform({"m": [1.5]}).collect().columns
        ['mass']
    """

    names: Mapping[str, str]

    def __post_init__(self) -> None:
        self._check(names=_check_renames)

    def add_columns(self, graph: ColumnGraph) -> None:
        for old in self.names:
            graph.find(old)
        new_names = check_names("the result", [self.names.get(name, name) for name in graph.columns])
        graph.columns = dict(zip(new_names, graph.columns.values(), strict=True))


def _check_renames(_: str, names: object) -> dict[str, str]:
    if not isinstance(names, Mapping):
        raise AdamasError(f"Rename takes a dictionary from old names to new, but got {shown(names)}.")
    return {check_text("A name", old): check_text("A name", new) for old, new in names.items()}


@public_step
class Cast(Step):
    """Convert columns to another type. A value that would be lost, such as 2.5 as an int, is an error.

    Args:
        columns: The name of a column, or a list of names.
        to: "float", "int", "bool", "text", "date" or "datetime".
        format: How dates are written in text, as for `strptime`. By default they are ISO 8601.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Cast("day", "date", format="%d/%m/%Y")])
        >>> pipeline.transform({"day": ["01/02/2024"]}).collect().item()
        datetime.date(2024, 2, 1)
    """

    columns: Names
    to: str
    format: str | None = None

    def __post_init__(self) -> None:
        self._check(to=choice("type", *_CAST_TYPES), columns=check_names, format=or_none(check_text))
        if self.format is not None and not dtypes.is_date(_CAST_TYPES[self.to]):
            raise AdamasError(f'format is for a cast to "date" or "datetime", not to {self.to!r}.')

    def add_columns(self, graph: ColumnGraph) -> None:
        for name, column in graph.select(self.columns, "single values", dtypes.is_scalar).items():
            graph.put(name, _CAST_TYPES[self.to], [column], compute=partial(self._convert, name))

    def _convert(self, name: str, chunk: Chunk, values: pl.Series) -> pl.Series:
        return dtypes.convert(name, values, _CAST_TYPES[self.to], self.format)


@public_step
class Derive(Step):
    """Add or replace a column, computed from each row by a SQL expression.

    Args:
        name: The name of the column.
        sql: An expression in Polars' SQL, which may use operators, `CASE`, and functions of a single row.
            Text is in single quotes, and unusual column names are in double quotes.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Derive("r", "sqrt(x * x + y * y)")])
        >>> pipeline.transform({"x": [3.0], "y": [4.0]}).collect().rows()
        [(3.0, 4.0, 5.0)]
    """

    name: str
    sql: str

    def __post_init__(self) -> None:
        self._check(name=check_text)
        parse_expression(self.sql)

    @property
    def planning_work(self) -> int:
        return parse_expression(self.sql).work

    def add_columns(self, graph: ColumnGraph) -> None:
        bound = BoundExpression(self.sql, graph)
        graph.put(self.name, bound.dtype, bound.inputs, compute=bound.compute, **bound.sizes)


@public_step
class Filter(Step):
    """Keep only the rows for which a SQL expression is true.

    In prediction, a row that is left out gives NaN, and the filter applies only if the network needs all the
    columns that it reads.

    Args:
        sql: A condition, written as for `Derive`. A row for which it is null is left out.

    Example:
        >>> pipeline = ad.data.Pipeline([ad.data.Filter("x > 0")])
        >>> pipeline.transform({"x": [-1, 2, None]}).collect().rows()
        [(2,)]
    """

    sql: str

    def __post_init__(self) -> None:
        parse_expression(self.sql)

    @property
    def planning_work(self) -> int:
        return parse_expression(self.sql).work

    def add_columns(self, graph: ColumnGraph) -> None:
        bound = BoundExpression(self.sql, graph)
        if bound.dtype != pl.Boolean:
            raise AdamasError(f"{shown(self.sql)} must be true or false, but gives {bound.dtype}.")

        def drop_rows(chunk: Chunk, *values: pl.Series) -> None:
            chunk.keep(bound.compute(chunk, *values).fill_null(False).to_numpy())

        fields = {"compute": drop_rows, "drops_rows": True, **bound.sizes}
        graph.filters.append(graph.create(self.sql, bound.dtype, bound.inputs, **fields))
