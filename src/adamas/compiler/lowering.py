"""Rewriting a computation's graph in the ops for which a target has kernels."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from adamas.compiler.exchanges import with_distinct_operands, with_exchanges
from adamas.compiler.fusion import LIGHT, has_inferred_rows, unshaped
from adamas.compiler.lookups import products_beside_lookups
from adamas.compiler.partial_sums import with_totals
from adamas.compiler.plan import Computation
from adamas.compiler.row_inference import fixed_row_counts, infer_rows, lacks_rows
from adamas.compiler.sorting import in_passes
from adamas.compiler.target import Placement, Target
from adamas.graph import ops, views
from adamas.graph.attention.gradients import in_plain_ops
from adamas.graph.gradients import pull_back
from adamas.graph.primitives import outer_sum, reshape
from adamas.graph.recurrence.scans import Body, invariants
from adamas.graph.value import Value, name_of, parameter
from adamas.graph.walk import rewrite, substitute, topological


@dataclass(frozen=True, repr=False)
class LoopBody:
    """The body of a `loop`, which is a lowered scan: two lists of writes, to arrays of the loop's own.

    Each `result` op of the loop names one of those arrays.
    """

    arrays: tuple[str, ...]
    """The name by which the writes read each of the loop's inputs."""
    before: tuple[Value, ...]
    each_time: tuple[Value, ...]

    def __repr__(self) -> str:
        return " ".join([*self.arrays, *(value.digest.hex() for value in self.each_time)])


def lowered_writes(computation: Computation, target: Target) -> list[Value]:
    """Return a `write` op for each array that the computation writes, over a graph of the target's ops."""
    writes = [_write(name, value) for name, value in computation.writes.items()]
    if not target.fuses_attention:
        writes = in_plain_ops(writes, pull_back)
    has_ranks = computation.ranks.count > 1
    if has_ranks:
        writes = with_exchanges(writes)
    order = topological(writes)
    if any(value.op == "attention" for value in order):
        target = target.for_transformer()
    # A step with fixed shapes has no rows, except in the row numbers by which it gathers its batch.
    if not any(source.has_rows for value in order if value.op != "gather" for source in value.inputs):
        writes = infer_rows(rewrite(writes, without_transposes), target)
        order = topological(writes)
        has_relu = any(value.op == "relu" for value in order)
        target = target.for_fixed_shapes(keeps_nan=not computation.is_training, expects_zeros=has_relu)
    elif any(map(lacks_rows, order)):  # A loss has called a model on whole arrays.
        writes = infer_rows(writes, target, beside_batch=True)
        order = topological(writes)
    lowered = _lower_each(order, target, computation.batch)
    writes = with_totals([lowered[write] for write in writes], target, joins_terms=has_inferred_rows(order))
    return with_distinct_operands(writes) if has_ranks else writes


def _write(name: str, value: Value, **attrs: int) -> Value:
    """Return an op that stores `value`. Given a `length`, it fills the present time's entry of a sequence."""
    return Value("write", (value,), value.shape, value.dtype, name=name, **attrs)


def _lower_each(order: list[Value], target: Target, batch: int) -> dict[Value, Value]:
    histories: defaultdict[Value, list[Value]] = defaultdict(list)
    for value in order:
        if value.op == "history":
            histories[value.inputs[0]].append(value)
    row_counts = fixed_row_counts(order)
    lookups = products_beside_lookups(order)
    in_place = _puts_in_place(order)

    new: dict[Value, Value] = {}
    for old in order:
        value = old.with_inputs(new[source] for source in old.inputs)
        rows = row_counts.get(old, batch)
        if old.op == "scan":
            value = _loop(value, histories[old], target, rows)
        elif old.op == "final":
            value = Value("result", value.inputs, old.shape, old.dtype, array=f"state {old.attrs['state']}")
        elif old.op == "history":
            number = histories[old.inputs[0]].index(old)
            value = Value("result", value.inputs, old.shape, old.dtype, array=f"history {number}")
        elif old in in_place:
            value = Value("put", value.inputs[1:], old.shape, old.dtype)
        elif old.op == "put":
            value = _put_into_copy(*value.inputs)
        elif old.op == "batched_matmul":
            value = target.lower(_reading_through_transposes(value), rows)
        elif old.op == "argsort":
            value = in_passes(value)
        elif old.op not in LIGHT:
            value = target.lower(without_transposes(value), rows)
            if old in lookups and target.placement(unshaped(value)) is not Placement.BATCH:
                value = lookups[old].attached_to(value, new[lookups[old].indices])
        new[old] = value
    return new


