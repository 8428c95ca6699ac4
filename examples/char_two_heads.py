"""Predicting the next character of a book with a deep head on an LSTM, and a shallow auxiliary head."""

import text
from common import parse_arguments, report

import adamas as ad

args = parse_arguments(__doc__, text.BOOK, epochs=10)
x, y, characters = text.passages(args.data, args.rows)

passage = ad.Input((40,))
h = state = ad.LSTM(128)(ad.Embedding(characters, 300)(passage))
for units in (512, 256):
    h = ad.ReLU()(ad.BatchNormalization()(ad.Dense(units, use_bias=False)(h)))
heads = [
    ad.Dense(characters, "softmax", name="deep")(h),
    ad.Dense(characters, "softmax", name="shallow")(state),
]
model = ad.Model(passage, heads, seed=args.seed, device=args.device)
history = model.fit(
    x, [y, y], batch_size=128, epochs=args.epochs, loss="cross_entropy", loss_weights=[1, 0.2]
)
report({name: results[-1] for name, results in history.items()})
