"""Telling simulated Higgs decays from their background, by 30 measured numbers."""

import csv

import numpy as np
from common import options, report

import adamas as ad

given = options(__doc__, "a folder with the ATLAS Higgs challenge's events, as atlas_higgs_*.csv", epochs=30)
events = []
for path in sorted(given.data.glob("atlas_higgs_*.csv")):
    with path.open(newline="") as file:
        events += list(csv.DictReader(file))[: given.rows]
x = np.array(
    [[event[name] for name in event if name.startswith(("DER_", "PRI_"))] for event in events], float
)
y = np.array([event["Label"] == "s" for event in events], int)
x[x == -999] = np.nan  # Not measured.
x = np.nan_to_num((x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0))

layers = [*(ad.Dense(64, "relu") for _ in range(3)), ad.Dense(2, "softmax")]
model = ad.Sequential([ad.Input((30,)), *layers], seed=given.seed, device=given.device)
stop = ad.EarlyStopping(patience=5)
history = model.fit(
    x, y, 128, given.epochs, metrics=["accuracy", "roc_auc"], validation=0.2, callbacks=[stop]
)
best = np.argmin(history["val_loss"])
report({name: results[best] for name, results in history.items() if name.startswith("val_")})
