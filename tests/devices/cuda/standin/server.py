"""A process that has imported everything, and forks a child for each test's script, to save their start-up.

Each line of its input names a folder with a `script`. The child writes `output` and `errors` there, and its
exit status is then printed. This process itself never starts the driver.
"""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import adamas as ad
from adamas.devices.cuda import bindings, compiler
from tests.devices.cuda import scenes
from tests.devices.cuda.standin import control
from tests.support import networks


def serve():
    """Return only in a child, with its folder."""
    for line in sys.stdin:
        child = os.fork()
        if not child:
            return Path(line.strip())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


assert bindings.driver.module
compiler.version()
scenes.fit(scenes.cnn("cpu"))
folder = serve()
for stream, name in ((sys.stdout, "output"), (sys.stderr, "errors")):
    os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream.fileno())
signal.alarm(240)
control.isolate_measurements(folder)
names = {"ad": ad, "np": np, "pytest": pytest, "networks": networks, "scenes": scenes, "gpu": control}
exec(compile((folder / "script").read_text(), folder / "script", "exec"), names)
assert not (broken := control.violations()), broken
