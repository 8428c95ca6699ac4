import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def start(script, **environment):
    """Start a fresh Python that runs `script` with `ad`, `np` and the tests' `networks` imported."""
    source = "import adamas as ad, numpy as np\nfrom tests.support import networks\n" + textwrap.dedent(
        script
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", source], cwd=ROOT, env=os.environ | environment, **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def output_of(script, **environment):
    return finish(start(script, **environment))
