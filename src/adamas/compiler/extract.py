"""Cutting a group out of its graph, as a kernel that stands alone."""

from adamas.compiler.fusion import Group
from adamas.compiler.plan import Kernel
from adamas.compiler.target import Placement
from adamas.graph import primitives
from adamas.graph.value import Value, describe, parameter
from adamas.graph.walk import topological

_UNREMARKABLE = frozenset({"write", "cast", "stop_gradient", "broadcast", "at_time"})


def memory_of(value: Value) -> Value | str:
    """What tells buffers apart: an array's name, or else the value itself."""
    name: str | None = value.attrs.get("name") if value.op in ("parameter", "write") else None
    return value if name is None else name


def extract(group: Group, rows: int, chunks: dict[Value, int]) -> tuple[Kernel, list[Value | str]]:
    """The kernel and the memory behind each of its slots. `chunks` counts each value's partial sums."""
    slots: dict[Value | str, Value] = {}
    for value in (*group.reads, *group.results):
        shape = (chunks[value], value.size) if value in chunks and value in group.reads else value.shape
        if value.op == "write" and "length" in value.attrs:
            shape = (shape[0], value.attrs["length"], *shape[1:])
        slots.setdefault(memory_of(value), parameter(str(len(slots)), shape, value.dtype))

    local = {value: slots[memory_of(value)] for value in group.reads}
    anchor = None
    for value in topological(group.results, stop=set(group.reads).__contains__):
        if value in local:
            continue
        inputs = [local[source] for source in value.inputs]
        if value.op == "sum_chunks":
            anchor = Value("sum", inputs, (1, value.size), "float32", start=0, stop=1)
            local[value] = primitives.reshape(anchor, value.shape)
        else:
            local[value] = inputs[0] if value.op == "write" else value.with_inputs(inputs)
            anchor = local[value] if value == group.anchor else anchor

    stores = tuple((slots[memory_of(result)], local[result]) for result in group.results)
    has_rows = group.placement is not Placement.BATCH or group.has_rows
    return Kernel(tuple(slots.values()), anchor, stores, group.placement, rows if has_rows else 1), list(
        slots
    )


def title(group: Group) -> str:
    """A name for profiles, such as `matmul+add+relu (rows, 128)`."""
    ops = list(dict.fromkeys(value.op for value in group.members if value.op not in _UNREMARKABLE)) or [
        "copy"
    ]
    names = "+".join(ops[:3]) + ("+..." if len(ops) > 3 else "")
    return f"{names} {describe(group.results[-1].shape)}"
