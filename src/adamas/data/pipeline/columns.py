"""The graph of columns that a pipeline's steps build from a table's schema. It needs no data."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from adamas.data.pipeline import dtypes, limits
from adamas.data.pipeline.limits import TextSize
from adamas.data.pipeline.messages import no_such_column, shown
from adamas.data.pipeline.operations import Fill, IsMissing, Logarithm, Mark, Operation, Scale, SoftClip
from adamas.errors import AdamasError

DtypeTest = Callable[[pl.DataType], bool]


@dataclass(frozen=True)
class Estimator:
    """How a column learns, from the training rows, what it needs before it can be computed."""

    statistic: Hashable
    """What is measured, usually its class. Estimators of one statistic of the same inputs share it."""
    measure: Callable[..., Any]
    """Takes each input's values in a chunk, and returns a statistic that adds to others with `+`.

    For `Moments` and `Quantiles` it also takes the markers and the divisor, to pass on.
    """
    learn: Callable[[str, Any], Any]
    """Takes the column's name and the statistic of all rows. Returns JSON, for the step's `learned`."""
    operation_type: type[Operation] | None = None
    """The operation that the column will be. Knowing it lets later steps be measured in the same pass."""


@dataclass(frozen=True, eq=False)
class Column:
    """A node of the graph: a column of the table, or one that a step computes from other columns."""

    key: str
    """Its name in a chunk's frame. Keys are unique, so renaming or dropping a column takes no work."""
    name: str
    dtype: pl.DataType
    step: int = -1
    """The index of the step that makes it, or -1 for a column of the table."""
    inputs: tuple["Column", ...] = ()
    compute: pl.Expr | Callable[..., pl.Series | None] | None = None
    """An expression of the inputs, or a function of a `Chunk` and each input's values.

    A function returns None if it only measures or drops rows. Its `RowError` gives an index in the chunk.
    """
    operation: Operation | None = None
    """What `compute` does to each element of its one input, if it does nothing else."""
    estimator: Estimator | None = None
    """It takes the place of `compute` until the column is fitted."""
    drops_rows: bool = False
    is_unsized: bool = False
    """Whether its type is a list only until the length of its array has been learned."""
    accepts_nan: bool = False
    """Whether `compute` takes NaN for missing, so that its inputs need no conversion to nulls."""
    text_size: TextSize | None = None
    """How long its values may be, if they are text."""
    scratch_bytes: int = 0
    """The memory that computing a row takes beyond that of its value."""

    @property
    def values(self) -> pl.Expr:
        return pl.col(self.key)

    @property
    def is_source(self) -> bool:
        """Whether it is a column of the table."""
        return self.step < 0

    @property
    def is_array(self) -> bool:
        return self.is_unsized or isinstance(self.dtype, pl.Array)

    @property
    def width(self) -> int:
        """The number of elements in one row of a scalar or an array."""
        return math.prod(dtypes.shape_of(self.dtype))

    @property
    def row_bytes(self) -> int:
        """An estimate of the memory that one row takes."""
        element_bytes = 2 if dtypes.element_type(self.dtype) == pl.UInt8 else 8
        return self.width * element_bytes + self.scratch_bytes


