"""A network small enough for a control loop. It learns a made-up controller, and then answers one row."""

import numpy as np
from common import parse_arguments, report

import adamas as ad

args = parse_arguments(__doc__, "not used", epochs=20, required=False)
random = np.random.default_rng(0)
states = random.standard_normal((args.rows or 20_000, 6), np.float32)
commands = np.tanh(states @ random.standard_normal((6, 4)) / 3)

layers = [*(ad.Dense(30, "relu") for _ in range(5)), ad.Dense(4)]
model = ad.Sequential([ad.Input((6,)), *layers], seed=args.seed, device=args.device)
history = model.fit(
    states, commands, batch_size=128, epochs=args.epochs, loss="mse", metrics=["r2"], validation=0.1
)
report({name: results[-1] for name, results in history.items()})
report({"one_row_error": abs(model.predict(states[0]) - commands[0]).max()})
