"""The real host code, bindings and NVRTC, on the stand-in driver."""

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("streamed", [False, True], ids=["resident", "streamed"])
def test_training_reaches_the_cpus_weights(on_standin, streamed):
    on_standin(f"""
        from tests.support.internals import training_programs

        scenes.run_epochs_whole()
        gpu.configure(reported_free={100 if streamed else -1})
        model, reference = scenes.cnn("cuda"), scenes.cnn("cpu")
        rows = 300 * scenes.BATCH + 1  # The ring holds 256 steps, and the last step is short.
        scenes.assert_close(scenes.fit(model, rows), scenes.fit(reference, rows))
        (program,) = training_programs(model)
        assert (program._rings.input_bytes > program._layout.input_bytes) == {streamed}
        scenes.assert_close(scenes.fit(model, epochs=2), scenes.fit(reference, epochs=2))
        scenes.assert_same_weights(model, reference)
    """)


def test_a_users_step_on_streamed_rows_stops_at_the_step_that_diverges(on_standin):
    on_standin("""
        gpu.configure(reported_free=100)
        total = ad.Weight(0.0, device="cuda")

        def step(x, y):
            total.assign(total + (x[:, 0] / y).sum())
            return {"total": total}

        x, model = np.arange(600.0)[:, None], networks.identity(device="cuda")
        with pytest.raises(ad.DivergenceError, match="At step 281:"):
            model.fit(x, x[:, 0] != 561, 2, step=step, shuffle=False, verbose=False)
        assert float(total) == x[:560].sum()
    """)


def test_random_ops_and_array_constants_give_the_cpus_numbers(on_standin):
    on_standin("""
        def noisy(x):
            return ad.ops.cumsum(ad.ops.sin(x * [1, 2, 1e9]), 1) + ad.ops.random_normal(x.shape)

        gpu_model, cpu_model = (
            ad.Sequential([ad.Input((3,)), ad.Lambda(noisy)], seed=0, device=name) for name in ("cuda", "cpu")
        )
        for rows in (130, 130, 1):
            x = np.ones((rows, 3), np.float32)
            scenes.assert_close(gpu_model.predict(x), cpu_model.predict(x))
    """)


def test_each_step_is_one_graph_launch_and_waits_for_nothing(on_standin):
    on_standin("""
        scenes.run_epochs_whole()
        model = scenes.cnn("cuda")
        scenes.fit(model, rows=20 * scenes.BATCH, epochs=2)
        calls = gpu.calls()
        assert calls.count("cuStreamBeginCapture") == 1
        first = calls.index("cuGraphLaunch")
        assert calls[first : first + 20] == ["cuGraphLaunch"] * 20
        assert calls.count("cuGraphLaunch") == 40
        assert not {"cuLaunchKernel", "cuMemAlloc", "cuMemHostAlloc"} & set(calls[first:])
    """)


@pytest.mark.parametrize("scene", ["actor_and_critic_on_tensors", "own_step_in_fit"])
def test_a_users_own_step_gives_the_cpus_results(on_standin, scene):
    on_standin(f"""
        from tests.support import step_scenes
        step_scenes.check_scene(step_scenes.{scene}, "cuda")
    """)


def test_a_call_of_a_compiled_step_is_two_copies_and_one_graph_launch(on_standin):
    on_standin("""
        totals = [ad.Weight(np.full(4, start), device="cuda") for start in (0, 10)]
        steps = [ad.jit(lambda x, total=total: total.assign(total + x) or total.sum()) for total in totals]
        x = np.ones(4, np.float32)
        assert [step(x) for step in steps] == [4, 44]
        gpu.calls()
        assert [step(x) for step in steps] == [8, 48]  # They share a program, which keeps a graph for each.
        queued = ["cuMemcpyHtoDAsync", "cuGraphLaunch", "cuMemcpyDtoHAsync", "cuStreamSynchronize"]
        assert gpu.calls() == 2 * ["cuCtxPushCurrent", *queued, "cuCtxPopCurrent"]
    """)


def test_a_step_that_ctrl_c_interrupts_is_counted(on_standin):
    on_standin("""
        weight, schedule = ad.Weight(0.0, device="cuda"), ad.CosineDecay(1.0, 4)
        trainer = ad.Trainer(weight, ad.SGD(schedule))
        step, rates = ad.jit(lambda: trainer.minimize(-weight)), schedule(np.arange(3))
        step()
        runtime = scenes.runtime()

        def interrupt(*_):
            del runtime.read
            raise KeyboardInterrupt

        runtime.read = interrupt
        with pytest.raises(KeyboardInterrupt):
            step()
        assert (float(weight), trainer.learning_rate) == pytest.approx((rates[0] + rates[1], rates[2]))
    """)


def test_a_missing_wait_between_the_streams_would_show(on_standin):
    on_standin("""
        scenes.run_epochs_whole()
        model, (x, _) = scenes.cnn("cuda"), scenes.images(6)
        expected = scenes.cnn("cpu").predict(x)
        scenes.assert_close(model.predict(x[:3], batch_size=2), expected[:3])
        gpu.configure(ignores_waits=1)
        assert not np.allclose(model.predict(x[3:], batch_size=2), expected[3:])
    """)


def test_threads_predict_at_once_and_leave_no_context_current(on_standin):
    on_standin("""
        from concurrent.futures import ThreadPoolExecutor
        from adamas.devices.cuda.bindings import driver

        models, (x, _) = [scenes.cnn("cuda"), scenes.cnn("cuda")], scenes.images(24)

        def predict(row):
            result = models[row % 2].predict(x[row])
            assert not int(driver("cuCtxGetCurrent"))
            return result

        with ThreadPoolExecutor(4) as pool:
            scenes.assert_close(np.array(list(pool.map(predict, range(24)))), scenes.cnn("cpu").predict(x))
    """)


def test_training_goes_on_after_pickling_and_moving(on_standin):
    on_standin("""
        import pickle

        model, reference = scenes.cnn("cpu"), scenes.cnn("cpu")
        scenes.fit(reference, epochs=4)
        scenes.fit(model)
        scenes.fit(model.to("cuda"))
        model = pickle.loads(pickle.dumps(model))
        assert model.device == "cuda:0"
        scenes.fit(model)
        scenes.fit(model.to("cpu"))
        scenes.assert_same_weights(model, reference)
    """)


def test_a_gpu_newer_than_nvrtc_is_given_ptx(on_standin):
    on_standin("""
        gpu.configure(capability=200)
        x, _ = scenes.images(3)
        scenes.assert_close(scenes.cnn("cuda").predict(x), scenes.cnn("cpu").predict(x))
    """)


def test_kernels_are_timed_by_events(on_standin):
    on_standin("""
        from adamas.devices.gpu.runtime import Call

        runtime = scenes.runtime()
        with runtime.session():
            call = Call(runtime.build(scenes.KERNELS), "fill", 1, 4, [runtime.allocate(64)], [0])
            assert runtime.seconds(call) == pytest.approx(1e-3)  # The stand-in's time for any kernel.
        scenes.cnn("cuda").profile(scenes.images(3)[0], batch_size=128, steps=1)
    """)


def test_the_kernels_that_measure_a_roofline_run(on_standin):
    on_standin("""
        from adamas.bench import roofline
        roofline.SIZES, roofline._MAX_REPEATS = roofline.SIZES[:1], 2
        peak = roofline.Roofline(**roofline.measure_roofline("cuda"))
        assert min(peak.flops, *peak.bandwidths) > 0
    """)
