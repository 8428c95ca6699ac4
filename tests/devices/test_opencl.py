"""The OpenCL back end, and through it the code that all GPUs share."""

import gc
import re
import sys
import uuid
from dataclasses import replace

import numpy as np
import pytest

import adamas as ad
from adamas.devices.gpu import rings, tuning
from adamas.devices.gpu.device import GpuDevice
from adamas.devices.gpu.runtime import OutOfMemoryError
from adamas.kernels.gpu.attention_tiles import Geometry
from adamas.tracing import eager_context
from tests.devices.case_groups import groups_of
from tests.support import cases, networks
from tests.support.anywhere import Compiled, check_case, private_opencl
from tests.support.devices import install_devices, record_programs
from tests.support.processes import output_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("opencl")]


@pytest.fixture
def device(monkeypatch):
    """A device of this test's own, which models get if they ask for "opencl"."""
    device = private_opencl()
    install_devices(monkeypatch, "opencl", [device])
    return device


# Only the CPU has a kernel for a convolution and its pool together.
@pytest.mark.parametrize(
    "group", groups_of([c for c in cases.RANDOM_CASES[2::3] if "pooled" not in c.name]), ids=str
)
def test_random_shapes_match_the_interpreter_when_cut_up_for_a_large_gpu(group):
    group.check(private_opencl(units=132))


def test_attention_with_several_positions_for_each_thread_matches_the_interpreter():
    (group,) = groups_of([case for case in cases.CASES if case.name.startswith("attention queries=33")])
    group.check(private_opencl(units=1, threads=256, local_bytes=4 * sum(Geometry(16, 2).local_sizes)))


def test_a_device_with_small_groups_and_little_local_memory_still_works():
    check_case(cases.conv((11, 9), 12, 43), private_opencl(threads=32, local_bytes=4096, argument_bytes=40))
    with pytest.raises(ad.AdamasError, match="too limited"):
        private_opencl(threads=8)


def test_a_kernel_too_heavy_for_its_group_is_built_again_with_fewer_threads(device, monkeypatch):
    monkeypatch.setattr(device.runtime, "_most_threads", lambda _: 64)
    check_case(cases.dense((cases.ROWS,), 4, 8, 9), device)
    assert device.runtime.limits.threads == 64


def test_tensors_on_a_device_that_no_group_fits_get_an_error_too(device, monkeypatch):
    monkeypatch.setattr(eager_context, "_context_named", lambda _: eager_context.EagerContext(device))
    monkeypatch.setattr(device.runtime, "_most_threads", lambda _: 4)
    with pytest.raises(ad.AdamasError, match="too limited"):
        ad.tensor(np.ones((9, 9)), device="opencl") * 2


def test_indices_of_64_bits_give_the_same_results(device, monkeypatch):
    monkeypatch.setattr("adamas.kernels.c._width", lambda *_: 64)
    check_case(cases.conv((6, 5), 4, 8, strides=(2, 1), same=True), device)


def test_the_search_takes_the_fastest_candidate_and_remembers_it(device, monkeypatch):
    monkeypatch.setattr(tuning, "_LEAST_FLOPS", 0)
    device.runtime.description += str(uuid.uuid4())  # No choice has been cached under this.
    timed, real = [], device.runtime.seconds

    def second_is_fastest(call):
        assert real(call) > 0
        timed.append(call.name)
        return 1 if list(dict.fromkeys(timed)).index(call.name) == 1 else 2

    monkeypatch.setattr(device.runtime, "seconds", second_is_fastest)
    outputs = cases.dense((cases.ROWS,), 8, 44, 70).graph()[:1]
    tiles = [
        tuning.best_tile(device.runtime, Compiled(device, outputs, 70).program.plan.step[0][0].kernel)
        for _ in "12"
    ]
    kernel = Compiled(device, outputs, 70).program.plan.step[0][0].kernel
    assert (len(set(timed)), len(timed)) == (3, 9)
    assert tiles == [tuning.tile_choices(kernel, device.runtime.limits)[1]] * 2


