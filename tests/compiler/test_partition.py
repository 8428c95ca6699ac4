"""How ranks share a user's step. `tests/distributed` checks their results."""

import pytest

import adamas as ad
from adamas import ops
from adamas.compiler.partition import partitioned
from adamas.compiler.plan import Exchange, launches
from adamas.compiler.planner import make_plan
from adamas.devices.cpu.machine import host
from adamas.kernels.cpu.target import CpuTarget
from adamas.process_group import SINGLE_PROCESS
from adamas.tracing.recorder import keyed, record
from adamas.training.own_step.batch_trace import BatchTrace
from tests.support.own_steps import network

BATCH, WIDTH = 600, 32


def mean_square(model, x):
    return (model(x, training=True) ** 2).mean()


def joined_with_noise(model, x):
    scores = model(ops.concatenate([x, model(ops.random_normal(x.shape))]), training=True)
    return scores[:BATCH].mean() - scores[BATCH:].mean()


def distances(model, x):
    z = model(x)[:, 0]
    return abs(z[:, None] - z[None]).mean()


def plan(loss, cuts, rank=0):
    model = network((WIDTH, 64, WIDTH), 0, between=[ad.BatchNormalization(), ad.Dropout(0.5)])
    trainer, trace = ad.Trainer(model), BatchTrace(model._state, BATCH, allows_training=True)
    x = trace.gathered("x", (WIDTH,), "float32")
    record(trace, keyed(lambda: trainer.minimize(loss(model, x)), trace.key(0)))
    computation, ranks = trace.checked_computation({}, BATCH), type(SINGLE_PROCESS)()
    ranks.rank, ranks.count = rank, len(cuts) - 1  # The step is only planned, so the others need not exist.
    return make_plan(
        partitioned(computation, cuts, ranks) if ranks.count > 1 else computation, CpuTarget(host().chip, 1)
    )


def buckets(plan):
    return [each.bucket.size for each, *_ in plan.step if isinstance(each, Exchange) and each.starts]


def operations(plan):
    return sum(launch.flops for launch in launches(plan.step))


@pytest.mark.slow
@pytest.mark.parametrize("loss", [mean_square, joined_with_noise, distances])
def test_ranks_share_the_products_send_no_hidden_layer_and_agree_on_their_buckets(loss):
    first, second, third = (plan(loss, (0, 200, 599, 600), rank) for rank in range(3))
    assert operations(first) == pytest.approx(operations(plan(loss, (0, BATCH))) / 3, rel=0.1)
    assert buckets(first) == buckets(second) == buckets(third)
    assert sum(buckets(first)) < 4 * BATCH * 64 * (2 if loss is joined_with_noise else 0.25)
