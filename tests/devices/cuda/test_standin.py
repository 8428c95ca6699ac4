"""The stand-in driver can catch what the other tests rely on it to catch."""

import json

import pytest

from tests.devices.cuda.misuses import MISUSES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes(run_script, tmp_path_factory):
    script = "from tests.devices.cuda import misuses; misuses.report(gpu)"
    lines = run_script(tmp_path_factory.mktemp("misuses"), script).splitlines()
    return {name: outcome for name, *outcome in map(json.loads, lines)}


@pytest.mark.parametrize("name", MISUSES)
def test_a_misuse_is_refused(outcomes, name):
    rule, (failed, broken) = MISUSES[name][0], outcomes[name]
    assert failed == bool(rule)
    assert [each[: len(rule)] for each in broken] == [rule] * failed


def test_a_broken_rule_fails_a_script_that_ignores_the_status(on_standin):
    with pytest.raises(AssertionError, match="a call after fork"):
        on_standin("""
            import os, sys
            from cuda.bindings import driver

            driver.cuInit(0)
            if os.fork():
                sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
            driver.cuDeviceGetCount()
        """)


def test_fresh_memory_is_poisoned_and_work_waits_to_be_waited_for(on_standin):
    on_standin("""
        from tests.devices.cuda.misuses import Rig, driver

        rig = Rig()
        driver("cuMemcpyDtoHAsync", rig.host.ctypes.data, driver("cuMemAlloc", 128), 128, rig.stream)
        driver("cuStreamSynchronize", driver("cuStreamCreate", 1))
        assert not rig.host.any()
        rig.wait()
        assert np.isnan(rig.host.view(np.float32)).all()
    """)


def test_a_kernel_that_overruns_its_memory_crashes(on_standin):
    on_standin("""
        import resource
        from tests.devices.cuda.misuses import Rig

        def fill(offset):
            rig = Rig()
            rig.launch(offset=offset), rig.wait()

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        assert scenes.in_fork(lambda: fill(0))
        assert not scenes.in_fork(lambda: fill(4))
    """)
