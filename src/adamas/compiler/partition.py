"""Sharing a step with fixed shapes among ranks, so that together they compute what one process would.

Such a step may mix its rows in any way. Each of its values is rebuilt in two forms: *whole*, which is the
same on every rank, and *local*, which has only this rank's rows. The step's results are whole, and whatever
form they do not need is never computed.

- The batch is *split*: it exists as local rows first. So is whatever a row-wise op makes of split rows.
- A sum or a maximum over split rows is taken locally, and then over the ranks.
- Any other op reads its inputs whole, which for split rows takes an all-gather. Every rank computes that op.

All arrays with one number of rows have one *layout*, which gives the rank that owns each row.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from adamas.compiler.exchanges import SUMS
from adamas.compiler.lowering import without_transposes
from adamas.compiler.plan import Computation, Cuts
from adamas.compiler.row_inference import RULES, Need, RowUse
from adamas.graph import ops, views
from adamas.graph.casts import through_floats
from adamas.graph.value import Value, cast, constant
from adamas.graph.walk import rewrite, topological
from adamas.process_group import ProcessGroup

Layout = NDArray[np.intp]


class _Origin(IntEnum):
    """Where a value's rows come from. A row-wise op takes the highest origin of its inputs."""

    WEIGHTS = 0
    CHEAP = 1
    """Every rank can have all the rows at little cost, as of noise. Products of them are split."""
    SPLIT = 2


def partitioned(computation: Computation, cuts: Cuts, ranks: ProcessGroup) -> Computation:
    """Return this rank's part of the computation. `cuts` says which rows of a batch each rank has.

    A rank that has none gathers any one row, and ignores it.
    """
    writes = rewrite(computation.writes.values(), without_transposes)
    whole = _Partition(topological(writes), cuts, ranks.rank).whole
    return replace(
        computation,
        writes={name: whole[value] for name, value in zip(computation.writes, writes, strict=True)},
        batch=max(cuts[ranks.rank + 1] - cuts[ranks.rank], 1),
        ranks=ranks,
    )


