"""Wrapping an inference program in a builtin function that predicts a few rows in a single native call.

`adamas.kernels.cpu.runtime.predict_entry` says how that function behaves.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.devices.cpu.builtins import address_of, allocate, make_builtin
from adamas.devices.cpu.program import CpuProgram
from adamas.graph.dtypes import INTEGERS
from adamas.graph.value import Shape
from adamas.kernels.cpu.runtime.predict_entry import ArrayRecord, PredictTable, predict

_MAX_WORK = 30_000_000  # Beyond this, sharing the rows among threads is faster.
_MAX_WORK_OF_ONE_ROW = 200_000_000
_MAX_WORK_WITH_GIL = 1_000_000
_MAX_BUFFER_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class RowSpec:
    """One input or output of the program."""

    name: str
    shape: Shape
    """The shape of one row."""
    index_limits: Array | None = None
    """If any element is an index, a float32 for each element: the length of its table, or 0 if it is none."""
    dtype: str = "float32"
    """The type of an output."""
    read_as: Collection[str] = ()
    """The types in which the program reads an input."""
    is_mask: bool = False

    @property
    def is_truncated(self) -> bool:
        return not set(INTEGERS).isdisjoint(self.read_as)

    @property
    def exact_range(self) -> tuple[int, int]:
        """The integers for which it makes no difference that an input is converted to float32 first."""
        if "uint8" in self.read_as:
            return 0, 255
        return (-(2**24), 2**24) if self.is_truncated else (-(2**63), 2**63 - 1)


def build_fast_predict(
    program: CpuProgram,
    inputs: Sequence[RowSpec],
    outputs: Sequence[RowSpec],
    weights: Mapping[str, Array],
    versions: tuple[Array, Array],
    failures_name: str,
    max_rows: int = _MAX_BUFFER_ELEMENTS,
) -> Callable[..., Any] | None:
    """Return the builtin `predict(*inputs, *outs)`, or None if even one row is better shared among threads.

    `versions` are two int64 counters: the version of the model's weights, and the version that `weights`
    hold. The function declines while they differ, and if the program flags a row in the array
    `failures_name`.
    """
    row_work = max(program.work // program.batch, 1)
    if row_work > _MAX_WORK_OF_ONE_ROW:
        return None
    specs = [*inputs, *outputs]
    row_elements = sum(math.prod(spec.shape) for spec in specs)
    rows = max(min(max_rows, _MAX_WORK // row_work, _MAX_BUFFER_ELEMENTS // row_elements), 1)

    arrays, records = dict(weights), list[int]()
    shapes = [np.array([0, *spec.shape], np.int64) for spec in specs]
    for spec, shape in zip(specs, shapes, strict=True):
        size, dtype = math.prod(spec.shape), np.dtype(spec.dtype)
        buffer = arrays[spec.name] = (
            allocate(dtype.itemsize * rows * size).view(dtype).reshape(rows, *spec.shape)
        )
        limits = 0 if spec.index_limits is None else address_of(spec.index_limits)
        layout = len(spec.shape), size, address_of(shape), address_of(buffer), dtype.num
        records += ArrayRecord(*layout, limits, *spec.exact_range, spec.is_truncated, spec.is_mask)
    failures = 0
    if failures_name in program.plan.arrays:
        arrays[failures_name] = allocate(4 * rows).view(np.float32)
        failures = address_of(arrays[failures_name])
    workspace = program.new_workspace()
    workspace.set_arrays([arrays[name] for name in program.plan.arrays], rows)
    version, readable_version = map(address_of, versions)
    code = program.scheduler.address, program.task_function, workspace.setup.address, workspace.step.address
    table = PredictTable(
        version,
        readable_version,
        rows,
        _MAX_WORK_WITH_GIL // row_work,
        len(inputs),
        len(specs),
        *code,
        failures,
    )
    return make_builtin(predict, [*table, *records], (program, workspace, arrays, specs, shapes, versions))
