"""The driver's objects are given back, and only when that is safe. The stand-in reports any that is not."""

import pytest

pytestmark = pytest.mark.slow


def test_nothing_is_left_once_models_are_dropped(on_standin):
    on_standin("""
        import gc

        scenes.runtime()
        before = gpu.live()
        model = scenes.cnn("cuda")
        scenes.fit(model)
        model.predict(scenes.images(3)[0])
        assert all(gpu.live()[kind] for kind in ("memory", "pinned_memory", "module", "executable"))
        del model
        gc.collect()
        assert gpu.live() == before
    """)


def test_what_queued_work_uses_outlasts_it(on_standin):
    on_standin("""
        from adamas.devices.gpu.runtime import Call

        runtime, result = scenes.runtime(), np.zeros(16, np.float32)
        before = gpu.live()
        with runtime.session():
            kept, dropped = runtime.allocate(64), runtime.allocate(64)
            module = runtime.build(scenes.KERNELS)
            replay = runtime.record([Call(module, "fill", 1, 4, [each], [0]) for each in (dropped, kept)])
            del module
            runtime.free_bytes()
            assert gpu.live()["module"] == 1
            runtime.upload(dropped, 0, runtime.pinned(64))
            replay()
        del replay, dropped
        with runtime.session():
            runtime.read(kept, 0, result.view(np.uint8))
        assert (result == 1).all()
        assert gpu.live() == before | {"memory": 1}
    """)


def test_pinned_memory_lasts_as_long_as_any_view(on_standin):
    on_standin("""
        runtime = scenes.runtime()
        with runtime.session():
            view = runtime.pinned(64).reshape(2, 32)[1].view(np.int32)
        view[:] = 1
        assert gpu.live()["pinned_memory"] == 1
        del view
        assert gpu.live()["pinned_memory"] == 0
    """)


def test_what_is_dropped_during_a_capture_is_freed_after_it(on_standin):
    on_standin("""
        from adamas.devices import cuda
        from adamas.devices.cuda.launches import Launch
        from adamas.devices.gpu.runtime import Call

        gpu.configure(gpus=2)
        doomed = [cuda.open(index).zeros((4,)) for index in range(2)]
        runtime, queue = scenes.runtime(), Launch.queue
        Launch.queue = lambda launch, stream: (doomed.clear(), queue(launch, stream))
        with runtime.session():
            runtime.record([Call(runtime.build(scenes.KERNELS), "fill", 1, 4, [runtime.allocate(64)], [0])])
        cuda.open(1).free_bytes()
        assert not doomed and gpu.live()["memory"] == 0
    """)


def test_an_interrupted_capture_leaves_the_device_usable(on_standin):
    on_standin("""
        from unittest.mock import patch
        from adamas.devices.cuda.launches import Launch

        model, (x, _) = scenes.cnn("cuda"), scenes.images(3)
        with patch.object(Launch, "queue", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
            model.predict(x)
        scenes.assert_close(model.predict(x), scenes.cnn("cpu").predict(x))
        assert gpu.live()["graph"] == 0
    """)
