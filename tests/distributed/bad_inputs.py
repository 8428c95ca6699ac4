"""A script for two ranks. They record the errors for bad or different data, and then one is killed."""

import ctypes
import json
import mmap
import os
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import adamas as ad
from adamas.distributed import inputs
from adamas.training.inputs import opening
from tests.distributed.sparing import spare_the_cores
from tests.distributed.table_fits import fit, usual
from tests.support.networks import classifier, points

ON_RANKS = {"distributed": True, "verbose": False}
REFUSED_TABLES = [
    "Ranks 0 and 1 differ in their files",
    "differ in their tables' numbers of rows: 70 against 69.",
    "differ in their tables' rows, or the order of those.",
    "differ in their tables' types",
    "differ in their files: ['csv'] against a table in memory.",
    "another order, when it was read again.",
    "Row 110 has the label 'sideways'",
    "Row 40 has the label 'sideways'",
    "There are no rows",
    "Row 110 has the label 'sideways'",
    "Ranks 0 and 1 differ in their pipelines.",
]


def error_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ad.AdamasError as error:
        return str(error)
    return None


def bad_tables(rank):
    """Return the errors that `REFUSED_TABLES` describes."""
    frame, pipeline, seeds = pl.read_csv("csv/0.csv"), usual(), iter(range(9))

    def reshuffle(rows):
        return rows.sample(fraction=1, shuffle=True, seed=next(seeds))

    tables = [
        f"csv/{rank}.csv",
        frame[rank:],
        frame.lazy().sort("a", descending=bool(rank)),
        frame.cast({"a": pl.Float32} if rank else {}),
        frame if rank else "csv",
        frame.lazy().map_batches(reshuffle, streamable=False),
        ["csv/0.csv", "bad/label.csv"],
        pl.read_csv("bad/label.csv"),
        frame[:0],
    ]
    return [
        *(error_of(fit, table, pipeline, distributed=True) for table in tables),
        error_of(fit, frame, pipeline, validation=["csv/0.csv", "bad/label.csv"], distributed=True),
        error_of(fit, "csv", usual(f"csv/{3 * rank}.csv"), distributed=True),
    ]


def bad_arrays(rank):
    x, y = points()
    x[37, 2] = np.nan
    words = ad.Sequential([ad.Input((1,), dtype="int32"), ad.Embedding(44, 2), ad.Flatten(), ad.Dense(3)])
    line = ad.Sequential([ad.Input((2,)), ad.Dense(1)])
    no_epochs = ON_RANKS | {"batch_size": 500, "epochs": 0, "loss": "mse"}
    mapped_on_one, different_y = np.load("x.npy", "r" if rank else None), np.load(f"y{rank}.npy", "r")
    return {
        "not finite": error_of(classifier().fit, x, y, **ON_RANKS),
        "large index": error_of(words.fit, np.arange(50), y, loss="cross_entropy", **ON_RANKS),
        "mapped on one rank": error_of(line.fit, mapped_on_one, np.load("y0.npy"), **no_epochs),
        "different mapped targets": error_of(line.fit, np.load("x.npy"), different_y, **no_epochs),
    }


def warns_of_a_stray_file():
    viewer = ad.Sequential([ad.Input((4, 4, 3)), ad.Flatten(), ad.Dense(2, "softmax")])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ad.DataWarning)
        viewer.fit("images", epochs=0, **ON_RANKS)
    return any("notes.doc" in str(warning.message) for warning in caught)


def protected_file(rank):
    """The process dies if it reads the other rank's half of the file, except for the sampled rows."""
    if mmap.PAGESIZE > 4096:
        inputs._SAMPLED_ROWS = 2
    x, y = np.memmap("wide", np.float32, "r", shape=(2000, 1024)), np.zeros(2000)
    rows_per_page = max(mmap.PAGESIZE // 4096, 1)
    sample = np.linspace(0, 1999, inputs._SAMPLED_ROWS).astype(int)
    forbidden = set(range(2000)) - set(range(1000 * rank, 1000 * rank + 1000)) - set(sample)
    for row in range(0, 2000, rows_per_page):
        if forbidden.issuperset(range(row, row + rows_per_page)):
            page = ctypes.c_void_p(x.ctypes.data + 4096 * row)
            assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 0) == 0
    model = ad.Sequential([ad.Input((1024,)), ad.Dense(1)])
    shifted = np.memmap("wide", np.float32, "r", 4096 * rank, (1999, 1024))
    return {
        "half protected": error_of(model.fit, x, y, 2000, loss="mse", shuffle=False, **ON_RANKS),
        "different mapped inputs": error_of(model.fit, shifted, y[1:], 2000, **ON_RANKS),
    }


if __name__ == "__main__":
    spare_the_cores()
    rank = ad.rank()
    results = {"tables": bad_tables(rank), **bad_arrays(rank), "warned": warns_of_a_stray_file()}
    results |= protected_file(rank)
    fit("csv", epochs=1, checkpoint="one epoch", distributed=True)
    Path(f"rank {rank}.json").write_text(json.dumps(results))
    if rank == 0:
        opening.check_stored_batch = lambda *_: os._exit(7)
    fit("csv", distributed=True)
