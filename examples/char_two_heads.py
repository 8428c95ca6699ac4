"""The next character of a book, from a deep head on an LSTM, while a shallow one helps it to train."""

import text
from common import options, report

import adamas as ad

given = options(__doc__, text.BOOK, epochs=10)
x, y, characters = text.passages(given.data, given.rows)

passage = ad.Input((40,))
h = state = ad.LSTM(128)(ad.Embedding(characters, 300)(passage))
for units in (512, 256):
    h = ad.ReLU()(ad.BatchNormalization()(ad.Dense(units, use_bias=False)(h)))
heads = [
    ad.Dense(characters, "softmax", name="deep")(h),
    ad.Dense(characters, "softmax", name="shallow")(state),
]
model = ad.Model(passage, heads, seed=given.seed, device=given.device)
history = model.fit(x, [y, y], 128, given.epochs, loss="cross_entropy", loss_weights=[1, 0.2])
report({name: results[-1] for name, results in history.items()})
