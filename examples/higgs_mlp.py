"""Telling simulated Higgs decays from their background, by 30 measured numbers."""

from common import parse_arguments, report

import adamas as ad
from adamas import data

args = parse_arguments(
    __doc__, "a folder with the ATLAS Higgs challenge's events, as atlas_higgs_*.csv", epochs=30
)
events = data.read_table(sorted(args.data.glob("atlas_higgs_*.csv")))
if args.rows:  # Each file holds one class.
    events = events.collect().sample(args.rows, seed=args.seed).lazy()
train, validation = data.split(events, 0.2, stratify="Label", seed=args.seed)

# The other columns are the simulation's own, and its weights would give the label away.
measured = [name for name in events.collect_schema() if name.startswith(("DER_", "PRI_"))]
steps = [data.Select(measured), data.Missing(-999), data.Impute(), data.Standardize()]
pipeline = data.Pipeline(steps, target="Label").fit(train)

layers = [*(ad.Dense(64, "relu") for _ in range(3)), ad.Dense(2, "softmax")]
model = ad.Sequential([ad.Input(pipeline.shape), *layers], seed=args.seed, device=args.device)
model.fit(
    train,
    pipeline=pipeline,
    batch_size=128,
    epochs=args.epochs,
    metrics=["accuracy", "roc_auc"],
    validation=validation,
    callbacks=[ad.EarlyStopping(patience=5)],
)
report(model.evaluate(validation))
