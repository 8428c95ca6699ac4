"""Whether a film review is favourable, from its last 100 words, by a bidirectional LSTM."""

import text
from common import options, report

import adamas as ad

given = options(__doc__, text.REVIEWS, epochs=4)
(train, y), (test, y_test) = text.reviews(given.data, given.rows)

layers = [
    ad.Embedding(text.WORDS, 128),
    ad.Bidirectional(ad.LSTM(64)),
    ad.Dropout(0.5),
    ad.Dense(1, "sigmoid"),
]
model = ad.Sequential([ad.Input((100,)), *layers], seed=given.seed, device=given.device)
model.fit(text.padded(train, 100), y, 32, given.epochs, metrics=["accuracy"])
report(model.evaluate(text.padded(test, 100), y_test))
