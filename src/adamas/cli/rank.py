"""The program of each rank that `--ranks` starts."""

import sys
from pathlib import Path

from adamas.cli import job, main

if __name__ == "__main__":
    with job.as_started(Path(sys.argv[1])):
        main()
