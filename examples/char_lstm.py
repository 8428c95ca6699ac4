"""Predicting the next character of a book, from the 40 before it, with an LSTM."""

import numpy as np
import text
from common import parse_arguments, report

import adamas as ad

args = parse_arguments(__doc__, text.BOOK, epochs=10)
x, y, characters = text.passages(args.data, args.rows)

layers = [ad.LSTM(128), ad.Dense(characters, "softmax")]
model = ad.Sequential([ad.Input((40, characters)), *layers], seed=args.seed, device=args.device)
history = model.fit(
    np.eye(characters, dtype=bool)[x], y, batch_size=128, epochs=args.epochs, optimizer=ad.RMSprop(0.01)
)
report({name: results[-1] for name, results in history.items()})
