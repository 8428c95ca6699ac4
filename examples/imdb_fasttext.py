"""Classifying film reviews as favourable or not, from the mean embedding of their words and word pairs."""

import text
from common import parse_arguments, report

import adamas as ad

args = parse_arguments(__doc__, text.REVIEWS, epochs=5)
(train, y), (test, y_test) = text.reviews(args.data, args.rows)
train, test, tokens = text.with_bigrams(train, test)

# There are over a million tokens, of which a batch reads one in a hundred.
layers = [ad.Embedding(tokens, 50, sparse_updates=True), ad.GlobalAveragePooling1D(), ad.Dense(1, "sigmoid")]
model = ad.Sequential([ad.Input((400,)), *layers], seed=args.seed, device=args.device)
model.fit(text.padded(train, 400), y, batch_size=32, epochs=args.epochs, metrics=["accuracy"])
report(model.evaluate(text.padded(test, 400), y_test))
