"""The next character of a book, from the 40 before it, by an LSTM."""

import numpy as np
import text
from common import options, report

import adamas as ad

given = options(__doc__, text.BOOK, epochs=10)
x, y, characters = text.passages(given.data, given.rows)

layers = [ad.LSTM(128), ad.Dense(characters, "softmax")]
model = ad.Sequential([ad.Input((40, characters)), *layers], seed=given.seed, device=given.device)
history = model.fit(np.eye(characters, dtype=bool)[x], y, 128, given.epochs, optimizer=ad.RMSprop(0.01))
report({name: results[-1] for name, results in history.items()})
