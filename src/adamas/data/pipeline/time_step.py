"""A fitted pipeline for one time step of a sequence, as `model.step` takes it."""

from collections.abc import Collection

import polars as pl

from adamas.data.pipeline import kinds
from adamas.data.pipeline.flow import Flow
from adamas.data.pipeline.plan import Column, ancestors, by_element
from adamas.data.pipeline.rows import shown
from adamas.data.pipeline.steps.sequences import Pad, Window
from adamas.errors import AdamasError


class TimeStepFlow(Flow):
    """A flow whose features have no time axis, so that one raw row gives one time step.

    A Window gives the row's own values. A column of lists or arrays is read as one entry along its first
    axis. `sequences` are the keys of `features()` that have a time axis, and the other inputs stay the same.
    """

    def __init__(self, flow: Flow, sequences: Collection[str]) -> None:
        super().__init__(flow.declared, flow.schema, flow.learned)
        self.sliced: dict[str, Column] = {}
        """The table's columns of lists or arrays, each with the type of one entry."""
        self._features = super().features()
        for port in sequences:
            column, *others = self._features[port].values()
            if others or not column.dtype.is_nested():
                raise AdamasError("the time steps of this network are the columns of one row.")
            found = self._at_one_time(column)
            self._features[port] = {f"{own.name} ({place + 1})": own for place, own in enumerate(found)}
        self.plan.filters = [
            own for own in self.plan.filters if not any(map(self._is_window, ancestors([own])))
        ]

    def features(self) -> dict[str, dict[str, Column]]:
        return self._features

    def _is_window(self, column: Column) -> bool:
        return not column.is_given and isinstance(self.declared.steps[column.step], Window)

    def _at_one_time(self, column: Column) -> list[Column]:
        if column.is_given:
            return [self._entry_of(column)]
        step = self.declared.steps[column.step]
        if isinstance(step, Window):
            return list(column.inputs[: len(step.columns)])
        is_padded = isinstance(step, Pad) and kinds.element(column.dtype) != pl.Boolean
        if not is_padded and not column.arithmetic:
            raise AdamasError(
                f"the pipeline's step {column.step + 1}, {type(step).__name__}, makes {shown(column.name)} "
                "as a whole sequence, and not one time step of it."
            )
        found = [own for each in column.inputs for own in self._at_one_time(each)]
        return found if is_padded else [self._with_arithmetic(own, column) for own in found]

    def _entry_of(self, column: Column) -> Column:
        if column.name not in self.sliced:
            element, rest = kinds.element(column.dtype), kinds.shape_of(column.dtype)[1:]
            element = pl.Float64() if element.is_numeric() else element
            self.plan.step = column.step
            dtype = kinds.array_of(element, rest) if rest else element
            self.sliced[column.name] = self.plan.make(column.name, dtype, [])
        return self.sliced[column.name]

    def _with_arithmetic(self, source: Column, like: Column) -> Column:
        assert like.arithmetic
        self.plan.step = like.step
        element = kinds.element(like.dtype)
        dtype = kinds.with_element(source.dtype, pl.Float64() if element.is_numeric() else element)
        return self.plan.make(
            source.name, dtype, [source], **by_element(source, like.arithmetic, pl.Float64())
        )
