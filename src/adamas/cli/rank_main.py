"""The program of each rank that `--ranks` starts."""

import sys
from pathlib import Path

from adamas.cli import main
from adamas.cli.job import run_as_started_rank

if __name__ == "__main__":
    run_as_started_rank(main, Path(sys.argv[1]))
