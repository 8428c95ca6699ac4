"""A rank that runs several commands in turn, since starting a job takes longer than any of them."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import adamas as ad
from adamas.cli import main
from tests.distributed.sparing import spare_the_cores
from tests.support.jobs import job


def outcome(command):
    """Its status, output and messages, in this process."""
    out, err, earlier = io.StringIO(), io.StringIO(), sys.argv
    sys.argv = ["adamas", *command.split()]
    try:
        with redirect_stdout(out), redirect_stderr(err):
            main()
    except SystemExit as end:
        return [end.code, out.getvalue(), err.getvalue()]
    finally:
        sys.argv = earlier


def outcomes(count, folder, commands, **variables):
    """For each name in `commands`, every rank's outcome."""
    ended = job(count, "-m", "tests.distributed.commands", json.dumps(commands), cwd=folder, **variables)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")
    each = [json.loads((folder / f"outcomes-{rank}.json").read_text()) for rank in range(count)]
    return {name: [own[name] for own in each] for name in commands}


if __name__ == "__main__":
    spare_the_cores()
    found = {name: outcome(command) for name, command in json.loads(sys.argv[1]).items()}
    Path(f"outcomes-{ad.rank()}.json").write_text(json.dumps(found))
