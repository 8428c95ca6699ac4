"""What a rank exchanges in a step, as the compiler plans it for any number of CPUs."""

import numpy as np

from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.workloads import Workload
from adamas.compiler.plan import Exchange, Swap
from adamas.compiler.planner import make_plan
from adamas.devices.cpu.machine import host
from adamas.distributed.train_steps import SynchronousStep
from adamas.kernels.cpu.target import CpuTarget
from adamas.process_group import SINGLE_PROCESS
from adamas.training.inputs.opening import check_batch
from adamas.training.objective import choose_objective
from benchmarks.scaling.step_time import Traffic


def traffic(workload: Workload, batch: int, count: int) -> Traffic:
    trainer, ranks = AdamasTrainer(workload, 0), type(SINGLE_PROCESS)()
    ranks.count = count  # The step is only planned, so the other ranks need not exist.
    state = trainer.model._state
    objective = choose_objective(state.network, (), trainer.loss, None).given_targets((True,))
    spec = check_batch(objective, state.preprocessing, np.zeros((1, *workload.input_shape)), [0]).spec
    step = SynchronousStep(state, objective, state.optimizer_state_for(trainer.optimizer), spec, batch, ranks)
    stages = make_plan(step.computation(), CpuTarget(host().chip, 1)).step
    started = [item for stage in stages for item in stage if type(item) in (Exchange, Swap) and item.starts]
    return Traffic(len(started), sum(_bytes(each, count) for each in started) * (count - 1) // count)


def _bytes(exchange: Exchange, count: int) -> int:
    """Return the bytes that a rank ends with, its own among them. A sum goes round twice."""
    if isinstance(exchange, Swap) and exchange.lines:
        return exchange.bucket.size // count
    return exchange.bucket.size * (1 if isinstance(exchange, Swap) else 2)
