"""Run Keras's own tests on Adamas and on JAX, and count those that pass on JAX and also on Adamas.

    python -m benchmarks.keras_suite prepare PATH/TO/KERAS
    python -m benchmarks.keras_suite run jax
    python -m benchmarks.keras_suite run adamas
    python -m benchmarks.keras_suite report

`prepare` takes a checkout of Keras's repository, near the installed version. Its tests import JAX, PyTorch,
TensorFlow, pandas and Grain. `run` resumes where it stopped, and passes other arguments on to pytest.
"""

import argparse
import math
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ROOT
from benchmarks.keras_suite.overlay import lay_out
from benchmarks.keras_suite.report import report
from benchmarks.keras_suite.results import read_results
from benchmarks.keras_suite.selection import FOLDERS

BACKENDS = ("adamas", "jax")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.keras_suite",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=ROOT / ".pytest_cache/keras_suite",
        help="the folder for the tests and results",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("prepare").add_argument("checkout", type=Path)
    commands.add_parser("report")
    run = commands.add_parser("run")
    run.add_argument("backend", choices=BACKENDS)
    run.add_argument(
        "--only", nargs="+", default=FOLDERS, metavar="PATH", help="files or folders of keras/src"
    )
    run.add_argument("--sample", type=float, default=1.0, metavar="FRACTION", help="run a fixed sample")
    run.add_argument("--seconds", type=float, default=math.inf, help="start no test after this time")
    run.add_argument(
        "--again",
        nargs="+",
        default=[],
        choices=("passed", "failed", "crashed", "skipped"),
        help="run these again too",
    )
    run.add_argument("--failed-on", choices=BACKENDS, help="run only what failed or was skipped there")
    return parser


def _run(options: argparse.Namespace, pytest_arguments: list[str]) -> int:
    work = options.work.resolve()
    paths = [str(work / "tree"), str(ROOT), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "KERAS_BACKEND": options.backend,
        "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1",
        "KERAS_HOME": str(work / "home"),
        # The tests are tiny, so nearly all their time goes to compiling.
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [
        *(sys.executable, "-m", "pytest", "-q", "--tb=no", "-rE", "--disable-warnings"),
        *("-p", "benchmarks.keras_suite.plugin", "--continue-on-collection-errors"),
        f"--results={work / options.backend}.jsonl",
        f"--sample={options.sample}",
        f"--seconds={options.seconds}",
        *(f"--again={outcome}" for outcome in options.again),
        *([f"--failed-in={work / options.failed_on}.jsonl"] if options.failed_on else []),
        *pytest_arguments,
        *(f"keras/src/{path}" for path in options.only),
    ]
    return subprocess.run(command, cwd=work / "tree", env=environment).returncode


def main() -> None:
    parser = _parser()
    options, pytest_arguments = parser.parse_known_args()
    if options.command == "run":
        if not (options.work / "tree").exists():
            parser.error(f"{options.work} has no tests. Run `prepare` first.")
        sys.exit(_run(options, pytest_arguments))
    if pytest_arguments:
        parser.error(f"unrecognized arguments: {' '.join(pytest_arguments)}")
    if options.command == "prepare":
        if not (options.checkout / "conftest.py").exists():
            parser.error(f"{options.checkout} is not a checkout of Keras's repository.")
        lay_out(options.checkout, options.work / "tree")
    else:
        print(report(*(read_results(options.work / f"{backend}.jsonl") for backend in BACKENDS)))
