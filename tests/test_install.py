"""Installed away from the checkout, Adamas has all that it needs to train the sample."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import missing
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    return next(folder.glob("adamas-*.whl"))


def git_url(_):
    if not shutil.which("git") or not (ROOT / ".git").exists():
        missing("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_trains_the_sample(source, tmp_path):
    site = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--target", site, source(tmp_path))
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import adamas; print(adamas.__file__)", **there).startswith(str(site))
    assert all((site / "keras_adamas" / name).exists() for name in ("py.typed", "src/ops/core.py"))
    output = run(next(site.glob("bin/adamas*")), "train", "mnist-sample", "--epochs", "1", **there)
    assert float(output.split()[-1]) > 0.85
