"""Oclgrind simulates a device, and reports races and stray accesses. It exits with 0 whatever it finds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adamas.kernels.gpu.families import _GENERATORS
from adamas.kernels.gpu.products import PRODUCTS
from tests.conftest import missing
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def oclgrind(opencl, tmp_path):
    """pyopencl's wheel brings its own loader, so Oclgrind is given to it as the only driver."""
    program = shutil.which("oclgrind") or missing("Oclgrind is not installed")
    driver = next(Path(program).resolve().parents[1].glob("lib*/**/liboclgrind-rt-icd.so"))
    (tmp_path / "oclgrind.icd").write_text(str(driver))
    log = tmp_path / "log"
    settings = {"OCL_ICD_VENDORS": str(tmp_path), "OCLGRIND_LOG": str(log), "OCLGRIND_MAX_ERRORS": "20"}
    settings |= dict.fromkeys(("OCLGRIND_DATA_RACES", "OCLGRIND_UNIFORM_WRITES"), "1")
    # The source runs as it is written. Optimised, one load was simulated although its guard was false.
    settings["OCLGRIND_BUILD_OPTIONS"] = "-cl-opt-disable"

    def run(*arguments):
        command = [sys.executable, "-m", "tests.support.oclgrind", *arguments]
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True, timeout=600
        )
        return done.stdout.split(), log.read_text() + done.stderr

    return run


def test_no_family_of_kernels_races_or_strays(oclgrind):
    output, complaints = oclgrind("ops")
    assert complaints == ""
    assert set(output) == {"done", "sum", "max", *PRODUCTS, *_GENERATORS} - {"gather", "put"}, (
        "training has those two"
    )


@pytest.mark.parametrize("what", ["tiles", "training", "tensors"])
def test_no_tile_no_whole_step_and_no_tensor_op_races_or_strays(oclgrind, what):
    output, complaints = oclgrind(what)
    assert (complaints, output[0]) == ("", "done")


@pytest.mark.parametrize(
    ("sabotage", "complaint"), [("no barriers", "data race at local memory"), ("no bounds", "Invalid read")]
)
def test_the_check_can_fail(oclgrind, sabotage, complaint):
    assert complaint in oclgrind("ops", sabotage)[1]
