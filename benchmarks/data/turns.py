"""What one fresh process measures. Each prints its figures as a line of JSON."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

BATCH = 128
TARGET, MARKER = "Label", -999


def features_of(path: str) -> list[str]:
    with Path(path).open() as file:
        return [name for name in file.readline().strip().split(",") if name.startswith(("DER_", "PRI_"))]


def private_mib(process: int | str = "self") -> float:
    """Memory that no file backs. Only Linux tells."""
    status = Path(f"/proc/{process}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("RssAnon")), float("nan"))


@contextmanager
def _measured() -> Iterator[dict[str, Any]]:
    figures, done = {"mib": private_mib()}, threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            figures["mib"] = max(figures["mib"], private_mib())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    yield figures
    figures["seconds"] = time.perf_counter() - began
    done.set()


def _count(batches: Iterable[tuple[Any, ...]]) -> int:
    return sum(len(batch[0]) for batch in batches)


def _fingerprint(x: Any, y: Any) -> list[float]:
    """Of the first rows, in the file's order."""
    return [*np.abs(x[:BATCH]).mean(axis=0, dtype=float).tolist(), float(y[:BATCH].mean())]


def _pipeline() -> Any:
    from adamas import data

    return data.Pipeline([data.Missing(MARKER), data.Impute(), data.Standardize()], target=TARGET)


def adamas(path: str) -> dict[str, Any]:
    """What `fit` does with a table, short of training."""
    from adamas import data
    from adamas.data.preprocessing import Preprocessing
    from adamas.data.shards.folder import spooled
    from adamas.data.shards.shards import holding

    declared, read = _pipeline(), data.read_table
    with _measured() as figures:
        table = read(path, columns=[*features_of(path), TARGET])
        pipeline = declared.fit(table)
        shards = holding(spooled(pipeline._batches(table), Preprocessing.of(pipeline)))
        figures["rows"] = _count(shards.batches(BATCH))
    return figures | {"check": _fingerprint(*next(shards.batches(BATCH, shuffle=False)))}


def pandas(path: str, engine: str) -> dict[str, Any]:
    import pandas as pd
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    names = features_of(path)
    steps = make_pipeline(SimpleImputer(missing_values=MARKER, copy=False), StandardScaler(copy=False))
    with _measured() as figures:
        frame = pd.read_csv(path, usecols=[*names, TARGET], dtype={TARGET: "category"}, engine=engine)
        x = np.ascontiguousarray(steps.fit_transform(frame[names]), np.float32)
        y = frame[TARGET].cat.reorder_categories(sorted(frame[TARGET].cat.categories)).cat.codes.to_numpy()
        order = np.random.default_rng(0).permutation(len(x))
        parts = (order[start : start + BATCH] for start in range(0, len(x), BATCH))
        figures["rows"] = _count((x.take(rows, axis=0), y.take(rows)) for rows in parts)
    return figures | {"check": _fingerprint(x, y)}


def warm(contender: str, small: str, path: str, *options: str) -> dict[str, Any]:
    """After a small file, since both contenders import much on first use. That time is given beside."""
    run = {"adamas": adamas, "pandas": pandas}[contender]
    first = run(small, *options)["seconds"]
    return run(path, *options) | {"first": first}


def prepare(path: str, folder: str) -> dict[str, Any]:
    from adamas import data

    table = data.read_table(path, columns=[*features_of(path), TARGET])
    return {"rows": len(data.prepare(table, folder, _pipeline().fit(table)))}


def prepare_images(count: str, folder: str) -> dict[str, Any]:
    """Copying takes the same time whatever the pixels are."""
    from adamas import data

    pixels = np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), np.uint8)
    sizes = (min(1000, int(count) - start) for start in range(0, int(count), 1000))
    return {"rows": len(data.prepare(((pixels[:size], np.arange(size) % 10) for size in sizes), folder))}


def deliver(folder: str) -> dict[str, Any]:
    """Rows a second on one core: in a process's first epoch, which maps the pages, and in its second."""
    from adamas import data

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    shards, rates = data.Shards(folder), []
    for epoch in range(2):
        began = time.perf_counter()
        rates.append(_count(shards.batches(BATCH, epoch=epoch)) / (time.perf_counter() - began))
    return {"first": rates[0], "second": rates[1]}


def train(folder: str) -> dict[str, Any]:
    """The smallest network of the races, which is the hardest to keep fed."""
    import adamas as ad

    shards = ad.data.Shards(folder)
    layers = [*(ad.Dense(64, "relu") for _ in range(3)), ad.Dense(2, "softmax")]
    model = ad.Sequential([ad.Input(shards.shape), *layers], seed=0, device="cpu")
    model.fit(shards, batch_size=BATCH, epochs=0, verbose=False)
    with _measured() as figures:
        figures["waited"] = model.fit(shards, batch_size=BATCH, verbose=False).waited
    return figures | {"rows": len(shards)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
