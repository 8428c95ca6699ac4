"""Ranks that each step on their own rows, and now and then take the mean of their weights."""

import math
from collections.abc import Mapping

import numpy as np

from adamas.devices.base import Array, Memory
from adamas.graph.value import name_of
from adamas.nn.optimizers import Optimizer
from adamas.process_group import SINGLE_PROCESS, ProcessGroup
from adamas.training.inputs.spec import InputSpec
from adamas.training.objective import Objective
from adamas.training.state import State
from adamas.training.stepper import Stepper, after, moment_shapes


class LocalStepper(Stepper):
    """The mean is taken every `period` steps of an epoch, and at its end."""

    def __init__(
        self,
        state: State,
        objective: Objective,
        optimizer: Optimizer,
        form: InputSpec,
        batch: int,
        ranks: ProcessGroup,
        period: int,
    ) -> None:
        super().__init__(state, objective, optimizer, form, batch, ranks)
        network, self._period_rows = objective.network, period * batch
        frozen = {weight.value for weight in network.frozen_weights}
        statistics = (value for norm in network.batch_norms for value in norm.inputs[3:6])
        changing = {*(weight.value for weight in network.trained), *statistics} - frozen
        self._changing = [*sorted(map(name_of, changing)), *moment_shapes(state, optimizer)]
        self._rows_apart = 0

    def _summing(self) -> ProcessGroup:
        return SINGLE_PROCESS

    def _averaged(self, sizes: Array) -> Array:
        own: Array = np.clip(sizes - self.own.first, 1, self.own.size)
        return own

    def _run(self, data: Mapping[str, Memory], order: Array, rows: int) -> tuple[Array, list[Array]]:
        progress, own, batch = self.state.progress, self.own, self.batch
        totals = np.zeros((len(self.objective.mean_names), -(-rows // batch)), np.float32)
        details = self.metric_totals.room_for_details(len(order))
        start = 0
        while start < rows:
            stop = min(rows, start + self._period_rows - (progress.rows_done + start) % self._period_rows)
            mine, first = slice(own.count(start), own.count(stop)), start // batch
            # A last batch that has nothing for this rank is no step of its own.
            if count := stop - start - (stop % batch if stop % batch <= own.first else 0):
                sums, found = self._steps(data, order[mine], count, after(progress, first))
                totals[:, first : first + sums.shape[1]] = sums
                for whole, part in zip(details, found, strict=True):
                    whole[mine] = part
            self._rows_apart += stop - start
            if (progress.rows_done + stop) % self._period_rows == 0:
                self.level()
            start = stop
        self.ranks.start_sum(totals)()
        return totals, details

    @property
    def is_level(self) -> bool:
        return not self._rows_apart

    def trimmed(self, rows: int) -> int:
        beyond = (self.state.progress.rows_done + rows) % self._period_rows
        return rows - beyond if beyond < rows else rows

    def level(self) -> None:
        """Each rank counts by the rows that it has had meanwhile."""
        if self.is_level:
            return
        device, memory = self.state.device, self.state.weights | self.state.moments
        ends = np.cumsum([0, *(math.prod(memory[name].shape) for name in self._changing)], dtype=np.int64)
        whole = np.empty(ends[-1], np.float32)
        parts = dict(zip(self._changing, np.split(whole, ends[1:])[:-1], strict=True))
        weight = np.float32(self.own.count(self._rows_apart) / self._rows_apart)
        with np.errstate(all="ignore"):  # A divergence is found once all ranks have it.
            for name, part in parts.items():
                np.multiply(device.read(memory[name]).reshape(-1), weight, out=part)
        self.ranks.start_sum(whole)()
        with self.state.writing():
            for name, part in parts.items():
                device.write(memory[name], part.reshape(memory[name].shape))
        self._rows_apart = 0
