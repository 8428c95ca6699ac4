"""Classifying film reviews as favourable or not, from their last 100 words, with a bidirectional LSTM."""

import text
from common import parse_arguments, report

import adamas as ad

args = parse_arguments(__doc__, text.REVIEWS, epochs=4)
(train, y), (test, y_test) = text.reviews(args.data, args.rows)

layers = [
    ad.Embedding(text.WORDS, 128),
    ad.Bidirectional(ad.LSTM(64)),
    ad.Dropout(0.5),
    ad.Dense(1, "sigmoid"),
]
model = ad.Sequential([ad.Input((100,)), *layers], seed=args.seed, device=args.device)
model.fit(text.padded(train, 100), y, batch_size=32, epochs=args.epochs, metrics=["accuracy"])
report(model.evaluate(text.padded(test, 100), y_test))
