"""Feeding a GPU: while it works through one half of a ring of records, the host fills the other."""

from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from adamas.devices.base import Array
from adamas.devices.gpu.memory import as_bytes
from adamas.devices.gpu.records import RecordLayout
from adamas.devices.gpu.runtime import Allocation, Runtime
from adamas.kernels.gpu.transfer import UNIT_BYTES, Control
from adamas.kernels.index import ceil_div

_HALF_BYTES = 8 << 20
_HALF_STEPS = 128

HostArrays = tuple[Mapping[str, Array], Mapping[str, Array]]
"""The inputs and the outputs of some steps."""


class Rings:
    """The rings of input and output records on the device, and their copies in pinned host memory."""

    def __init__(self, runtime: Runtime, layout: RecordLayout, input_bytes: int) -> None:
        self._runtime, self._layout = runtime, layout
        self.input_bytes = input_bytes
        widths = (input_bytes, layout.output_bytes)
        self._half = max(1, min(_HALF_STEPS, _HALF_BYTES // max(widths)))
        self.inputs, self.outputs = (runtime.allocate(2 * self._half * width) for width in widths)
        self._to_send, self._received = (
            runtime.pinned(2 * self._half * width).reshape(2, self._half, width) for width in widths
        )
        self._start = np.zeros(len(Control), np.int32)
        self._start[Control.SLOTS :] = (2 * self._half, *(width // UNIT_BYTES for width in widths))
        self.control = runtime.allocate(self._start.nbytes)
        self._first_sent, self._first_received = self._to_send[0, 0], self._received[0, 0]
        self._row_count = self._first_sent[:4].view(np.int32)
        self._fields = {name: f.of(self._first_sent) for name, f in layout.inputs.items()}
        self._fields |= {name: f.of(self._first_received) for name, f in layout.outputs.items()}
        if input_bytes > layout.input_bytes:
            self._fields |= {name: f.of(self._first_sent) for name, f in layout.tables.items()}

    def run_one(self, rows: int, arrays: HostArrays, arena: Allocation, step: Callable[[], None]) -> None:
        """Run a single step, whose records go straight to and from the arena, with one wait in all."""
        runtime, (inputs, outputs) = self._runtime, arrays
        self._row_count[0] = rows
        with np.errstate(over="ignore"):
            for name, array in inputs.items():
                self._fields[name][: array.size] = array.ravel()

        def collect() -> None:
            runtime.read(arena, self._layout.streamed_input_bytes, self._first_received)
            for name, array in outputs.items():
                array.ravel()[:] = self._fields[name][: array.size]

        runtime.queue_write(arena, 0, self._first_sent)
        try:
            step()
            collect()
        except KeyboardInterrupt:  # The step is queued, so its caller must learn what became of it.
            collect()
            raise

    def run(
        self, rows: int, host_arrays: Callable[[slice, slice], HostArrays], step: Callable[[], None]
    ) -> None:
        """Run `step` once for each batch. `host_arrays` gives the arrays for a range of steps and of rows."""
        runtime, layout = self._runtime, self._layout
        under_way: deque[tuple[Callable[[], None], Array, Mapping[str, Array]]] = deque()

        def collect() -> None:
            wait, records, outputs = under_way.popleft()
            wait()
            layout.unpack(records, outputs)

        runtime.write(self.control, 0, as_bytes(self._start))
        try:
            for number, first in enumerate(range(0, ceil_div(rows, layout.batch), self._half)):
                if len(under_way) == 2:
                    collect()
                half_rows = min(rows - first * layout.batch, self._half * layout.batch)
                steps, half = ceil_div(half_rows, layout.batch), number % 2
                inputs, outputs = host_arrays(
                    slice(first, first + steps), slice(first * layout.batch, first * layout.batch + half_rows)
                )
                sent, received = self._to_send[half, :steps], self._received[half, :steps]
                layout.pack(sent, inputs, half_rows)
                runtime.upload(self.inputs, half * self._to_send[0].nbytes, as_bytes(sent))
                for _ in range(steps):
                    step()
                wait = runtime.download(self.outputs, half * self._received[0].nbytes, as_bytes(received))
                under_way.append((wait, received, outputs))
            while under_way:
                collect()
        except BaseException:
            runtime.finish()  # The next run must find the rings idle.
            raise