class ColumnGraph:
    """The columns that the steps so far have made. Each step in turn changes it, in `Step.add_columns`."""

    def __init__(self, schema: Mapping[str, pl.DataType]) -> None:
        self.nodes = [
            Column(str(index), name, dtype, text_size=TextSize() if dtypes.is_text(dtype) else None)
            for index, (name, dtype) in enumerate(schema.items())
        ]
        """Every column, in the order of computation. A column's key is its index here."""
        self.columns = {column.name: column for column in self.nodes}
        """The table as it is after the steps so far."""
        self.filters: list[Column] = []
        """The columns that must be computed for the rows that they drop, even if no one uses their values."""
        self.categories: dict[Column, list[Any]] = {}
        """For each encoded column, what each of its codes or positions stands for."""
        self.step = 0
        """The index of the current step."""
        self.learned: Mapping[str, Any] = {}
        """What the current step has learned, by the names of the columns that it has been fitted on."""
        self.roles: Mapping[str, str] = {}
        """The role, "target" or "weight", of each column that has one, by its name at the current step."""
        self.work = 0
        self._usual_nodes = (1 + limits.USUAL_COLUMNS_PER_SOURCE) * len(schema)

    def add_work(self, amount: int) -> None:
        """Count work against the pipeline's limit. Call this before doing the work."""
        self.work = limits.check_work(self.work + amount)

    def find(self, name: str) -> Column:
        if name not in self.columns:
            raise AdamasError(no_such_column(name, self.columns))
        return self.columns[name]

    def select(
        self, names: Sequence[str] | None, expected: str, accepts: DtypeTest, default: DtypeTest | None = None
    ) -> dict[str, Column]:
        """Return the columns that a step works on, by name.

        Named columns must have a type that `accepts` passes, which an error describes as `expected`. With no
        names, they are all that `default` (or else `accepts`) passes, but for arrays, targets and the weight.
        """
        if names is None:
            suits = default or accepts
            return {
                name: column
                for name, column in self.columns.items()
                if name not in self.roles and not column.is_array and suits(column.dtype)
            }
        for name in names:
            dtype = self.find(name).dtype
            if not accepts(dtype):
                raise AdamasError(f"it takes {expected}, but the column {shown(name)} holds {dtype}.")
        return {name: self.columns[name] for name in names}

    def put(self, name: str, dtype: pl.DataType, inputs: Iterable[Column], **fields: Any) -> Column:
        """Put a column in the table, in place of any of that name. `fields` are those of `Column`."""
        column = self.columns[name] = self.create(name, dtype, inputs, **fields)
        return column

    def add(self, name: str, dtype: pl.DataType, inputs: Iterable[Column], **fields: Any) -> Column:
        """Put a column in the table, under a name that must be new."""
        if name in self.columns:
            raise AdamasError(f"it would make the column {shown(name)}, but there is one. Rename that first.")
        return self.put(name, dtype, inputs, **fields)

    def create(self, name: str, dtype: pl.DataType, inputs: Iterable[Column], **fields: Any) -> Column:
        """Add a node to the graph, without putting it in the table."""
        inputs = tuple(inputs)
        text_size = fields.pop("text_size", None)
        if dtypes.is_text(dtype):
            fields["text_size"] = text_size or _inherited_text_size(inputs, fields.get("operation"))
        fields.setdefault("is_unsized", isinstance(dtype, pl.List) and any(c.is_unsized for c in inputs))
        column = Column(str(len(self.nodes)), name, dtype, self.step, inputs, **fields)
        self.nodes.append(column)
        self.add_work(self._work_of(column))
        return column

    def _work_of(self, column: Column) -> int:
        is_extra = len(self.nodes) > self._usual_nodes
        work = limits.WORK_PER_EXTRA_COLUMN if is_extra else limits.WORK_PER_COLUMN
        if isinstance(column.operation, Mark):
            extra_markers = max(len(column.operation.markers) - limits.USUAL_MARKERS, 0)
            work += limits.WORK_PER_EXTRA_MARKER * extra_markers
        growth = sum(source.text_size.growth for source in column.inputs if source.text_size)
        return work + column.row_bytes + limits.WORK_PER_TEXT_CHARACTER * growth


def _inherited_text_size(inputs: Sequence[Column], operation: Operation | None) -> TextSize:
    sizes = [column.text_size or TextSize() for column in inputs] or [TextSize()]
    if isinstance(operation, Fill):
        sizes.append(TextSize.of_literal(str(operation.value)))
    return TextSize.any_of(sizes)


def elementwise(column: Column, operation: Operation, cast_to: pl.DataType | None = None) -> dict[str, Any]:
    """Return the `Column` fields that apply `operation` to each element of `column`, after any cast."""

    def function(x: pl.Expr) -> pl.Expr:
        if cast_to is not None and cast_to != dtypes.element_type(column.dtype):
            x = x.cast(cast_to)
        return to_polars(operation, x)

    return {"compute": dtypes.map_elements(column.dtype, column.values, function), "operation": operation}


def to_polars(operation: Operation, x: pl.Expr) -> pl.Expr:
    match operation:
        case Mark(markers):
            return pl.when(*(x != marker for marker in markers)).then(x)
        case Fill(value):
            return x.fill_null(pl.lit(value))
        case IsMissing():
            return x.is_null()
        case Scale(centre, spread):
            return (x - centre) * (1 / spread)
        case SoftClip(scale, least, most, curvature):
            z = to_polars(scale, x).clip(least, most)
            return pl.when(x.is_finite()).then(z / (z * z * curvature + 1).sqrt()).otherwise(x)
        case Logarithm(offset):
            return (x + offset).log()


def ancestors(columns: Iterable[Column]) -> set[Column]:
    """Return these columns and all that they are computed from."""
    visited: set[Column] = set()
    pending = list(columns)
    while pending:
        column = pending.pop()
        if column not in visited:
            visited.add(column)
            pending += column.inputs
    return visited


def source_types(columns: Iterable[Column]) -> dict[str, pl.DataType]:
    """Return the names and types of the table's columns that these are computed from, in its order."""
    sources = sorted((c for c in ancestors(columns) if c.is_source), key=lambda column: int(column.key))
    return {column.name: column.dtype for column in sources}


def row_shape(columns: Sequence[Column]) -> tuple[int, ...]:
    """Return the shape of one row of these columns. One array keeps its shape, and several are flattened."""
    if len(columns) == 1 and (shape := dtypes.shape_of(columns[0].dtype)):
        return shape
    return (sum(column.width for column in columns),)
