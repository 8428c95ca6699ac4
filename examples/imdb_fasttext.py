"""Whether a film review is favourable, from the mean of its words' and word pairs' vectors."""

import text
from common import options, report

import adamas as ad

given = options(__doc__, text.REVIEWS, epochs=5)
(train, y), (test, y_test) = text.reviews(given.data, given.rows)
train, test, tokens = text.with_bigrams(train, test)

# There are over a million tokens, of which a batch reads one in a hundred.
layers = [ad.Embedding(tokens, 50, sparse_updates=True), ad.GlobalAveragePooling1D(), ad.Dense(1, "sigmoid")]
model = ad.Sequential([ad.Input((400,)), *layers], seed=given.seed, device=given.device)
model.fit(text.padded(train, 400), y, 32, given.epochs, metrics=["accuracy"])
report(model.evaluate(text.padded(test, 400), y_test))
