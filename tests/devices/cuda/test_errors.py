"""Each failure says how to mend it, and spoils nothing."""

import pytest

from adamas.devices.cuda import compiler
from adamas.errors import AdamasError
from tests.support.processes import output_of

pytestmark = pytest.mark.slow

MOVE = """
    model = networks.classifier()
    weights = model.get_weights()
    try:
        model.to("cuda")
    except ad.AdamasError as error:
        print(error)
    assert model.device == "cpu" and networks.same_weights(model, weights)
    model.predict(networks.points(2)[0])
"""


def test_missing_packages_give_the_install_command(driver_in, tmp_path):
    script = "\n    import sys; sys.modules['cuda.bindings'] = None" + MOVE
    assert 'pip install ".[cuda]"' in output_of(script, **driver_in(tmp_path))


def test_a_missing_driver_is_named(nvrtc, driver_in, tmp_path):
    for name in ("libcuda.so.1", "libcuda.so"):
        (tmp_path / name).touch()  # The loader stops at a file that it cannot load.
    assert "No NVIDIA driver" in output_of(MOVE, **driver_in(tmp_path))


def test_a_driver_without_a_gpu_says_so(on_standin):
    assert "found no GPU" in on_standin("\n    gpu.configure(gpus=0)" + MOVE)


@pytest.mark.parametrize(
    ("setting", "fault"),
    [("version=12080", "CUDA 12.8, which is too old"), ("capability=61", "sm_61, which is too old")],
    ids=["driver", "gpu"],
)
def test_what_is_too_old_for_cuda_13_is_sent_to_the_cuda12_extra(on_standin, nvrtc, setting, fault):
    output = on_standin(f"""
        gpu.configure({setting})
        try:
            print(scenes.cnn("cuda").device)
        except ad.AdamasError as error:
            print(error)
    """)
    if nvrtc == 12:
        assert output == "cuda:0"
    else:
        assert fault in output
        assert 'pip install ".[cuda12]"' in output


def test_a_gpu_too_old_for_either_extra_is_sent_to_opencl(nvrtc):
    with pytest.raises(AdamasError, match=r"sm_35, which is too old .*opencl"):
        compiler.architecture_for(35)


def test_a_failed_build_gives_the_log_and_spoils_nothing(on_standin):
    on_standin("""
        from dataclasses import replace
        from unittest.mock import patch

        model, reference, runtime = scenes.cnn("cuda"), scenes.cnn("cpu"), scenes.runtime()
        with (
            patch.object(runtime, "dialect", replace(runtime.dialect, barrier="no_such_function();")),
            pytest.raises(ad.AdamasError, match="(?s)could not build.*no_such_function.* is undefined"),
        ):
            scenes.fit(model)
        assert networks.same_weights(model, reference)
        scenes.fit(model), scenes.fit(reference)
        scenes.assert_same_weights(model, reference)
    """)


@pytest.mark.parametrize("kind", ["memory", "pinned_memory"])
def test_exhausted_memory_spoils_nothing_wherever_it_strikes(on_standin, kind):
    on_standin(f"""
        import itertools
        from adamas.devices.gpu.runtime import OutOfMemoryError

        model, reference = scenes.cnn("cuda"), scenes.cnn("cpu")
        for room in itertools.count():
            gpu.configure({kind}_pieces=room)
            try:
                scenes.fit(model)
                break
            except OutOfMemoryError as error:
                assert "could not allocate" in str(error) and "smaller batch_size" in str(error)
            assert networks.same_weights(model, reference)
        assert room >= 2
        scenes.fit(reference)
        scenes.assert_same_weights(model, reference)
    """)


def test_a_fault_on_the_device_is_reported(on_standin):
    on_standin("""
        from adamas.devices.gpu.runtime import Call

        runtime = scenes.runtime()
        with pytest.raises(ad.AdamasError, match="cuda:0 .*_MISALIGNED_ADDRESS"), runtime.session():
            runtime.seconds(Call(runtime.build(scenes.KERNELS), "fill", 1, 1, [runtime.allocate(64)], [1]))
        assert gpu.violations() == ["a misaligned vector"]
    """)


def test_a_forked_child_is_told_to_spawn_and_leaves_the_driver_alone(on_standin):
    on_standin("""
        import gc

        models, (x, _) = [scenes.cnn("cuda")], scenes.images(3)
        expected = models[0].predict(x)

        def child():
            gpu.calls()
            for use in (lambda: models[0].predict(x), lambda: scenes.cnn("cuda")):
                with pytest.raises(ad.AdamasError, match='forked.*"spawn"'):
                    use()
            models.clear()
            gc.collect()
            assert gpu.calls() == []

        assert scenes.in_fork(child)
        assert np.array_equal(models[0].predict(x), expected)
    """)


def test_a_child_is_told_to_spawn_if_another_library_started_the_driver(on_standin):
    on_standin("""
        from cuda.bindings import driver

        def child():
            with pytest.raises(ad.AdamasError, match='forked.*"spawn"'):
                scenes.cnn("cuda")

        driver.cuInit(0)
        assert scenes.in_fork(child)
    """)
