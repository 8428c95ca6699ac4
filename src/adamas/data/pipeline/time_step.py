"""A fitted pipeline's plan for one time step of a sequence, as `model.step` and exported C take it."""

from collections.abc import Collection

import polars as pl

from adamas.data.pipeline import dtypes
from adamas.data.pipeline.columns import Column, ancestors, elementwise
from adamas.data.pipeline.messages import shown
from adamas.data.pipeline.plan import Plan
from adamas.data.pipeline.steps.sequences import Pad, Window
from adamas.errors import AdamasError


class TimeStepPlan(Plan):
    """A plan whose features have no time axis, so that one raw row gives one time step.

    A Window gives the row's own values. A column of lists or arrays is read as one entry along its first
    axis. `sequences` are the keys of the features that have a time axis, and other inputs stay as they are.
    """

    def __init__(self, plan: Plan, sequences: Collection[str]) -> None:
        super().__init__(plan.spec, plan.schema, plan.learned)
        self.sliced: dict[str, Column] = {}
        """The table's columns of lists or arrays, each with the type of one entry."""
        for key in sequences:
            sequence, *others = self.features[key].values()
            if others or not sequence.dtype.is_nested():
                raise AdamasError("the time steps of this network are the columns of one row.")
            columns = self._at_one_time(sequence)
            self.features[key] = {f"{c.name} ({number})": c for number, c in enumerate(columns, 1)}
        self.graph.filters = [column for column in self.graph.filters if not self._uses_window(column)]

    def _uses_window(self, column: Column) -> bool:
        return any(isinstance(self.step_of(ancestor), Window) for ancestor in ancestors([column]))

    def _at_one_time(self, sequence: Column) -> list[Column]:
        """Return the columns that make up one time step of `sequence`."""
        step = self.step_of(sequence)
        if step is None:
            return [self._entry_of(sequence)]
        if isinstance(step, Window):
            return list(sequence.inputs[: len(step.columns)])
        is_padding = isinstance(step, Pad) and dtypes.element_type(sequence.dtype) != pl.Boolean
        if not is_padding and not sequence.operation:
            raise AdamasError(
                f"the pipeline's {self.spec.title(sequence.step)}, makes {shown(sequence.name)} as a whole "
                "sequence, and not one time step of it."
            )
        columns = [column for source in sequence.inputs for column in self._at_one_time(source)]
        return columns if is_padding else [self._with_operation_of(sequence, column) for column in columns]

    def _entry_of(self, source: Column) -> Column:
        if source.name not in self.sliced:
            element, shape = _element_type(source), dtypes.shape_of(source.dtype)[1:]
            self.graph.step = source.step
            dtype = dtypes.array_of(element, shape) if shape else element
            self.sliced[source.name] = self.graph.create(source.name, dtype, [])
        return self.sliced[source.name]

    def _with_operation_of(self, sequence: Column, column: Column) -> Column:
        assert sequence.operation
        self.graph.step = sequence.step
        dtype = dtypes.with_element_type(column.dtype, _element_type(sequence))
        fields = elementwise(column, sequence.operation, pl.Float64())
        return self.graph.create(column.name, dtype, [column], **fields)


def _element_type(column: Column) -> pl.DataType:
    element = dtypes.element_type(column.dtype)
    return pl.Float64() if element.is_numeric() else element
