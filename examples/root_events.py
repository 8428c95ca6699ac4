"""The momentum that a collision's detector missed, from however many muons, jets and so on it saw."""

import numpy as np
from common import options, report

import adamas as ad
from adamas import data

given = options(__doc__, "Scikit-HEP's sample tree, uproot-HZZ.root", epochs=60)
events = data.read_table(given.data).slice(0, given.rows)
train, test = data.split(events, 0.2, seed=given.seed)

missed = ["MET_px", "MET_py"]
branches = {
    kind: [f"{kind}_{part}" for part in ("Px", "Py", "Pz", "E")] for kind in ("Muon", "Electron", "Jet")
}
steps = [
    data.Standardize([*missed, *(name for names in branches.values() for name in names)]),
    *(data.Pad(names, 5, name=kind) for kind, names in branches.items()),
]
ports = {name: [name] for kind in branches for name in (kind, f"{kind}_mask")}
pipeline = data.Pipeline(steps, target=missed, inputs=ports).fit(train)

# Each object goes through its kind's layer, and the mask makes zeros of the padding.
inputs, pooled = [], []
for kind in branches:
    objects, mask = (ad.Input(pipeline.shape[name], name=name) for name in (kind, f"{kind}_mask"))
    inputs += [objects, mask]
    present = ad.Multiply()([ad.Dense(16, "relu")(objects), ad.Reshape((5, 1))(mask)])
    pooled.append(ad.GlobalAveragePooling1D()(present))
model = ad.Model(inputs, ad.Dense(2)(ad.Concatenate()(pooled)), seed=given.seed, device=given.device)
model.fit(train, pipeline=pipeline, loss="mse", optimizer=ad.Adam(3e-3), epochs=given.epochs)

truth = test.select(missed).collect().to_numpy()
report({"mae": np.abs(model.predict(test) - truth).mean(), "mae_of_zero": np.abs(truth).mean()})
