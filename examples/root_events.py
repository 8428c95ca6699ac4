"""Predicting the momentum that a detector missed in a collision, from its varying numbers of particles."""

import numpy as np
from common import parse_arguments, report

import adamas as ad
from adamas import data

args = parse_arguments(__doc__, "Scikit-HEP's sample tree, uproot-HZZ.root", epochs=60)
events = data.read_table(args.data).slice(0, args.rows)
train, test = data.split(events, 0.2, seed=args.seed)

missed = ["MET_px", "MET_py"]
branches = {
    kind: [f"{kind}_{part}" for part in ("Px", "Py", "Pz", "E")] for kind in ("Muon", "Electron", "Jet")
}
steps = [
    data.Standardize([*missed, *(name for names in branches.values() for name in names)]),
    *(data.Pad(names, 5, name=kind) for kind, names in branches.items()),
]
input_columns = {name: [name] for kind in branches for name in (kind, f"{kind}_mask")}
pipeline = data.Pipeline(steps, target=missed, inputs=input_columns).fit(train)

# Each object goes through its kind's layer, and the mask makes zeros of the padding.
inputs, pooled = [], []
for kind in branches:
    objects, mask = (ad.Input(pipeline.shape[name], name=name) for name in (kind, f"{kind}_mask"))
    inputs += [objects, mask]
    present = ad.Multiply()([ad.Dense(16, "relu")(objects), ad.Reshape((5, 1))(mask)])
    pooled.append(ad.GlobalAveragePooling1D()(present))
model = ad.Model(inputs, ad.Dense(2)(ad.Concatenate()(pooled)), seed=args.seed, device=args.device)
model.fit(train, pipeline=pipeline, loss="mse", optimizer=ad.Adam(3e-3), epochs=args.epochs)

truth = test.select(missed).collect().to_numpy()
report({"mae": np.abs(model.predict(test) - truth).mean(), "mae_of_zero": np.abs(truth).mean()})
