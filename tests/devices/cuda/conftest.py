import hashlib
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
from tests.support.processes import ROOT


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
def standin(nvrtc, driver_in, pytestconfig):
    """The variables under which a process gets the stand-in driver. All runs share what g++ builds for it."""
    if not shutil.which("g++"):
        missing("g++ is not installed")
    sources = Path(__file__).parent / "standin"
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(sources.glob("*.*")))).hexdigest()
    folder = pytestconfig.cache.mkdir(f"standin-{digest[:16]}")
    if not (folder / "libcuda.so.1").exists():
        # A fortified longjmp refuses to change stacks.
        flags = ["-std=c++17", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        partial = folder / f"partial-{os.getpid()}"
        subprocess.run(["g++", *flags, sources / "driver.cpp", "-o", partial, "-ldl", "-pthread"], check=True)
        partial.replace(folder / "libcuda.so.1")
    return {"STANDIN_FOLDER": str(folder), **driver_in(folder)}


@pytest.fixture(scope="session")
def run_script(standin):
    """A function that runs a script in a new process on the stand-in, and returns what it printed."""
    command = [sys.executable, "-m", "tests.devices.cuda.standin.server"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | standin, **pipes) as server:

        def run(folder, script):
            (folder / "script").write_text(textwrap.dedent(script))
            print(folder, file=server.stdin, flush=True)
            assert server.stdout.readline() == "0\n", (folder / "errors").read_text()
            return (folder / "output").read_text().strip()

        yield run
        server.kill()  # Another test's forked child may still hold its input open.


@pytest.fixture
def on_standin(run_script, tmp_path):
    """Run a script that has the stand-in's controls as `gpu`. It must break none of the driver's rules."""
    return lambda script: run_script(tmp_path, script)
