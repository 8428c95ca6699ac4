"""Cutting a group out of its graph, as a kernel that stands alone."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from adamas.compiler.fusion import Group, storage_of, unshaped
from adamas.compiler.plan import Kernel
from adamas.compiler.target import Placement
from adamas.graph import primitives, views
from adamas.graph.value import Shape, Value, describe, name_of, parameter
from adamas.graph.walk import substitute, topological

Storage = Value | str
"""What a buffer holds: a temporary value, or the array of this name."""

_NOT_IN_TITLES = frozenset({"write", "cast", "stop_gradient", "broadcast", "at_time", "row_view"})


def memory_of(value: Value) -> Storage:
    """Return what the buffer that `value` lies in holds."""
    value = storage_of(value)
    return name_of(value) if value.op in ("parameter", "write") else value


def extract(group: Group, rows: range, chunks: Mapping[Value, int]) -> tuple[Kernel, list[Storage]]:
    """Return the group's kernel, and what each of its slots holds.

    `rows` has the row counts that one launch may have. `chunks` gives the number of partial sums that
    each `sum_chunks` op adds up.
    """
    # One buffer can fill two slots, if the kernel reads it both by rows and whole.
    slots: dict[tuple[Storage, Shape], Value] = {}

    def slot_for(value: Value, shape: Shape) -> Value:
        key = memory_of(value), shape
        if key not in slots:
            slots[key] = parameter(str(len(slots)), shape, value.dtype)
        return slots[key]

    local: dict[Value, Value] = {}
    if (total := group.first) in chunks:  # Its terms share the buffer of the first.
        local = dict.fromkeys(total.inputs, slot_for(total.inputs[0], (chunks[total], total.size)))
    local |= {v: slot_for(v, v.shape) for v in group.reads if v not in local}
    result_slots = [slot_for(result, _stored_shape(result)) for result in group.results]
    anchor = None
    for value in topological(group.results, stop=set(group.reads).__contains__):
        if value in local:
            continue
        inputs = [local[source] for source in value.inputs]
        if value.op == "sum_chunks":
            anchor = Value("sum", inputs[:1], (1, value.size), "float32", start=0, stop=1)
            local[value] = primitives.reshape(anchor, value.shape)
        elif value.op == "write":
            local[value] = inputs[0]
        else:
            local[value] = value.with_inputs(inputs)
            if value == group.anchor:
                anchor = local[value]

    if group.placement is Placement.BATCH and not group.has_rows:
        rows = range(1, 2)
    stores = tuple(zip(result_slots, (local[result] for result in group.results), strict=True))
    kernel = Kernel(tuple(slots.values()), anchor, stores, group.placement, rows[-1], rows[0])
    return kernel, [storage for storage, _ in slots]


def _stored_shape(result: Value) -> Shape:
    """Return the shape of a result's buffer, which for a history is that of the whole sequence."""
    if result.op == "write" and "length" in result.attrs:
        return result.shape[0], result.attrs["length"], *result.shape[1:]
    return result.shape


def title(group: Group) -> str:
    """Return a name for profiles, such as `matmul+add+relu (rows, 128)`."""
    ops = list(dict.fromkeys(value.op for value in group.members if value.op not in _NOT_IN_TITLES))
    names = "+".join(ops[:3]) + ("+..." if len(ops) > 3 else "")
    return f"{names or 'copy'} {describe(group.results[-1].shape)}"


def with_slices_at_start(kernel: Kernel) -> tuple[Kernel, dict[Value, int]]:
    """Return the kernel with its slices moved to their slots' starts, and the bytes to skip in those slots.

    The steps of an unrolled loop, each of which reads its own `x[:, t]`, then share their code.
    """
    stored = [value for _, value in kernel.stores]
    readers: defaultdict[Value, list[Value]] = defaultdict(list)
    for value in topological(stored):
        for source in value.inputs if value.op != "reshape" else ():
            readers[unshaped(source)].append(value)
    moved, skipped = {}, {}
    for slot in set(kernel.slots).difference(*((slot, unshaped(value)) for slot, value in kernel.stores)):
        slices = readers[slot]
        if not all(value.op == "slice" and views.picked(value).step > 0 for value in slices):
            continue
        if len({(value.inputs[0], value.attrs["axis"]) for value in slices}) == 1:
            source, axis = slices[0].inputs[0], slices[0].attrs["axis"]
            first = min(views.picked(value).start for value in slices)
            skipped[slot] = first * math.prod(source.shape[axis + 1 :]) * np.dtype(slot.dtype).itemsize
            for value in slices:
                run = views.picked(value)
                part = run.start - first, run.stop - first, run.step
                moved[value] = Value("slice", (source,), value.shape, value.dtype, axis=axis, part=part)
    *stored, anchor = substitute([*stored, stored[0] if kernel.anchor is None else kernel.anchor], moved)
    stores = tuple(zip((slot for slot, _ in kernel.stores), stored, strict=True))
    return replace(kernel, anchor=None if kernel.anchor is None else anchor, stores=stores), skipped
