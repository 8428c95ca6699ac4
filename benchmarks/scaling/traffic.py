"""What a rank exchanges in a step, as the compiler plans it for any number of CPUs."""

import numpy as np

from adamas.bench.contenders.with_adamas import AdamasTrainer
from adamas.bench.workloads import Workload
from adamas.compiler.plan import Exchange, Swap
from adamas.compiler.planner import make_plan
from adamas.data.batch_share import Share
from adamas.devices.cpu.machine import host
from adamas.kernels.cpu.target import CpuTarget
from adamas.process_group import SINGLE_PROCESS
from adamas.training import steps
from adamas.training.inputs.examples import examples
from adamas.training.objective import choose
from benchmarks.scaling.step_time import Traffic


def traffic(workload: Workload, batch: int, count: int) -> Traffic:
    trainer, ranks, own = AdamasTrainer(workload, 0), type(SINGLE_PROCESS)(), Share(batch, 0, count)
    ranks.count, network = count, trainer.model._state.network
    objective = choose(network, (), trainer.loss, None)
    form = examples(objective, np.zeros((1, *workload.input_shape)), [0]).form
    step = steps.training(network, objective.scores(form), trainer.optimizer, form, own.size, ranks, own.cuts)
    stages = make_plan(step, CpuTarget(host().chip, 1)).step
    started = [item for stage in stages for item in stage if type(item) in (Exchange, Swap) and item.starts]
    return Traffic(len(started), sum(_bytes(each, count) for each in started) * (count - 1) // count)


def _bytes(exchange: Exchange, count: int) -> int:
    """That a rank ends with, its own among them. A sum goes round twice."""
    if isinstance(exchange, Swap) and exchange.lines:
        return exchange.bucket.size // count
    return exchange.bucket.size * (1 if isinstance(exchange, Swap) else 2)
