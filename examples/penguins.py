"""Predicting a penguin's species from field notes, with a saved model that takes a raw row."""

import tempfile
from pathlib import Path

from common import parse_arguments, report

import adamas as ad
from adamas import data

args = parse_arguments(__doc__, "the Palmer penguins, as penguins_raw.csv", epochs=40)
birds = data.read_table(args.data, missing="NA")  # Among text, as in Sex, NA could be a real value.
if args.rows:  # The file is sorted by species.
    birds = birds.collect().sample(args.rows, seed=args.seed).lazy()
train, test = data.split(birds, 0.2, stratify="Species", seed=args.seed)

sizes = ["Culmen Length (mm)", "Culmen Depth (mm)", "Flipper Length (mm)", "Body Mass (g)"]
steps = [
    data.Select([*sizes, "Island", "Sex", "Date Egg"]),
    data.DateParts("Date Egg", ["yearday"]),
    data.Impute(sizes),
    data.Standardize(),
    data.OneHot(),
]
pipeline = data.Pipeline(steps, target="Species").fit(train)

layers = [ad.Dense(32, "relu"), ad.Dense(3, "softmax")]
model = ad.Sequential([ad.Input(pipeline.shape), *layers], seed=args.seed, device=args.device)
model.fit(train, pipeline=pipeline, optimizer=ad.Adam(0.01), epochs=args.epochs, metrics=["accuracy"])
report(model.evaluate(test))

with tempfile.TemporaryDirectory() as folder:
    model.save(path := Path(folder, "penguins.safetensors"))
    loaded = ad.load(path, args.device)
bird = dict(zip(sizes, [48.0, 15.1, 218, None], strict=True))
bird |= {"Island": "Biscoe", "Sex": "MALE", "Date Egg": "2009-11-20"}
report({label.split()[0]: share for label, share in zip(loaded.labels, loaded.predict(bird), strict=True)})
