"""Reading the published data sets of the workloads. Nothing is downloaded."""

import csv
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from adamas.bench.data import BenchData, Split, hold_out_last, passages, substitute_for
from adamas.bench.workloads import CHARACTERS, ROW_SHAPES, WORKLOADS
from examples import text

FILES = {
    "mnist": ["train-images*", "raw/train-images*"],
    "cifar10": ["data_batch_1.bin", "cifar-10-binary.tar.gz"],
    "atlas": ["atlas_higgs_*.csv"],
    "nietzsche": ["nietzsche.txt"],
    "imdb": ["imdb_train.csv.gz"],
}


def find_dataset(dataset: str, folders: Sequence[Path]) -> Path | None:
    """Return the first of these folders, or of those directly in them, that holds the data set."""
    places = (place for folder in folders for place in (folder, *sorted(folder.iterdir())))
    return next((p for p in places if any(any(p.glob(name)) for name in FILES[dataset])), None)


def save_workload_data(name: str, data: Path | None, steps: int, folder: Path) -> str:
    """Save a workload's rows in `folder / name`, and return what they are. Without `data`, make them up."""
    workload = WORKLOADS[name]
    train, test, description = _load(workload.dataset, data)
    (folder / name).mkdir()
    BenchData.sample(train, test, steps, workload.batch_size).save(folder / name)
    return description


@cache
def _load(dataset: str, folder: Path | None) -> tuple[Split, Split, str]:
    from adamas.data import datasets

    if folder is None:
        return substitute_for(dataset)
    read = {"atlas": _read_events, "nietzsche": _read_book, "imdb": _read_reviews}.get(dataset)
    return *(read(folder) if read else datasets.load(dataset, folder)), dataset


def _read_events(folder: Path) -> tuple[Split, Split]:
    """Read the ATLAS events, standardised, with the mean in place of a missing value."""
    paths = sorted(folder.glob(FILES["atlas"][0]))
    events = [event for path in paths for event in csv.DictReader(path.read_text().splitlines())]
    measured = [name for name in events[0] if name.startswith(("DER_", "PRI_"))]
    x = np.array([[float(event[name]) for name in measured] for event in events])
    x[x == -999] = np.nan
    x = np.nan_to_num((x - np.nanmean(x, 0)) / np.nanstd(x, 0)).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(x))
    return hold_out_last(x[order], np.array([event["Label"] == "s" for event in events])[order])


def _read_book(folder: Path) -> tuple[Split, Split]:
    """Read the book as passages. In an edition with extra characters, the rarest share one code."""
    book = (folder / FILES["nietzsche"][0]).read_text(encoding="utf-8", errors="replace").lower()
    numbers = {c: min(rank, CHARACTERS - 1) for rank, (c, _) in enumerate(Counter(book).most_common())}
    return hold_out_last(*passages(np.array([numbers[character] for character in book])))


def _read_reviews(folder: Path) -> list[Split]:
    return [(text.padded(texts, *ROW_SHAPES["imdb"]), y) for texts, y in text.reviews(folder, None)]
