"""Measure `adamas serve`: its rows a second, and its memory while one of eight clients stalls.

The shards have 30 float32 columns and a label, and are in the page cache. Every client is a process of its
own on this machine's loopback, and takes shuffled batches of 128. The client that stalls opens a stream of a
whole epoch and stops reading it, which is the most that one can make a server hold.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from adamas import data
from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from benchmarks.data.measure import BATCH, private_mib
from benchmarks.harness import ROOT, new_parser, positive_integer, warn_if_too_few

COLUMNS = 30
CLIENTS = 8


def write_shards(folder: Path, rows: int) -> None:
    """Write rows whose labels are their numbers, so that what the clients receive can be checked."""
    x = np.random.default_rng(0).normal(size=(100_000, COLUMNS)).astype(np.float32)
    labels = (np.arange(start, min(start + len(x), rows), dtype=np.int32) for start in range(0, rows, len(x)))
    data.prepare(((x[: len(y)], y) for y in labels), folder)


def read_epochs(address: str, rank: str, ranks: str) -> None:
    """For each epoch number on standard input, print the count of its rows and the sum of their labels."""
    shards = data.Shards(address)
    for line in sys.stdin:
        labels = [y for _, y in shards.batches(BATCH, epoch=int(line), rank=int(rank), ranks=int(ranks))]
        labels = np.concatenate(labels) if labels else np.zeros(0)
        print(json.dumps([len(labels), int(labels.sum(dtype=np.int64))]), flush=True)


def stall(address: str) -> None:
    from pyarrow import flight

    client = flight.connect(address.rpartition("/")[0], generic_options=[("grpc.enable_http_proxy", 0)])
    stream = client.do_get(next(client.list_flights()).endpoints[0].ticket)
    print(stream.read_chunk().data.num_rows, flush=True)
    sys.stdin.read()


@contextmanager
def start_python(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def start_client(stack: ExitStack, function: str, *arguments: object) -> subprocess.Popen[str]:
    code = f"import sys; from benchmarks.server import {function}; {function}(*sys.argv[1:])"
    return stack.enter_context(start_python("-c", code, *arguments))


def read_line(process: subprocess.Popen[str]) -> str:
    return process.stdout.readline().strip() or sys.exit("A process ended early.")


def time_epoch(readers: list[subprocess.Popen[str]], epoch: int, rows: int) -> float:
    """Have the readers share an epoch, check their rows, and return millions of rows per second."""
    began = time.perf_counter()
    for process in readers:
        print(epoch, file=process.stdin, flush=True)
    totals = np.sum([json.loads(read_line(process)) for process in readers], axis=0).tolist()
    seconds = time.perf_counter() - began
    if totals != [rows, rows * (rows - 1) // 2]:
        sys.exit("The clients did not get every row once, so the figures are void.")
    return rows / seconds / 1e6


def measure_speed(address: str, rows: int, rounds: int) -> None:
    with ExitStack() as stack:
        readers = [start_client(stack, "read_epochs", address, 0, 1)]
        rates = [time_epoch(readers, epoch, rows) for epoch in range(rounds + 1)]
    print(f"One client: {Spread.of(rates[1:]):.1f} million rows a second, after a first epoch")


def measure_memory(address: str, server: int, rows: int, rounds: int) -> None:
    with ExitStack() as stack:
        read_line(start_client(stack, "stall", address))
        readers = [
            start_client(stack, "read_epochs", address, rank, CLIENTS - 1) for rank in range(CLIENTS - 1)
        ]
        runs = [(time_epoch(readers, epoch, rows), private_mib(server)) for epoch in range(4 * rounds + 1)]
    rates, sizes = zip(*runs, strict=True)
    print(
        f"{CLIENTS} clients, of which one stalls and the rest share each epoch: {Spread.of(rates[1:]):.1f} "
        "million rows a second in all"
    )
    samples = ", ".join(
        f"{sizes[epoch]:.0f} after epoch {epoch + 1}" for epoch in range(0, len(sizes), rounds)
    )
    print(f"The server's private MiB: {samples}")


def main(arguments: list[str] | None = None) -> None:
    parser = new_parser("server", __doc__)
    parser.add_argument(
        "--rows", type=positive_integer, default=5_000_000, metavar="N", help="default: 5,000,000"
    )
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args(arguments)
    print(
        f"{describe_cpu()}. Figures are the median (range) over epochs of {options.rows:,} rows.", flush=True
    )
    with TemporaryDirectory() as root:
        write_shards(folder := Path(root, "events"), options.rows)
        with start_python("-m", "adamas", "serve", folder, "--port", 0) as server:
            address = read_line(server)
            if options.only != "memory":
                measure_speed(address, options.rows, options.rounds)
            if options.only != "speed":
                measure_memory(address, server.pid, options.rows, options.rounds)
    warn_if_too_few(options.rounds)


if __name__ == "__main__":
    main()
