"""Finding the rows in a graph with fixed shapes, so that a traced function gets the kernels that `fit` gets.

An op is *row-wise* if each entry along its result's first axis depends only on the same entry of some of its
inputs, and on the whole of the others. `RULES` says which ops are, and which sum over such rows. Ops that
hand rows to one another form a *region*, which has one row count. A region is rewritten with `ROWS` as its
first axis if any of its ops needs that or gains by it. Other regions, such as a weight's update, stay as they
are. Every choice gives the same results, so an axis that merely has the batch's length does no harm.

Three ops stand at the borders of a rewritten region:

- `as_rows` and `as_array` are *aliases*: the same memory, seen with `ROWS` or with the row count as its first
  axis. They cost no kernel, but whoever reads one runs in a later stage than whoever filled that memory.
- `row_view` reads a slice or a transpose by rows, so that it need not be stored first.

An op that has rows though none of its inputs has any, or that sums over rows, carries the row count in the
attribute `fixed_rows`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from adamas.compiler.fusion import VIEWS, unshaped
from adamas.compiler.target import Target
from adamas.graph.attention.nodes import FUSED
from adamas.graph.indexing import visited_shape
from adamas.graph.value import ELEMENTWISE, ROWS, Value
from adamas.graph.walk import topological

_MANY_ROWS = 8192


class Need(IntEnum):
    """How much an op's kernel depends on having rows."""

    NONE = 0
    FASTER = 1
    REQUIRED = 2


@dataclass(frozen=True)
class RowUse:
    """How one op would run by rows."""

    inputs: Sequence[int]
    """The positions of the inputs that it reads by rows. It reads the others whole."""
    need: Need = Need.NONE
    keeps_rows: bool = True
    """Whether its result has rows too. If not, the op sums or scatters over all the rows."""


Rule = Callable[[Value], RowUse | None]
"""Returns None if the op mixes rows, as every op without a rule is taken to do."""


def _always(*inputs: int, need: Need, keeps_rows: bool = True) -> Rule:
    return lambda _: RowUse(inputs, need, keeps_rows)


def _broadcasting(value: Value) -> RowUse | None:
    if not value.shape:
        return None
    rank, rows = len(value.shape), value.shape[0]
    return RowUse([n for n, x in enumerate(value.inputs) if len(x.shape) == rank and x.shape[0] == rows])


def _along_axis(value: Value) -> RowUse | None:
    return RowUse(range(len(value.inputs))) if value.attrs["axis"] > 0 else None


def _stacked(need: Need) -> Rule:
    """Return the rule of an op whose inputs each have the result's first axis, or are broadcast along it."""
    return lambda value: RowUse([n for n, x in enumerate(value.inputs) if x.shape[0] == value.shape[0]], need)


def _take(value: Value) -> RowUse | None:
    return _stacked(Need.NONE)(value) if value.attrs["axis"] else RowUse([1], Need.REQUIRED)


def _scatter(value: Value) -> RowUse | None:
    return _broadcasting(value) if visited_shape(value)[0] == value.shape[0] else None


def _reshape(value: Value) -> RowUse | None:
    return RowUse([0]) if value.shape and value.shape[:1] == value.inputs[0].shape[:1] else None


def _sum(value: Value) -> RowUse | None:
    if value.attrs["start"] == 0 and value.dtype != "float32":  # Partial sums over rows are all float32.
        return None
    # A long sum gains too: threads can then share it, and its terms stay in cache for other sums.
    is_long = value.attrs["start"] == 0 and value.inputs[0].shape[0] >= _MANY_ROWS
    return RowUse([0], Need.FASTER if is_long else Need.NONE, keeps_rows=value.attrs["start"] > 0)


def _product(*inputs: int, keeps_rows: bool) -> Rule:
    # A strip's product already sees the rows of all ranks, as one matrix.
    return lambda value: None if "strip" in value.attrs else RowUse(inputs, Need.FASTER, keeps_rows)


def _scan(value: Value) -> RowUse:
    parameters = value.attrs["body"].parameters
    return RowUse([n for n, inner in enumerate(parameters) if inner.has_rows], Need.REQUIRED)


_IMAGE_OPS = ("conv", "conv_input_grad", "grouped_conv", "grouped_input_grad")
_POOLS = ("max_pool", "max_pool_choice", "average_pool", "average_pool_grad")