class _Partition:
    def __init__(self, order: list[Value], cuts: Cuts, rank: int) -> None:
        self._rank, self._ranks = rank, len(cuts) - 1
        self._batch_layout = np.repeat(np.arange(self._ranks), np.diff(cuts))
        self._is_batch_split = self._is_usable(self._batch_layout)
        self._layouts = {cuts[-1]: self._batch_layout} if self._is_batch_split else {}
        self._origins: dict[Value, _Origin] = {}
        for value in order:
            self._origins[value] = self._origin_of(value)
        self._local: dict[Value, Value] = {}
        self.whole: dict[Value, Value] = {}
        for place, value in enumerate(order):
            self._rebuild(value, place)

    # Deciding which values are split, and how

    def _is_usable(self, layout: Layout) -> bool:
        return bool(np.bincount(layout, minlength=self._ranks).all())

    def _layout(self, rows: int) -> Layout:
        return self._layouts.get(rows, np.arange(rows) * self._ranks // rows)

    def _origin_of(self, value: Value) -> _Origin:
        if value.op == "gather":
            return _Origin.SPLIT if self._is_batch_split else _Origin.CHEAP
        if value.op == "random":
            return _Origin.CHEAP
        use = _row_use(value)
        if use is None or not use.keeps_rows:
            return _Origin.WEIGHTS
        sources = [value.inputs[position] for position in use.inputs]
        origin = max((self._origins[source] for source in sources), default=_Origin.WEIGHTS)
        if value.op == "broadcast" and value.shape[0] in self._layouts:  # The gradient of a mean starts so.
            origin = max(origin, _Origin.CHEAP)
        if origin is _Origin.WEIGHTS or (origin is _Origin.CHEAP and use.need is Need.NONE):
            return origin
        rows, layouts = value.shape[0], {x.shape[0]: self._layout(x.shape[0]) for x in sources}
        layout = self._implied_layout(value) if _moves_rows(value) else self._layout(rows)
        if not all(map(self._is_usable, [layout, *layouts.values()])):
            return _Origin.WEIGHTS
        self._layouts = layouts | {rows: layout} | self._layouts
        return _Origin.SPLIT if self._local_use(value) else _Origin.CHEAP

    def _implied_layout(self, value: Value) -> Layout:
        """Return the layout in which an op that moves rows would leave each of them with its owner."""
        rows, source = value.shape[0], self._layout(value.inputs[0].shape[0])
        match value.op:
            case "concatenate":
                return np.concatenate([self._layout(part.shape[0]) for part in value.inputs])
            case "slice":
                return source[slice(*value.attrs["part"])]
            case "pad":
                layout = self._layout(rows).copy()
                layout[value.attrs["before"] : rows - value.attrs["after"]] = source
                return layout
        if rows % len(source) == 0:
            return np.repeat(source, rows // len(source))
        groups = source.reshape(rows, -1)
        return groups[:, 0] if (groups == groups[:, :1]).all() else np.zeros(rows, np.intp)

    def _local_use(self, value: Value) -> RowUse | None:
        """Return how this rank's rows of the value follow from its rows of the inputs, if they do."""
        use = _row_use(value)
        if use is None or not use.keeps_rows:
            return None
        if not {x.shape[0] for x in (value, *(value.inputs[n] for n in use.inputs))} <= self._layouts.keys():
            return None
        layout = self._layouts[value.shape[0]]
        return None if _moves_rows(value) and (layout != self._implied_layout(value)).any() else use

    # Building the two forms

    def _rebuild(self, value: Value, place: int) -> None:
        layout = self._layouts.get(value.shape[0]) if value.shape else None
        if value.op == "gather":
            local = self._local[value] = _with_rows(value, value.inputs, self._own(self._batch_layout) or 1)
            self.whole[value] = self._all_gather(local, self._batch_layout, place)
            if not self._is_batch_split and layout is not None:
                self._local[value] = self._own_rows(self.whole[value], layout)
        elif layout is None or (use := self._local_use(value)) is None:
            self.whole[value] = self._computed_whole(value, place)
            if layout is not None:
                self._local[value] = self._own_rows(self.whole[value], layout)
        else:
            local = self._local[value] = self._computed_locally(value, use, layout)
            is_split = self._origins[value] is _Origin.SPLIT
            self.whole[value] = (
                self._all_gather(local, layout, place) if is_split else self._computed_whole(value, place)
            )

    def _inputs(self, value: Value, local_positions: Sequence[int] = ()) -> list[Value]:
        return [(self._local if n in local_positions else self.whole)[x] for n, x in enumerate(value.inputs)]

    def _computed_whole(self, value: Value, place: int) -> Value:
        is_maximum = value.op == "max" and value.attrs["start"] == 0
        use = RowUse([0], keeps_rows=False) if is_maximum else _row_use(value)
        if (
            use
            and not use.keeps_rows
            and any(self._origins[value.inputs[n]] is _Origin.SPLIT for n in use.inputs)
        ):
            if is_maximum:
                local = value.with_inputs(self._inputs(value, use.inputs))
                return value.with_inputs([self._all_gather(local, np.arange(self._ranks), place)])
            if value.op in SUMS and not value.attrs.get("touched_only"):
                return _over_ranks(value.with_inputs(self._inputs(value, use.inputs)), place)
        return value.with_inputs(self._inputs(value))

    def _computed_locally(self, value: Value, use: RowUse, layout: Layout) -> Value:
        inputs = self._inputs(value, use.inputs)
        if value.op == "random":
            key, first_row = inputs
            parts = [
                _with_rows(value, [key, constant(first_row.attrs["number"] + run.start, "uint32")], len(run))
                for run in self._runs(layout)
            ]
            return views.concatenate(parts, 0)
        if value.op == "slice" and _moves_rows(value):
            skipped = self._own(self._layouts[value.inputs[0].shape[0]][: views.picked(value).start])
            return views.sliced(inputs[0], 0, (skipped, skipped + self._own(layout), 1))
        if value.op == "pad" and _moves_rows(value):
            before = self._own(layout[: value.attrs["before"]])
            return views.padded(inputs[0], 0, before, self._own(layout) - before - inputs[0].shape[0])
        return _with_rows(value, inputs, self._own(layout))

    def _own(self, layout: Layout) -> int:
        return int(np.count_nonzero(layout == self._rank))

    def _runs(self, layout: Layout) -> list[range]:
        """Return this rank's stretches of consecutive rows."""
        ends = np.flatnonzero(np.diff(layout == self._rank, prepend=False, append=False)).tolist()
        return list(map(range, ends[::2], ends[1::2]))

    def _own_rows(self, whole: Value, layout: Layout) -> Value:
        parts = [views.sliced(whole, 0, (run.start, run.stop, 1)) for run in self._runs(layout)]
        return parts[0] if len(parts) == 1 else _as_type_of(whole, views.concatenate(parts, 0))

    def _all_gather(self, local: Value, layout: Layout, place: int) -> Value:
        """Return all ranks' rows, as the sum of each one's rows among zeros."""
        whole = through_floats(local, lambda floats: self._gathered_floats(floats, layout, place))
        is_data = local.op == "gather" and local.dtype.startswith("float")
        return whole if is_data else _as_type_of(local, whole)

    def _gathered_floats(self, local: Value, layout: Layout, place: int) -> Value:
        terms, done = [], 0
        for run in self._runs(layout):
            part = views.sliced(local, 0, (done, done + len(run), 1))
            terms.append(views.padded(part, 0, run.start, len(layout) - run.stop))
            done += len(run)
        if not terms:  # Reading the row that it ignores keeps a rank's arrays the same as the others'.
            terms.append(views.padded(ops.where(constant(0) > 0, local, 0), 0, 0, len(layout) - 1))
        return _over_ranks(reduce(add, terms), place)


def _moves_rows(value: Value) -> bool:
    """Return whether the op only moves whole rows, or merges or divides them, and keeps their order."""
    match value.op:
        case "reshape" if value.shape and value.inputs[0].shape:
            fewer, more = sorted((value.shape[0], value.inputs[0].shape[0]))
            return fewer != more and more % fewer == 0
        case "concatenate" | "pad":
            return bool(value.attrs["axis"] == 0 and value.attrs.get("step", 1) == 1)
        case "slice":
            return value.attrs["axis"] == 0 and views.picked(value).step == 1
    return False


def _row_use(value: Value) -> RowUse | None:
    if _moves_rows(value):
        return RowUse(range(len(value.inputs)))
    if value.op == "random" and value.inputs[1].op != "constant":
        return None
    return RULES[value.op](value) if value.op in RULES else None


def _with_rows(value: Value, inputs: Sequence[Value], rows: int) -> Value:
    return Value(value.op, inputs, (rows, *value.shape[1:]), value.dtype, **value.attrs)


def _as_type_of(original: Value, numbers: Value) -> Value:
    return numbers > 0 if original.dtype == "bool" else cast(numbers, original.dtype)


def _over_ranks(local: Value, place: int) -> Value:
    """Return the sum over the ranks. `place` orders the exchanges, since the ranks' own graphs differ."""
    return Value("sum_ranks", (local,), local.shape, "float32", place=place)
