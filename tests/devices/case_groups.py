"""Several op cases in one program, since compiling for a GPU has a high cost for each program."""

from dataclasses import dataclass

from adamas.graph.interpreter import interpret
from adamas.graph.value import parameter
from adamas.graph.walk import substitute, topological
from tests.support.anywhere import Compiled
from tests.support.guarded import assert_close

_SHARED = ("random_key", "first_row")


@dataclass(frozen=True)
class CaseGroup:
    cases: tuple

    def __str__(self):
        return f"{self.cases[0]} and {len(self.cases) - 1} more"

    def check(self, device):
        """Compare with the interpreter at a full batch, a short one and one row."""
        batch, graphs = self.cases[0].batch, [case.graph() for case in self.cases]
        outputs = [value for n, graph in enumerate(graphs) for value in _with_own_names(graph, n)]
        compiled = Compiled(device, outputs, batch)
        for rows in sorted({batch, max(batch * 2 // 3, 1), 1}, reverse=True):
            arrays = [case.arrays(rows) for case in self.cases]
            named = {_own_name(name, n): array for n, own in enumerate(arrays) for name, array in own.items()}
            results = iter(compiled(named, rows))
            for case, graph, own in zip(self.cases, graphs, arrays, strict=True):
                for expected in interpret(graph, own, rows):
                    try:
                        assert_close(next(results), expected)
                    except AssertionError as error:
                        error.add_note(f"in the case {case}, with {rows} rows")
                        raise


def groups_of(cases, size=12):
    """Group cases that have the same batch."""
    groups = []
    for batch in sorted({case.batch for case in cases}):
        alike = [case for case in cases if case.batch == batch]
        groups += [CaseGroup(tuple(alike[start : start + size])) for start in range(0, len(alike), size)]
    return groups


def _own_name(name, number):
    return name if name in _SHARED else f"{name} of case {number}"


def _with_own_names(graph, number):
    parameters = [value for value in topological(graph) if value.op == "parameter"]
    renamed = {p: parameter(_own_name(p.attrs["name"], number), p.shape, p.dtype) for p in parameters}
    return substitute(graph, renamed)
