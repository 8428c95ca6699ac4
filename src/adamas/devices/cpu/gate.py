"""An inference program behind a gate: a builtin that answers a few rows in one crossing."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.devices.base import Array
from adamas.devices.cpu.builtins import address_of, builtin, table
from adamas.devices.cpu.program import CpuProgram, Replay, allocate
from adamas.graph.value import Shape
from adamas.kernels.cpu.gate import PORT_WORDS, Gate, Port, gate

_MOST_WORK = 30_000_000  # Beyond this, waking other threads pays.
_MOST_WORK_OF_A_ROW = 200_000_000
_MOST_WORK_WITH_GIL = 1_000_000
_MOST_ROOM_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Way:
    """An input or an output."""

    name: str
    row: Shape
    limits: Array | None = None
    """If any element is an index, a float32 for each: the length of its table, or 0."""


def open_gate(
    program: CpuProgram,
    inputs: Sequence[Way],
    outputs: Sequence[Way],
    weights: Mapping[str, Array],
    clocks: tuple[Array, Array],
    most_rows: int = _MOST_ROOM_ELEMENTS,
) -> Callable[..., Any] | None:
    """None if even one row is better shared among threads. See `kernels.cpu.gate` for the rest."""
    ways, work = [*inputs, *outputs], max(program.plan.work // program.plan.computation.batch, 1)
    if work > _MOST_WORK_OF_A_ROW:
        return None
    sizes = [math.prod(way.row) for way in ways]
    rows = max(min(most_rows, _MOST_WORK // work, _MOST_ROOM_ELEMENTS // sum(sizes)), 1)
    rooms = {
        way.name: allocate(4 * rows * size).view(np.float32).reshape(rows, *way.row)
        for way, size in zip(ways, sizes, strict=True)
    }
    workspace, arrays = program.new_workspace(), program.checked({**weights, **rooms}, rows)
    setup, step = (
        Replay(program, tables, workspace, arrays, 1, 1) for tables in (program.setup, program.step)
    )
    fields = {
        Gate.BUSY: 0,
        Gate.CLOCK: address_of(clocks[0]),
        Gate.COPY_CLOCK: address_of(clocks[1]),
        Gate.PREPARED: -1,
        Gate.MOST_ROWS: rows,
        Gate.MOST_ROWS_WITH_GIL: _MOST_WORK_WITH_GIL // work,
        Gate.INPUTS: len(inputs),
        Gate.PORTS: len(ways),
        Gate.DRIVER: program.driver_address,
        Gate.SETUP: address_of(setup.arguments),
        Gate.STEP: address_of(step.arguments),
    }
    ports = np.zeros((len(ways), PORT_WORDS), np.int64)
    for port, way, size in zip(ports, ways, sizes, strict=True):
        port[[Port.RANK, Port.SIZE, Port.ROOM]] = len(way.row), size, address_of(rooms[way.name])
        port[Port.LIMITS] = 0 if way.limits is None else address_of(way.limits)
        port[Port.ROWS + 1 :][: len(way.row)] = way.row
    words = [*(fields[field] for field in Gate), *ports.flat]
    return builtin(table(words, (setup, step, rooms, ways, clocks)), gate)