def test_all_updates_are_one_launch_and_weight_gradients_fill_a_large_gpu(device, monkeypatch):
    device.runtime.limits = replace(device.runtime.limits, units=132, argument_bytes=4096)
    monkeypatch.setattr(tuning, "_CANDIDATES", 1)
    programs, model = record_programs(monkeypatch, GpuDevice), networks.cnn(device="opencl")
    model.fit(*networks.images(), 256, 0, verbose=False)
    *earlier, last = programs[0].commands

    def moments(command):
        """They are named after the network's 8 weights."""
        return {buffer.home for buffer, _ in command.buffers} & {f"weight {n}" for n in range(8, 24)}

    assert (len(moments(last)), any(map(moments, earlier))) == (16, False)
    assert [c.source.groups >= 132 for c in earlier if c.name.startswith("conv_kernel_grad")] == [True, True]


def test_no_step_waits_on_the_host_and_arguments_are_bound_once(device, monkeypatch):
    model, calls = networks.classifier(device="opencl"), []
    monkeypatch.setattr(
        "adamas.training.pacing.Pace.runs", lambda _, start, stop, *limit: iter([slice(start, stop)])
    )
    for method in ("record", "upload", "download", "finish"):
        real = getattr(device.runtime, method)
        monkeypatch.setattr(
            device.runtime, method, lambda *a, m=method, real=real: calls.append(m) or real(*a)
        )
    model.fit(*networks.points(1600), 16, 2, metrics=["accuracy"], verbose=False)
    assert calls == ["record", "upload", "download", "upload", "download"]


@pytest.mark.parametrize("why", ["too large", "the allocation fails"])
def test_data_that_does_not_fit_is_streamed_with_the_same_bits(device, monkeypatch, why):
    resident, streamed = networks.classifier(device="opencl"), networks.classifier(device="opencl")
    x, y = networks.points(500)
    x = x.astype(np.float64)
    options = {"batch_size": 16, "epochs": 2, "metrics": ["accuracy"], "verbose": False}
    programs = record_programs(monkeypatch, GpuDevice)
    history = resident.fit(x, y, **options)
    monkeypatch.setattr(rings, "_HALF_STEPS", 3)
    real = device.runtime.allocate

    def allocate(size):
        if size == 500 * 4 * 4:
            assert why == "the allocation fails"
            raise OutOfMemoryError
        return real(size)

    monkeypatch.setattr(device.runtime, "allocate", allocate)
    if why == "too large":
        monkeypatch.setattr(device.runtime, "free_bytes", lambda: 15_000)
    assert streamed.fit(x, y, **options) == history
    assert networks.same_weights(streamed, resident)
    assert programs[-1]._rings.input_bytes > programs[0]._rings.input_bytes


def test_data_leaves_the_device_after_fit_and_a_dropped_model_leaves_nothing(device):
    free = device.free_bytes()
    model = networks.classifier(device="opencl")
    model.fit(*networks.points(), 16, metrics=["accuracy"], verbose=False)
    held = device.free_bytes()
    model.fit(*networks.points(500), 16, verbose=False)
    gc.collect()
    assert device.free_bytes() == held < free
    del model
    gc.collect()
    assert device.free_bytes() == free


def test_a_failed_build_is_a_clear_error_that_leaves_the_weights(device):
    model, dialect = networks.classifier(device="opencl"), device.runtime.dialect
    device.runtime.dialect = replace(dialect, barrier="no_such_function();")
    with pytest.raises(ad.AdamasError, match=r"(?s)could not build a kernel.*no_such_function"):
        model.fit(*networks.points(), 16, metrics=["accuracy"], verbose=False)
    assert networks.same_weights(model, networks.classifier())
    device.runtime.dialect = dialect
    assert model.fit(*networks.points(), 16, metrics=["accuracy"], verbose=False)["loss"][0] > 0


def test_exhausted_memory_is_a_clear_error_that_leaves_the_weights(device):
    model = ad.Sequential([ad.Input((1,)), ad.Dense(200_000, "relu"), ad.Dense(1)], seed=0, device="opencl")
    before = model.get_weights()
    with pytest.raises(ad.AdamasError, match=r"needs [\d,.]+ GB, but the opencl:0 device has [\d.]+ GB free"):
        model.fit(np.zeros(10**6), np.zeros(10**6), 10**6, loss="mse")
    with pytest.raises(OutOfMemoryError, match=r"could not allocate 10,000.000 GB"), device.runtime.session():
        device.runtime.allocate(10**13)
    assert networks.same_weights(model, before)


