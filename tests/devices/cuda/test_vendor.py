"""Choosing and calling cuDNN and cuBLASLt, on stand-ins for them and for the driver."""

import textwrap

import pytest

pytestmark = pytest.mark.slow

# Every product is large enough, and each way takes the time that the test says. The generated kernel takes 1.
PRELUDE = """
import os
from adamas.devices.choice import open_device
from adamas.devices.cuda.vendor import device as vendor, selection
from tests.devices.cuda.standin import libraries
from tests.support import anywhere, cases

os.environ["ADAMAS_VENDOR"] = "1"
libraries.install()
vendor._MIN_FLOPS, selection._TRIES, selection._REPEATS = 0, 1, 1
timed, really_time = [], selection.RoutineSelector.seconds

def offer(*ways, channels_last=True, version=None):
    libraries.settings.version = version or libraries.settings.version + 1  # Choices are cached under it.
    libraries.settings.ways = [way for way, _ in ways]
    vendor._libraries.cache_clear()

    def seconds(self, candidate):
        really_time(self, candidate)
        if candidate is None:
            return 1
        way, time = ways[int(candidate.routine.name.split()[1])]
        timed.append(way)
        return time if getattr(candidate.problem, "channels_last", channels_last) == channels_last else 2

    selection.RoutineSelector.seconds = seconds
    return open_device("cuda")

def chosen(device, case):
    commands = anywhere.Compiled(device, case.graph()[:1], case.batch).program.commands
    return [libraries.settings.ways[int(c.source.name.split()[1])] for c in commands if c.name[:2] == "cu"]

DENSE, CONV = cases.dense((cases.ROWS,), 5, 3, 4), cases.conv((4, 3), 2, 3, (2, 2))
"""


@pytest.fixture
def with_libraries(on_standin):
    return lambda script: on_standin(PRELUDE + textwrap.dedent(script))


def test_the_fastest_way_that_agrees_is_taken(with_libraries):
    with_libraries("""
        flawed = [("imprecise", 0.1), ("swallows NaN", 0.2), ("mixes rows", 0.3), ("refused", 0.4)]
        device = offer(("sound", 0.9), *flawed, ("Winograd", 0.5), ("sound", 0.6))
        assert (chosen(device, DENSE), chosen(device, CONV)) == (["Winograd"], ["sound"])
    """)


def test_the_generated_kernel_stays_unless_a_sound_way_is_clearly_faster(with_libraries):
    with_libraries("""
        assert chosen(offer(("sound", 0.99), ("imprecise", 0.1)), DENSE) == []
        assert timed == ["sound", "imprecise"]
        assert chosen(offer(), DENSE) == []
    """)


def test_one_slow_timing_of_the_generated_kernel_does_not_lose_it_the_product(with_libraries):
    with_libraries("""
        device, times = offer(("sound", 2)), iter([5, 1])
        selection.RoutineSelector.seconds = lambda _, candidate: next(times) if candidate is None else 2
        assert chosen(device, DENSE) == []
    """)


def test_engines_with_tensor_cores_varying_results_or_winograd_are_never_tried(with_libraries):
    with_libraries("""
        forbidden = ("tensor cores", 0.1), ("nondeterministic", 0.1), ("Winograd", 0.1)
        device = offer(*forbidden, ("sound", 0.5))
        assert chosen(device, CONV) == ["sound"]
        assert set(timed) == {"sound"}
    """)


def test_a_choice_is_remembered_between_processes_until_the_version_changes(with_libraries):
    script = 'print(*chosen(offer(("sound", 0.5), ("Winograd", {1}), version={0}), DENSE), len(timed))'
    assert with_libraries(script.format(90005, 0.4)) == "Winograd 2"
    assert with_libraries(script.format(90005, 0.6)) == "Winograd 0"
    assert with_libraries(script.format(90006, 0.6)) == "sound 2"


def test_small_products_and_those_with_no_room_for_a_trial_keep_their_kernels(with_libraries):
    with_libraries("""
        device, vendor._MIN_FLOPS = offer(("sound", 0.5)), 2 * 4 * 5 * 3 + 1
        assert (chosen(device, DENSE), timed) == ([], [])
        vendor._MIN_FLOPS -= 1
        bench, selection.TrialArrays = selection.TrialArrays, lambda runtime, *_: runtime.allocate(1 << 40)
        assert chosen(device, DENSE) == []
        selection.TrialArrays = bench
        assert chosen(device, DENSE) == ["sound"]
    """)


@pytest.mark.parametrize("channels_last", [True, False])
def test_all_three_passes_of_an_uneven_convolution_are_right_in_either_layout(with_libraries, channels_last):
    with_libraries(f"""
        device = offer(("sound", 0.5), channels_last={channels_last})
        case = cases.conv((5, 4), 2, 3, (3, 2), (2, 1), (1, 3), same=True)
        commands = anywhere.Compiled(device, case.graph(), case.batch).program.commands
        assert sum(command.name.startswith("cuDNN") for command in commands) == 3
        anywhere.check_case(case, device)
    """)


def test_training_with_a_short_last_batch_is_one_graph_and_reaches_the_cpus_weights(with_libraries):
    with_libraries("""
        import gc

        offer(("sound", 0.5))
        scenes.run_epochs_whole()
        model, reference = scenes.cnn("cuda"), scenes.cnn("cpu")
        scenes.assert_close(scenes.fit(model, epochs=2), scenes.fit(reference, epochs=2))
        scenes.assert_same_weights(model, reference)
        gpu.calls(), scenes.fit(model)
        launches = [call for call in gpu.calls() if call in ("cuGraphLaunch", "cuStreamEndCapture")]
        assert launches == ["cuStreamEndCapture", *["cuGraphLaunch"] * 3]

        profile = model.profile(*scenes.images(4), batch_size=4, steps=1)
        names = [kernel.name for kernel in profile.kernels if kernel.name.startswith("cu") and kernel.gflops]
        assert len(names) == 8
        assert {"cuDNN conv (rows, 5, 5, 4)", "cuBLASLt outer_sum (16, 3)"} < set(names)

        del model
        gc.collect()
        assert len(libraries.objects) == 2  # Each library's own handle.
    """)


def test_missing_libraries_matter_only_when_they_are_asked_for(on_standin):
    on_standin("""
        import os, sys

        os.environ.pop("ADAMAS_VENDOR", None)
        assert scenes.cnn("cuda").predict(scenes.images(2)[0]).shape == (2, 3)
        assert "adamas.devices.cuda.vendor" not in sys.modules

        import cuda.pathfinder as finder

        def absent(name):
            raise finder.DynamicLibNotFoundError(f'Failure finding "lib{name}.so": No such file')

        finder.load_nvidia_dynamic_lib, os.environ["ADAMAS_VENDOR"] = absent, "1"
        for name in ("cuda", "auto"):
            with pytest.raises(ad.AdamasError, match=r'cuDNN .*libcudnn.* pip install ".\\[vendor\\]"'):
                scenes.cnn(name)
        os.environ["ADAMAS_VENDOR"] = "yes"
        with pytest.raises(ad.AdamasError, match="ADAMAS_VENDOR must be 0 or 1, but is 'yes'"):
            scenes.cnn("cuda")
    """)
