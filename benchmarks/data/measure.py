"""The measurements of `benchmarks.data`. Each runs in a fresh process, and returns its figures."""

import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from adamas import data
from adamas.bench.machine import memory_mib

BATCH = 128
TARGET, MARKER = "Label", -999

Figures = dict[str, Any]


def private_mib(process: int | str = "self") -> float:
    """Return the resident memory that no file backs, or NaN on a system other than Linux."""
    return memory_mib("RssAnon", process) or math.nan


@contextmanager
def _measured() -> Iterator[Figures]:
    """Yield a dictionary that gets the block's "seconds", and its peak private memory as "mib"."""
    figures, done = {"mib": private_mib()}, threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            figures["mib"] = max(figures["mib"], private_mib())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    yield figures
    figures["seconds"] = time.perf_counter() - began
    done.set()


def _features_of(path: str) -> list[str]:
    with Path(path).open() as file:
        return [name for name in file.readline().strip().split(",") if name.startswith(("DER_", "PRI_"))]


def _count_rows(batches: Iterable[tuple[Any, ...]]) -> int:
    return sum(len(batch[0]) for batch in batches)


def _fingerprint(x: Any, y: Any) -> list[float]:
    """Summarise the first rows of the file, so that two contenders' values can be compared."""
    return [*np.abs(x[:BATCH]).mean(axis=0, dtype=float).tolist(), float(y[:BATCH].mean())]


def _pipeline() -> Any:
    return data.Pipeline([data.Missing(MARKER), data.Impute(), data.Standardize()], target=TARGET)


def _with_adamas(path: str) -> Figures:
    """Do what `fit` does with a table, short of training."""
    from adamas.data.shards.shards import from_store
    from adamas.data.shards.temporary import spool_table

    declared, read = _pipeline(), data.read_table
    with _measured() as figures:
        table = read(path, columns=[*_features_of(path), TARGET])
        pipeline = declared.fit(table)
        shards = from_store(spool_table(table, pipeline))
        figures["rows"] = _count_rows(shards.batches(BATCH))
    return figures | {"check": _fingerprint(*next(shards.batches(BATCH, shuffle=False)))}


def _with_train_command(path: str) -> Figures:
    """Do what `adamas train` does before it builds a network, and go through the training rows once."""
    from adamas.auto.task import LearningTask
    from adamas.auto.training_data import load_training_data

    task = LearningTask([path], TARGET, read_options={"columns": [*_features_of(path), TARGET]})
    with _measured() as figures:
        figures["rows"] = _count_rows(load_training_data(task).train.batches(BATCH))
    return figures


def _with_pandas(path: str, engine: str) -> Figures:
    import pandas as pd
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    names = _features_of(path)
    steps = make_pipeline(SimpleImputer(missing_values=MARKER, copy=False), StandardScaler(copy=False))
    with _measured() as figures:
        frame = pd.read_csv(path, usecols=[*names, TARGET], dtype={TARGET: "category"}, engine=engine)
        x = np.ascontiguousarray(steps.fit_transform(frame[names]), np.float32)
        y = frame[TARGET].cat.reorder_categories(sorted(frame[TARGET].cat.categories)).cat.codes.to_numpy()
        order = np.random.default_rng(0).permutation(len(x))
        batches = (order[start : start + BATCH] for start in range(0, len(x), BATCH))
        figures["rows"] = _count_rows((x.take(rows, axis=0), y.take(rows)) for rows in batches)
    return figures | {"check": _fingerprint(x, y)}


def csv_to_batches(small: str, contender: str, path: str, *options: str) -> Figures:
    """Time a contender after a `small` file, whose time is "first", since each imports much on first use."""
    run = {"adamas": _with_adamas, "train": _with_train_command, "pandas": _with_pandas}[contender]
    first = run(small, *options)["seconds"]
    return run(path, *options) | {"first": first}


def write_table_shards(path: str, folder: str) -> None:
    table = data.read_table(path, columns=[*_features_of(path), TARGET])
    data.prepare(table, folder, _pipeline().fit(table))


def write_image_shards(count: int, folder: str) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), np.uint8)
    sizes = (min(1000, count - start) for start in range(0, count, 1000))
    data.prepare(((pixels[:size], np.arange(size) % 10) for size in sizes), folder)


def read_shards(folder: str) -> Figures:
    """Measure rows per second on one core, in a first epoch, which maps the pages, and in a second."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    shards, rates = data.Shards(folder), []
    for epoch in range(2):
        began = time.perf_counter()
        rates.append(_count_rows(shards.batches(BATCH, epoch=epoch)) / (time.perf_counter() - began))
    return {"first": rates[0], "second": rates[1]}


def train_on_shards(folder: str) -> Figures:
    """Time an epoch of the smallest network of the races, which is the hardest to keep fed."""
    import adamas as ad

    shards = data.Shards(folder)
    layers = [*(ad.Dense(64, "relu") for _ in range(3)), ad.Dense(2, "softmax")]
    model = ad.Sequential([ad.Input(shards.shape), *layers], seed=0, device="cpu")
    model.fit(shards, batch_size=BATCH, epochs=0, verbose=False)
    with _measured() as figures:
        figures["waited"] = model.fit(shards, batch_size=BATCH, verbose=False).waited
    return figures | {"rows": len(shards)}
