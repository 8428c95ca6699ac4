import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from adamas.devices.cuda import compiler
from adamas.errors import AdamasError
from tests.conftest import missing
from tests.support.processes import output_of


@pytest.fixture(scope="session")
def nvrtc():
    """Its major version."""
    try:
        return compiler.version()[0]
    except AdamasError as error:
        missing(str(error))


@pytest.fixture(scope="session")
def driver_in(tmp_path_factory):
    """An environment in which a folder's libcuda comes before any real one, and OpenCL finds no GPU."""
    if sys.platform != "linux":
        pytest.skip("the stand-in driver is for Linux")
    no_vendors = str(tmp_path_factory.mktemp("vendors"))

    def environment(folder):
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
        return {"LD_LIBRARY_PATH": path, "OCL_ICD_VENDORS": no_vendors, "OCL_ICD_FILENAMES": ""}

    return environment


@pytest.fixture(scope="session")
def standin(nvrtc, driver_in, tmp_path_factory):
    """The variables under which a process gets the stand-in driver."""
    if not shutil.which("g++"):
        missing("g++ is not installed")
    folder = tmp_path_factory.mktemp("standin")
    source = Path(__file__).parent / "standin" / "driver.cpp"
    # A fortified longjmp refuses to change stacks.
    flags = ["-std=c++17", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["g++", *flags, source, "-o", folder / "libcuda.so.1", "-ldl", "-pthread"], check=True)
    return {"STANDIN_FOLDER": str(folder), **driver_in(folder)}


@pytest.fixture(scope="session")
def on_standin(standin):
    """Runs a script against the stand-in driver, whose controls are `gpu`. It must break no rule."""

    def run(script):
        lines = [
            "import pytest",
            "from tests.cuda import scenes",
            "from tests.cuda.standin import control as gpu",
            textwrap.dedent(script),
            "assert not (broken := gpu.violations()), broken",
        ]
        return output_of("\n".join(lines), **standin)

    return run
