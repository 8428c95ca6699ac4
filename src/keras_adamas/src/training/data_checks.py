"""Finding the row that has a bad label or index, so that a fit can refuse it before it changes any weight."""

from collections.abc import Sequence

import numpy as np

from adamas.devices.base import Array
from adamas.errors import RowError
from adamas.graph.interpreter import interpret_in_float32
from adamas.graph.value import ELEMENTWISE, Value, parameter
from adamas.graph.walk import topological
from keras_adamas.src.training.row_wise import row_wise_ops

_PROBLEMS = {
    "label": (
        "a label{} that is not from 0 to one less than the number of outputs. Do your labels start at 1? To "
        "leave some out, give the loss an ignore_class."
    ),
    "index": "an index{} that is out of range. Is each Embedding's input_dim more than the largest index?",
}
_CHEAP_OPS = ELEMENTWISE | {"constant", "array", "broadcast", "reshape", "slice", "transpose", "concatenate"}
_ELEMENTS_AT_ONCE = 1 << 18


class DataChecks:
    """Those of a step's checks that depend on a row's data alone, and that NumPy can make quickly."""

    def __init__(self, checks: Sequence[Value], inputs: Sequence[Value], rows: int | None) -> None:
        self._numbers, self._rows = {value: number for number, value in enumerate(inputs)}, rows or 0
        self._checks: list[tuple[str, dict[Value, Sequence[int]]]] = []
        for is_valid, kind in {check.inputs[0]: check.attrs["checks"] for check in checks}.items():
            behind = topological([is_valid], stop=self._numbers.__contains__)
            is_cheap = all(value.op in _CHEAP_OPS or value in self._numbers for value in behind)
            if rows and is_cheap and kind in _PROBLEMS:
                ops = row_wise_ops([is_valid], self._numbers, rows)
                self._checks += [(kind, ops)] if ops else []

    def apply_to(self, arrays: Sequence[Array]) -> None:
        """Raise an error for the first row that fails a check. The arrays may have any number of rows."""
        for kind, ops in self._checks:
            step = max(_ELEMENTS_AT_ONCE * self._rows // max(value.size for value in ops), 1)
            sources = [arrays[self._numbers[value]] for value in ops if value in self._numbers]
            for start in range(0, len(arrays[0]), step):
                rows = slice(start, start + step)
                is_valid = self._computed(ops, [array[rows] for array in arrays])
                if not is_valid.all():
                    place = int(is_valid.argmin())
                    is_plain = len(sources) == 1 and sources[0][rows].size == is_valid.size
                    number = f", {sources[0][rows].flat[place]:.10g}," if is_plain else ""
                    raise RowError(
                        start + place // is_valid.shape[1], f"has {_PROBLEMS[kind].format(number)}"
                    )

    def _computed(self, ops: dict[Value, Sequence[int]], arrays: Sequence[Array]) -> Array:
        """Return the last of these ops for all the arrays' rows, with one line for each."""
        rows, new = len(arrays[0]), dict[Value, Value]()
        for value, places in ops.items():
            shape = (value.shape[0] // self._rows * rows, *value.shape[1:])
            if value in self._numbers:
                new[value] = parameter(str(self._numbers[value]), shape, value.dtype)
            else:
                inputs = [new[x] if place in places else x for place, x in enumerate(value.inputs)]
                new[value] = Value(value.op, inputs, shape, value.dtype, **value.attrs)
        (result,) = interpret_in_float32([new[value]], {str(n): array for n, array in enumerate(arrays)})
        return np.reshape(result, (rows, -1))