RULES: Mapping[str, Rule] = {
    **dict.fromkeys((*ELEMENTWISE, "broadcast", "seeded_random", "write"), _broadcasting),
    **dict.fromkeys(("slice", "pad", "concatenate", "cumsum"), _along_axis),
    "reshape": _reshape,
    "resample": _always(0, need=Need.NONE),
    "transpose": lambda value: RowUse([0]) if value.attrs["axes"][0] == 0 else None,
    "sum": _sum,
    "max": lambda value: RowUse([0]) if value.attrs["start"] > 0 else None,
    "matmul": _product(0, keeps_rows=True),
    **dict.fromkeys(("batched_matmul", *FUSED), _stacked(Need.FASTER)),
    "outer_sum": _product(0, 1, keeps_rows=False),
    **dict.fromkeys((*_IMAGE_OPS, *_POOLS, "final", "history"), _always(0, need=Need.REQUIRED)),
    **dict.fromkeys(
        ("max_pool_grad", "max_pool_take", "grouped_kernel_grad"), _always(0, 1, need=Need.REQUIRED)
    ),
    "conv_kernel_grad": _always(0, 1, need=Need.REQUIRED, keeps_rows=False),
    **dict.fromkeys(("random", "gather"), _always(need=Need.REQUIRED)),
    "scan": _scan,
    "take": _take,
    "scatter": _scatter,
    "argsort": lambda value: RowUse([0]) if value.ndim > 1 else None,
    "scatter_add": _always(0, 1, need=Need.NONE, keeps_rows=False),
    "put": _always(1, 2, need=Need.NONE, keeps_rows=False),
}


def lacks_rows(value: Value) -> bool:
    """Return whether this is a convolution, a pool or a scan with a fixed shape, which no kernel takes."""
    return value.op in (*_IMAGE_OPS, *_POOLS, "scan") and not value.has_rows


def infer_rows(writes: list[Value], target: Target, *, beside_batch: bool = False) -> list[Value]:
    """Return writes with the same results, in which the regions that should run by rows have `ROWS`.

    With `beside_batch`, the graph has a batch's `ROWS` already. The ops that touch those stay unchanged.
    """
    order = topological(writes)
    uses = {value: use for value in order if value.op in RULES and (use := RULES[value.op](value))}
    if beside_batch:
        uses = {v: use for v, use in uses.items() if not any(each.has_rows for each in (v, *v.inputs))}
    by_rows = {
        value for region in _regions(uses) if _should_have_rows(region, uses, target) for value in region
    }

    new: dict[Value, Value] = {}
    for value in order:
        row_inputs = uses[value].inputs if value in by_rows else ()
        inputs = [
            _as_rows(new[source]) if position in row_inputs else _as_array(new[source], source)
            for position, source in enumerate(value.inputs)
        ]
        new[value] = _with_rows(value, inputs, uses[value]) if value in by_rows else value.with_inputs(inputs)
    return [new[value] for value in writes]


def fixed_row_counts(order: Iterable[Value]) -> dict[Value, int]:
    """Return the row count of each value, in a topological `order`, that has or reads inferred rows."""
    counts: dict[Value, int] = {}
    for value in order:
        if "fixed_rows" in value.attrs:
            counts[value] = value.attrs["fixed_rows"]
        elif counts:
            for source in value.inputs:
                if source.has_rows and source in counts:
                    counts[value] = counts[source]
    return counts


def _regions(uses: Mapping[Value, RowUse]) -> list[list[Value]]:
    """Return the connected components of the graph in which an edge hands rows from one op to another."""
    neighbours: defaultdict[Value, list[Value]] = defaultdict(list)
    for value, use in uses.items():
        for source in (value.inputs[position] for position in use.inputs):
            if source in uses and uses[source].keeps_rows:
                neighbours[value].append(source)
                neighbours[source].append(value)

    regions = []
    seen: set[Value] = set()
    for first in uses:
        if first in seen:
            continue
        region = [first]
        seen.add(first)
        for value in region:  # The list grows while it is read.
            for neighbour in neighbours[value]:
                if neighbour not in seen:
                    seen.add(neighbour)
                    region.append(neighbour)
        regions.append(region)
    return regions


def _should_have_rows(region: list[Value], uses: Mapping[Value, RowUse], target: Target) -> bool:
    need = max(uses[value].need for value in region)
    if need is not Need.FASTER:
        return need is Need.REQUIRED
    with_rows = [value for value in region if uses[value].keeps_rows]
    with_rows += [value.inputs[position] for value in region for position in uses[value].inputs]
    return target.prefers_rows(with_rows[0].shape[0], max(math.prod(value.shape[1:]) for value in with_rows))


def _with_rows(value: Value, inputs: list[Value], use: RowUse) -> Value:
    shape = (ROWS, *value.shape[1:]) if use.keeps_rows else value.shape
    attrs = dict(value.attrs)
    if not use.inputs:
        attrs["fixed_rows"] = value.shape[0]
    elif value.op == "sum" and not use.keeps_rows:
        attrs["fixed_rows"] = value.inputs[0].shape[0]
    return Value(value.op, inputs, shape, value.dtype, **attrs)


def _as_rows(value: Value) -> Value:
    if value.has_rows:
        return value
    op = "row_view" if unshaped(value).op in VIEWS else "as_rows"
    return Value(op, (value,), (ROWS, *value.shape[1:]), value.dtype, fixed_rows=value.shape[0])


def _as_array(value: Value, original: Value) -> Value:
    # The row numbers that a `gather` reads have had `ROWS` from the start.
    has_gained_rows = value.has_rows and not original.has_rows
    return Value("as_array", (value,), original.shape, value.dtype) if has_gained_rows else value
