"""The programs that wrote tests/formats/released/checkpoint-v3-*.safetensors, each after two epochs.

checkpoint-v3.json holds what the same release gave for four epochs. Both data sets hold copies of rows.
"""

import numpy as np

import adamas as ad
from adamas import data

_ROWS = np.arange(240) % 120
_A, _B = _ROWS * 37 % 127 / 16, _ROWS * 17 % 131 / 8


def _fit(shape, *rows, epochs, path, **options):
    model = ad.Sequential([ad.Input(shape), ad.Dense(1, "sigmoid")], seed=1, device="cpu")
    options |= {"validation": 0.25, "metrics": ["accuracy"], "optimizer": ad.Adam(0.05), "verbose": False}
    return model, model.fit(*rows, epochs=epochs, checkpoint=path, resume=True, **options)


def on_arrays(epochs, path):
    callbacks = [ad.EarlyStopping(patience=5), ad.ModelCheckpoint(f"{path}.best", save_best_only=True)]
    return _fit((2,), np.column_stack([_A, _B]), _A > 3, epochs=epochs, path=path, callbacks=callbacks)


def on_a_table(epochs, path):
    table = {"a": _A, "b": _B, "town": ["abb"[n % 3] for n in _ROWS], "y": _A > 3}
    steps = [data.Standardize("a"), data.MinMax("b"), data.OneHot()]
    pipeline = data.Pipeline(steps, target="y").fit(table)
    return _fit(pipeline.shape, table, epochs=epochs, path=path, pipeline=pipeline)


RUNS = {"arrays": on_arrays, "table": on_a_table}