def _puts_in_place(order: list[Value]) -> set[Value]:
    """Return the `put` ops that are only written back to their own table, and so need not read it."""
    readers = Counter(source for value in order for source in value.inputs if source.op == "put")
    puts = set()
    for write in order:
        if write.op == "write" and readers[write.inputs[0]] == 1:
            table = write.inputs[0].inputs[0]
            if table.op == "parameter" and name_of(table) == name_of(write):
                puts.add(write.inputs[0])
    return puts


def _put_into_copy(table: Value, indices: Value, entries: Value) -> Value:
    """Return the whole table that a `put` gives. Its kernel fills only the entries that `indices` names."""
    ones = reshape(ops.where(indices > 0, 1, 1), (*indices.shape, *(1,) * (table.ndim - 1)))
    is_named = views.scatter_add(indices, ones, table.shape[0]) > 0
    return ops.where(
        is_named, Value("put", (indices, entries), table.shape, "float32", touched_only=True), table
    )


def without_transposes(value: Value) -> Value:
    """Fold transposed operands into a matmul, whose kernel can read one of its matrices in either order."""
    if value.op != "matmul" or "strip" in value.attrs:
        return value
    a, b = value.inputs
    transposed = value.attrs["transposed"]
    if b.op == "transpose":
        b, transposed = b.inputs[0], not transposed
    if a.op == "transpose" and len(a.shape) == 2 and not transposed:
        return outer_sum(a.inputs[0], b)
    return Value(value.op, (a, b), value.shape, value.dtype, **{**value.attrs, "transposed": transposed})


def _reading_through_transposes(product: Value) -> Value:
    """Fold a `batched_matmul`'s transposes into its `axes`, if a matrix keeps a contiguous axis.

    An axis of length 1 does not count, since the kernels would then take the other to be contiguous.
    """
    inputs, orders = [], []
    for operand in product.inputs:
        x, axes = operand, tuple(range(operand.ndim))
        found = x, axes
        while x.op == "transpose":
            x, axes = x.inputs[0], tuple(x.attrs["axes"][axis] for axis in axes)
            if any(x.shape[a] > 1 and math.prod(x.shape[a + 1 :]) == 1 for a in axes[-2:]):
                found = x, axes
        inputs.append(found[0])
        orders.append(found[1])
    flops = 2 * product.size * product.inputs[0].shape[-1]
    return Value(product.op, inputs, product.shape, "float32", axes=tuple(orders), flops=flops)


def _loop(scan: Value, histories: list[Value], target: Target, batch: int) -> Value:
    """Return a `loop` op that runs `scan` and records its `histories`."""
    body: Body = scan.attrs["body"]
    length = scan.attrs["length"]
    outer = dict(zip(body.parameters, scan.inputs, strict=True))
    state_names = [name_of(state) for state in body.states]
    writes = [
        *map(_write, state_names, body.following),
        *(
            _write(f"history {n}", history.attrs["of"].value, length=length)
            for n, history in enumerate(histories)
        ),
    ]
    writes = rewrite(writes, lambda v: v if v.op in LIGHT else target.lower_in_loop(v, batch))

    # Lowering may pack a weight, which is done once, before the loop.
    fixed = invariants([write.inputs[0] for write in writes], [*body.states, *body.items])
    constants = {value: parameter(f"fixed {n}", value.shape, value.dtype) for n, value in enumerate(fixed)}
    inputs = dict(zip(constants.values(), substitute(fixed, outer), strict=True))
    first_states = [parameter(f"first {name_of(state)}", state.shape) for state in body.states]
    inputs |= {first: outer[state] for first, state in zip(first_states, body.states, strict=True)}
    items = {}
    for item in body.items:
        sequence = parameter(name_of(item), outer[item].shape, item.dtype)
        inputs[sequence] = outer[item]
        items[item] = Value("at_time", (sequence,), item.shape, item.dtype)

    writes = substitute(writes, constants | items)
    return Value(
        "loop",
        inputs.values(),
        scan.shape,
        scan.dtype,
        body=LoopBody(
            tuple(map(name_of, inputs)), tuple(map(_write, state_names, first_states)), tuple(writes)
        ),
        length=length,
        backwards=scan.attrs["backwards"],
        flops=length * sum(value.attrs.get("flops", 0) for value in topological(writes)),
    )
