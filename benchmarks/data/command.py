"""Race raw CSV to training batches against pandas with scikit-learn, and measure shards.

The table is the ATLAS sample, repeated. Each contender reads 30 features and the label, takes -999 as
missing, imputes the mean, standardises in float64, and gives one shuffled epoch in float32 batches of 128.
Each run is in a fresh process that has done the same on 1,000 rows, and the file is in the page cache. pandas
runs with both of its parsers, and a round's ratio is to the faster.

The line "adamas train" is what that command does with the file before its first step. It is not raced, since
it does more: it also chooses the pipeline, and holds out a fifth of the rows with copies kept together.
"""

import sys
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from adamas.bench.machine import describe_cpu
from adamas.bench.results import Spread
from benchmarks.data import measure
from benchmarks.data.measure import Figures
from benchmarks.harness import alternate, call_in_fresh_process, new_parser, positive_integer, warn_if_too_few


def write_table(folder: Path, path: Path, rows: int) -> str:
    """Write a CSV file that repeats the rows of the ATLAS files, interleaved, and return its path."""
    files = [file.read_bytes().splitlines(keepends=True) for file in sorted(folder.glob("atlas_higgs_*.csv"))]
    if not files:
        sys.exit(f"{folder} has no atlas_higgs_*.csv.")
    lines = [line for group in zip(*(lines[1:] for lines in files), strict=False) for line in group]
    with path.open("wb") as file:
        file.write(files[0][0])
        file.writelines(islice(cycle(lines), rows))
    return str(path)


def spread(runs: list[Figures], name: str, unit: float = 1) -> Spread:
    return Spread.of(run[name] / unit for run in runs)


def agree(ours: Figures, theirs: Figures) -> bool:
    return ours["rows"] == theirs["rows"] and np.allclose(ours["check"], theirs["check"], rtol=1e-4)


def race(table: str, tenth: str, small: str, rounds: int) -> None:
    engines = ["c", "pyarrow"] if find_spec("pyarrow") else ["c"]
    peers = {f"pandas ({engine})": ("pandas", table, engine) for engine in engines}
    contenders = {
        "adamas": ("adamas", table),
        "adamas, a tenth": ("adamas", tenth),
        "adamas train": ("train", table),
        **peers,
    }

    def run(name: str) -> Figures:
        return call_in_fresh_process(name, measure.csv_to_batches, small, *contenders[name])

    run("adamas, a tenth")  # This compiles the reader's kernels.
    runs = alternate(contenders, rounds, run)
    print(f"\nRaw CSV to batches, {runs['adamas'][0]['rows']:,} rows:")
    for name, figures in runs.items():
        print(
            f"{name:<18}{spread(figures, 'seconds'):.2f} s, {spread(figures, 'mib'):,.0f} MiB private, after "
            f"{spread(figures, 'first'):.2f} s on the small file"
        )
    if not all(agree(runs["adamas"][0], runs[name][0]) for name in peers):
        sys.exit("The contenders' batches differ, so the race is void.")
    seconds = {name: np.array([run["seconds"] for run in figures]) for name, figures in runs.items()}
    fastest = np.min([seconds[name] for name in peers], axis=0)
    print(f"adamas is {Spread.of(fastest / seconds['adamas']):.2f} times as fast as the faster pandas")
    for name in peers:
        print(f"  and {Spread.of(seconds[name] / seconds['adamas']):.2f} times as fast as {name}")
    growth = Spread.of(seconds["adamas"] / seconds["adamas, a tenth"])
    print(f"Ten times the rows take {growth:.1f} times as long")


def measure_shards(root: str, tables: list[str], images: int, rounds: int) -> None:
    folders, image_folder = [f"{table} shards" for table in tables], str(Path(root, "images"))
    for table, folder in zip(tables, folders, strict=True):
        call_in_fresh_process("prepare", measure.write_table_shards, table, folder)
    call_in_fresh_process("prepare", measure.write_image_shards, images, image_folder)
    print("\nShuffled batches from shards, on one core, in millions a second:")
    for name, folder in (("30-column rows", folders[0]), (f"32x32x3 images, of {images:,}", image_folder)):
        runs = [call_in_fresh_process("reading", measure.read_shards, folder) for _ in range(rounds)]
        first, second = spread(runs, "first", 1e6), spread(runs, "second", 1e6)
        print(f"{name}: {second:.2f}, and {first:.2f} in a first epoch")
    print("\nAn epoch of higgs_mlp from shards:")
    for folder in folders:
        runs = [call_in_fresh_process("training", measure.train_on_shards, folder) for _ in range(rounds)]
        print(
            f"{runs[0]['rows']:,} rows: {spread(runs, 'seconds'):.2f} s, waiting "
            f"{spread(runs, 'waited', 0.01):.1f}%, {spread(runs, 'mib'):,.0f} MiB private"
        )


def main(arguments: list[str] | None = None) -> None:
    parser = new_parser("data", __doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="a folder with atlas_higgs_*.csv")
    add("--rows", type=positive_integer, default=5_000_000, metavar="N", help="default: 5,000,000")
    add("--only", choices=["csv", "shards"])
    options = parser.parse_args(arguments)
    print(f"{describe_cpu()}. Figures are the median (range) of {options.rounds} rounds.", flush=True)
    with TemporaryDirectory() as root:
        table = write_table(options.data, Path(root, "all.csv"), options.rows)
        tenth = write_table(options.data, Path(root, "tenth.csv"), options.rows // 10)
        if options.only != "shards":
            race(table, tenth, write_table(options.data, Path(root, "small.csv"), 1000), options.rounds)
        if options.only != "csv":
            measure_shards(root, [table, tenth], max(options.rows // 10, 1), options.rounds)
    warn_if_too_few(options.rounds)
