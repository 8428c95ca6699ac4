"""A Higgs classifier whose score, for background events, does not depend on their mass."""

import numpy as np
from common import parse_arguments, report

import adamas as ad
from adamas import data, ops

MASS = "DER_mass_MMC"
STRENGTH = 1.0
EPSILON = 1e-12  # A short last batch may have no two background events.


def distance_correlation(a, b, weights):
    """Return the squared distance correlation of two weighted samples: 0 if they are independent, up to 1."""
    shares = weights / (weights.sum() + EPSILON)

    def centred_distances(values):
        distances = abs(values[:, None] - values[None, :])
        means = (distances * shares).sum(1)
        return distances - means[:, None] - means[None, :] + (means * shares).sum()

    def mean(pairs):
        return ((pairs * shares).sum(1) * shares).sum()

    a, b = centred_distances(a), centred_distances(b)
    return mean(a * b) / ops.sqrt(mean(a * a) * mean(b * b) + EPSILON)


def network(width, seed, device):
    layers = [ad.Input((width,)), ad.Dense(64, "relu"), ad.Dense(64, "relu"), ad.Dense(1)]
    return ad.Sequential(layers, seed=seed, device=device)


def make_step(model, strength):
    trainer = ad.Trainer(model, ad.Adam(3e-3))

    def step(x, y):
        logits = model(x, training=True)[:, 0]
        cross_entropy = (y["weight"] * (ops.softplus(logits) - y["label"] * logits)).mean()
        background = y["weight"] * (1 - y["label"])
        correlation = distance_correlation(ops.sigmoid(logits), y["mass"], background)
        trainer.minimize(loss := cross_entropy + strength * correlation)
        return {"loss": loss, "cross_entropy": cross_entropy, "correlation": correlation}

    return step


def load(folder, rows=None, seed=0):
    """Return `(x, y)` for training, validation and testing. The two classes get equal total weights."""
    events = data.read_table(sorted(folder.glob("atlas_higgs_*.csv"))).collect()
    events = events.filter(events[MASS] != -999)
    events = events.sample(rows or len(events), shuffle=True, seed=seed)
    rest, test = data.split(events, 0.25, stratify="Label", seed=seed)
    train, validation = data.split(rest, 0.25, stratify="Label", seed=seed)
    measured = [name for name in events.columns if name.startswith(("DER_", "PRI_")) and name != MASS]
    steps = [data.Select(measured), data.Missing(-999), data.Impute(), data.Standardize()]
    pipeline = data.Pipeline(steps, target="Label", weight="Weight", labels=["b", "s"], balance=True).fit(
        train
    )

    def arrays(table):
        x, label, weight = pipeline.arrays(table)
        mass = table.lazy().collect()[MASS].to_numpy()
        return x, {"label": label, "mass": mass, "weight": weight / weight.mean()}

    return map(arrays, (train, validation, test))


if __name__ == "__main__":
    args = parse_arguments(
        __doc__, "a folder with the ATLAS Higgs challenge's events, as atlas_higgs_*.csv", epochs=60
    )
    (x, y), validation, (x_test, y_test) = load(args.data, args.rows, args.seed)
    for name, strength in (("plain", 0.0), ("decorrelated", STRENGTH)):
        model = network(x.shape[1], args.seed, args.device)
        step, stopping = make_step(model, strength), ad.EarlyStopping(patience=10)
        model.fit(x, y, 512, args.epochs, step=step, validation=validation, callbacks=[stopping])

        label, mass, weight = y_test.values()
        settings = {"loss": "binary_cross_entropy", "metrics": ["roc_auc"], "sample_weight": weight}
        scores = 1 / (1 + np.exp(-model.predict(x_test)[:, 0]))
        correlation = ad.jit(distance_correlation)(scores, mass, weight * (1 - label))
        auc = model.evaluate(x_test, label, **settings)["roc_auc"]
        report({f"{name}_roc_auc": auc, f"{name}_correlation": correlation})
