"""Computing a cheap value again in each kernel that reads it, where that saves a trip through memory.

Nested gradients read such values as `1 - y * y` many times, in kernels that mostly read `y` too.
"""

from collections import defaultdict

from adamas.compiler.fusion import ALIASES, COSTLY, Group, storage_of
from adamas.graph.value import ELEMENTWISE, Value
from adamas.graph.walk import topological

_CHEAP = (ELEMENTWISE | {"constant", "reshape"}) - COSTLY - {"divide", "sqrt"}
_MAX_OPS = 8


def with_recomputation(groups: list[Group]) -> list[Group]:
    """Change what the groups read and store, wherever that saves a store and adds no load."""
    readers: defaultdict[Value, list[Group]] = defaultdict(list)
    for group in groups:
        for value in group.reads:
            readers[value].append(group)
    aliased = {storage_of(value) for value in readers if value.op in ALIASES}
    for group in groups:
        for value in [v for v in group.results if v.has_rows and v.op in _CHEAP and v not in aliased]:
            sources = _cheap_sources(value, group)
            if not sources or not all(_may_compute(reader, value) for reader in readers[value]):
                continue
            loads = [(reader, v) for reader in readers[value] for v in sources if v not in reader.reads]
            if len(loads) <= len(readers[value]):
                group.results.remove(value)
                for reader in readers.pop(value):
                    reader.reads.remove(value)
                for reader, source in loads:
                    reader.reads.append(source)
                    readers[source].append(reader)
    return [group for group in groups if group.results]


def _cheap_sources(value: Value, group: Group) -> list[Value]:
    """Return the stored values from which a few cheap ops give `value`, if there are such."""
    stored = {*group.reads, *group.results} - {value}
    needed = topological([value], stop=stored.__contains__)
    sources, ops = [v for v in needed if v in stored], [v.op for v in needed if v not in stored]
    # One of the caller's arrays may have been overwritten by the time that a reader runs.
    are_temporary = all(v.has_rows and storage_of(v).op != "parameter" for v in sources)
    return sources if are_temporary and len(ops) <= _MAX_OPS and _CHEAP.issuperset(ops) else []


def _may_compute(reader: Group, value: Value) -> bool:
    """Return whether only the reader's epilogue needs `value`, and just once at each element."""
    by_anchor = () if reader.anchor is None else topological([reader.anchor], stop=reader.reads.__contains__)
    has_same_elements = reader.first.has_rows and reader.first.size == value.size
    return reader.is_open and has_same_elements and value not in reader.viewed and value not in by_anchor
