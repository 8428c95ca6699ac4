"""Race raw CSV to training batches against pandas with scikit-learn, and measure shards.

The table is the ATLAS sample, repeated. Each contender reads 30 features and the label, takes -999 as
missing, imputes the mean, standardises in float64, and gives one shuffled epoch in float32 batches of 128.
Each turn is a fresh process that has done the same on 1,000 rows, and the file is in the page cache. pandas
runs with both of its parsers, and a round's ratio is to the faster.
"""

import argparse
import importlib.util
import json
import sys
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from adamas.bench.workers import ChildError
from benchmarks.options import positive_integer
from benchmarks.processes import run_python

Figures = dict[str, Any]


def turn(*arguments: object) -> Figures:
    try:
        return json.loads(run_python(["-m", "benchmarks.data.turns", *map(str, arguments)], {}))
    except ChildError as error:
        sys.exit(f"{arguments[0]} failed with {error}")


def write_table(folder: Path, path: Path, rows: int) -> None:
    files = [own.read_bytes().splitlines(keepends=True) for own in sorted(folder.glob("atlas_higgs_*.csv"))]
    if not files:
        sys.exit(f"{folder} has no atlas_higgs_*.csv.")
    lines = [line for both in zip(*(own[1:] for own in files), strict=False) for line in both]
    with path.open("wb") as file:
        file.write(files[0][0])
        file.writelines(islice(cycle(lines), rows))


def spread(runs: list[Figures], name: str, unit: float = 1) -> Spread:
    return Spread.of(run[name] / unit for run in runs)


def agree(ours: Figures, theirs: Figures) -> bool:
    return ours["rows"] == theirs["rows"] and np.allclose(ours["check"], theirs["check"], rtol=1e-4)


def race(path: Path, tenth: Path, small: Path, rounds: int) -> None:
    engines = ["c", *["pyarrow"] * bool(importlib.util.find_spec("pyarrow"))]
    peers = {f"pandas ({engine})": ("pandas", small, path, engine) for engine in engines}
    turns = {"adamas": ("adamas", small, path), "adamas, a tenth": ("adamas", small, tenth)} | peers
    turn("adamas", tenth)  # Compiles the reader's kernels.
    runs: dict[str, list[Figures]] = {name: [] for name in turns}
    for index in range(rounds):
        for name in list(turns)[:: -1 if index % 2 else 1]:
            runs[name].append(turn("warm", *turns[name]))
    print(f"\nRaw CSV to batches, {runs['adamas'][0]['rows']:,} rows:")
    for name, own in runs.items():
        print(
            f"{name:<18}{spread(own, 'seconds'):.2f} s, {spread(own, 'mib'):,.0f} MiB private, after "
            f"{spread(own, 'first'):.2f} s on the small file"
        )
    if not all(agree(runs["adamas"][0], runs[name][0]) for name in peers):
        sys.exit("The contenders' batches differ, so the race is void.")
    seconds = {name: np.array([run["seconds"] for run in own]) for name, own in runs.items()}
    fastest = np.min([seconds[name] for name in peers], axis=0)
    print(f"adamas is {Spread.of(fastest / seconds['adamas']):.2f} times as fast as the faster pandas")
    for name in peers:
        print(f"  and {Spread.of(seconds[name] / seconds['adamas']):.2f} times as fast as {name}")
    print(
        f"Ten times the rows take {Spread.of(seconds['adamas'] / seconds['adamas, a tenth']):.1f} times as "
        "long"
    )


def measure_shards(root: Path, tables: list[Path], images: int, rounds: int) -> None:
    folders = [root / f"{path.stem} shards" for path in tables]
    for path, folder in zip(tables, folders, strict=True):
        turn("prepare", path, folder)
    turn("prepare_images", images, root / "images")
    print("\nShuffled batches from shards, on one core, in millions a second:")
    for name, folder in (("30-column rows", folders[0]), (f"32x32x3 images, of {images:,}", root / "images")):
        runs = [turn("deliver", folder) for _ in range(rounds)]
        print(
            f"{name}: {spread(runs, 'second', 1e6):.2f}, and {spread(runs, 'first', 1e6):.2f} in a first "
            "epoch"
        )
    print("\nAn epoch of higgs_mlp from shards:")
    for folder in folders:
        runs = [turn("train", folder) for _ in range(rounds)]
        print(
            f"{runs[0]['rows']:,} rows: {spread(runs, 'seconds'):.2f} s, waiting "
            f"{spread(runs, 'waited', 0.01):.1f}%, {spread(runs, 'mib'):,.0f} MiB private"
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.data", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="with atlas_higgs_*.csv")
    parser.add_argument(
        "--rows", type=positive_integer, default=5_000_000, metavar="N", help="default: 5,000,000"
    )
    parser.add_argument("--rounds", type=positive_integer, default=5, metavar="N", help="default: 5")
    parser.add_argument("--only", choices=["csv", "shards"])
    options = parser.parse_args(arguments)
    print(f"{describe_cpu()}. Figures are the median (range) of {options.rounds} rounds.", flush=True)
    with TemporaryDirectory() as root:
        tables = [Path(root, "all.csv"), Path(root, "tenth.csv")]
        for path, rows in zip(tables, (options.rows, options.rows // 10), strict=True):
            write_table(options.data, path, rows)
        if options.only != "shards":
            write_table(options.data, small := Path(root, "small.csv"), 1000)
            race(*tables, small, options.rounds)
        if options.only != "csv":
            measure_shards(Path(root), tables, max(options.rows // 10, 1), options.rounds)
    if options.rounds < 5:
        print("Fewer than five rounds: too few to quote.")
