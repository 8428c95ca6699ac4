"""Telling Higgs decays from background by attention over an event's particles, with a bias for each pair."""

import numpy as np
from common import parse_arguments, report

import adamas as ad
from adamas import data, ops

KINDS = ("tau", "lep", "met", "jet_leading", "jet_subleading")
WIDTH, HEADS, BLOCKS = 32, 4, 3


def particles(events):
    """Return (events, 5, 8): each particle's log pT, eta, phi and kind. An absent jet is all zeros."""
    rows = []
    for kind, one_hot in zip(KINDS, np.eye(len(KINDS)), strict=True):
        # The missing momentum counts as a particle, though it has no eta.
        pt = events["PRI_met" if kind == "met" else f"PRI_{kind}_pt"].to_numpy()
        eta = 0 * pt if kind == "met" else events[f"PRI_{kind}_eta"].to_numpy()
        phi = events[f"PRI_{kind}_phi"].to_numpy()
        features = np.column_stack([np.log(abs(pt) / 40), eta, phi, np.tile(one_hot, (len(pt), 1))])
        rows.append(np.where(pt[:, None] == -999, 0, features))
    return np.stack(rows, 1)


def pair_features(x):
    """Return (rows, particles, particles, 4): each pair's separations, and its mass and transverse mass."""
    first, second = x[:, :, None], x[:, None]
    eta, phi = first[..., 1] - second[..., 1], first[..., 2] - second[..., 2]
    across, along = 2 - 2 * ops.cos(phi), ops.exp(eta) + ops.exp(-eta) - 2
    momenta = ops.exp(first[..., 0] + second[..., 0])
    return ops.log1p(ops.stack([across, along, momenta * across, momenta * (across + along)], -1))


def network(seed, device):
    given = ad.Input((len(KINDS), 8))
    x = ad.Masking()(given)
    pairs = ad.Dense(16, "gelu")(ad.Lambda(pair_features)(x))
    # Rotating an event about the beam changes nothing, so only the pairs see phi.
    h = ad.Dense(WIDTH)(ops.concatenate([x[..., :2], x[..., 3:]], -1))
    for _ in range(BLOCKS):
        bias = ops.transpose(ad.Dense(HEADS)(pairs), (0, 3, 1, 2))
        normed = ad.LayerNormalization()(h)
        h = h + ad.MultiHeadAttention(HEADS, WIDTH // HEADS, dropout=0.1)(normed, normed, attention_bias=bias)
        h = h + ad.Dense(WIDTH)(ad.Dense(2 * WIDTH, "gelu")(ad.LayerNormalization()(h)))
    pooled = ad.GlobalAveragePooling1D()(ad.LayerNormalization()(h))
    return ad.Model(given, ad.Dense(1, "sigmoid")(pooled), seed=seed, device=device)


args = parse_arguments(
    __doc__, "a folder with the ATLAS Higgs challenge's events, as atlas_higgs_*.csv", epochs=40
)
events = data.read_table(sorted(args.data.glob("atlas_higgs_*.csv"))).collect()
events = events.sample(args.rows or len(events), shuffle=True, seed=args.seed)
parts = (part.lazy().collect() for part in data.split(events, 0.25, stratify="Label", seed=args.seed))
train, test = ((particles(part), (part["Label"] == "s").to_numpy()) for part in parts)
model = network(args.seed, args.device)
rate = ad.CosineDecay(5e-3, args.epochs * -(-len(train[0]) // 64))
model.fit(*train, 64, args.epochs, optimizer=ad.AdamW(rate, weight_decay=0.05), metrics=["roc_auc"])
report({"roc_auc": model.evaluate(*test)["roc_auc"]})
