"""Where a plan's exchanges fall."""

import pytest

import adamas as ad
from adamas.compiler.plan import Arena, Exchange, Release, Swap, launches
from adamas.compiler.planner import make_plan
from adamas.devices.choice import open_device
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.cpu.machine import host
from adamas.devices.gpu.device import gpu_plan
from adamas.distributed.train_steps import SynchronousStep
from adamas.kernels.cpu.target import CpuTarget
from adamas.process_group import SINGLE_PROCESS
from adamas.training.inputs.spec import InputSpec
from adamas.training.objective import choose_objective
from tests.support.internals import moved


def computation(rows, normalized, *, strips=False, rank=0, batch=None):
    """The step of one of two ranks, which has `rows` of each batch unless `batch` is given."""
    layers = [ad.Conv2D(32, 3), *[ad.BatchNormalization()] * normalized, ad.Conv2D(32, 3), ad.Flatten()]
    model = ad.Sequential(
        [ad.Input((12, 12, 1)), *layers, ad.Dense(200), ad.Dense(3, "softmax")], device="cpu"
    )
    device = CpuDevice()
    device.updates_strips = strips
    state, two = moved(model, device)._state, type(SINGLE_PROCESS)()
    two.rank, two.count = rank, 2  # The step is only planned, so the other rank need not exist.
    spec = InputSpec((((12, 12, 1), "float32"),), (((1,), "int32"),))
    objective, optimizer = (
        choose_objective(state.network, (), None, None).given_targets((True,)),
        state.optimizer_state_for(ad.Adam()),
    )
    return SynchronousStep(state, objective, optimizer, spec, batch or 2 * rows, two).computation()


def exchanges(plan):
    return [(place, stage[0]) for place, stage in enumerate(plan.step) if isinstance(stage[0], Exchange)]


@pytest.mark.parametrize("kind", ["cpu", "opencl"])
def test_a_large_gradient_travels_while_the_earlier_layers_are_differentiated(kind, request):
    if kind == "cpu":
        plan = make_plan(computation(32, False), CpuTarget(host().chip, 2))
    else:
        plan = gpu_plan(computation(32, False), open_device(request.getfixturevalue(kind)).runtime.limits)
    (start, first), (end, _) = (pair for pair in exchanges(plan) if pair[1].bucket.size > 4 * 2048 * 200)
    assert first.overlaps
    assert any("kernel_grad" in launch.name for launch in launches(plan.step[start:end]))


def test_ranks_agree_on_the_buckets_whatever_their_devices_threads_and_rows(opencl):
    plans = [make_plan(computation(rows, True), CpuTarget(host().chip, n)) for rows, n in ((1, 1), (43, 8))]
    plans.append(gpu_plan(computation(42, True), open_device(opencl).runtime.limits))
    first, *others = ([each.bucket.size for _, each in exchanges(plan) if each.starts] for plan in plans)
    assert len(first) > 3
    assert others == [first, first]


def test_a_weight_and_its_moments_are_updated_in_one_pass():
    plan = make_plan(computation(32, False), CpuTarget(host().chip, 2))
    updates = [
        each for each in launches(plan.step) if each.kernel.anchor is None and "(2048, 200)" in each.name
    ]
    assert [len(each.kernel.stores) for each in updates] == [3]


def test_a_rank_touches_only_its_strip_and_updates_it_as_it_computes_its_gradient():
    plan = make_plan(computation(32, False, strips=True, rank=1), CpuTarget(host().chip, 1))
    (update,) = (each for each in launches(plan.step) if "(1024, 200)" in each.name)
    assert (update.kernel.anchor.op, len(update.kernel.stores)) == ("outer_sum", 3)
    used = [b for each in launches(plan.step) for b in each.buffers if b.home in plan.computation.strips]
    assert [each.offset for each in used] == [4 * 1024 * 200] * 5
    inputs, outputs, upstream, back, rest, last = (each for _, each in exchanges(plan) if each.starts)
    assert [(e.width, e.returns) for e in (inputs, upstream, back)] == [
        (2048, False),
        (200, False),
        (2048, True),
    ]
    assert (type(outputs), outputs.bucket.size, type(last)) == (Exchange, 4 * 64 * 200, Release)
    assert rest.bucket.size < 50_000


def test_a_gradient_is_added_up_where_its_operands_are_larger():
    assert computation(100, False, strips=True).strips
    assert not computation(200, False, strips=True).strips


def test_ranks_start_their_swaps_in_one_order_whatever_their_threads_and_rows():
    plans = [
        make_plan(computation(rows, True, strips=True, rank=rank, batch=3), CpuTarget(host().chip, threads))
        for rank, rows, threads in ((0, 2, 1), (1, 1, 8))
    ]
    first, second = (
        [
            (type(e), e.bucket.size, e.bucket.home is Arena.COMMON and e.bucket.offset)
            for _, e in exchanges(plan)
            if e.starts
        ]
        for plan in plans
    )
    assert {kind for kind, *_ in first} == {Exchange, Swap, Release}
    assert first == second