@pytest.mark.usefixtures("no_later_snapshot")
@pytest.mark.parametrize("is_lost", [False, True])
def test_a_device_that_fails_between_steps_leaves_the_last_snapshot(device, monkeypatch, is_lost):
    model, twin = networks.classifier(device="opencl"), networks.classifier(device="opencl")
    options = {"batch_size": 16, "metrics": ["accuracy"], "verbose": False}
    for each in (model, twin):
        each.fit(*networks.points(), **options)

    def fail(*_):
        raise ad.AdamasError("It broke.")

    with monkeypatch.context() as patch:

        def fail_after_the_steps(*_):
            for method in ("write", "read") * is_lost:
                patch.setattr(device.runtime, method, fail)
            fail()

        patch.setattr(device.runtime, "download", fail_after_the_steps)
        with pytest.raises(
            ad.AdamasError, match=r"It broke\. .* after step 4\." + " .* moved to the cpu" * is_lost
        ):
            model.fit(*networks.points(), **options)
    assert model.device == ("cpu" if is_lost else "opencl:0")
    assert networks.same_weights(model, twin)
    expected = twin.fit(*networks.points(), **options)["loss"]
    assert model.fit(*networks.points(), **options)["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.usefixtures("no_later_snapshot")
def test_a_device_that_is_lost_in_a_users_step_gives_back_all_of_its_weights(device, monkeypatch):
    fitted, other, free = *(networks.identity(device="opencl") for _ in "ab"), ad.Weight(0.0, device="opencl")
    trainer = ad.Trainer([other, free], ad.SGD(1.0, momentum=0.5))

    def step(x):
        trainer.minimize(loss := free + other(x).mean())
        return {"loss": loss}

    def fail(*_):
        for method in ("write", "read"):
            patch.setattr(device.runtime, method, fail)
        raise ad.AdamasError("It broke.")

    fitted.fit([0.0] * 3, batch_size=1, step=step, verbose=False)
    with monkeypatch.context() as patch:
        patch.setattr(device.runtime, "download", fail)
        with pytest.raises(ad.AdamasError, match=r"It broke\. .* after step 3\. .* moved to the cpu"):
            fitted.fit([0.0] * 3, batch_size=1, step=step, verbose=False)
    fitted.fit([0.0] * 3, batch_size=1, step=step, verbose=False)
    assert (other.device, free.device) == ("cpu", "cpu")
    assert float(free) == other.get_weights()[1].item() == -sum(2 - 0.5**number for number in range(6))


def test_what_lives_on_the_host_is_not_charged_to_the_device(device, monkeypatch):
    model = ad.Sequential([ad.Input((1,)), ad.Dense(1000)], seed=0, device="opencl")
    monkeypatch.setattr(device.runtime, "free_bytes", lambda: 18 << 20)
    assert model.predict(np.ones((6000, 1))).nbytes > device.free_bytes()


def test_a_profile_times_each_launch_and_changes_nothing(device):
    model = networks.classifier(device="opencl")
    profile = model.profile(*networks.points(), batch_size=16, steps=2, metrics=["accuracy"])
    assert all(kernel.seconds > 0 for kernel in profile.kernels)
    assert profile.kernels[1].gflops * 1e9 * profile.kernels[1].seconds == pytest.approx(2 * 16 * 4 * 8)
    assert networks.same_weights(model, networks.classifier())


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_after_fork_a_gpu_gives_a_clear_error():
    script = """
        import os
        model = networks.classifier(device="opencl")
        if os.fork() == 0:
            for use in (model.get_weights, lambda: networks.classifier(device="opencl")):
                try:
                    use()
                except ad.AdamasError as error:
                    print(error, flush=True)
            os._exit(0)
        os.wait()
        print(len(model.get_weights()))
    """
    assert re.fullmatch(r'(.*before this process was forked.*"spawn".*\n){2}4', output_of(script))
