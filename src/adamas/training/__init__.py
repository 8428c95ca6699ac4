"""Training a model.

`fit.py` is the loop over epochs. `fit_setup.py` first checks its arguments, opens its data (`inputs/`) and
compiles its step (`train_step.py`). The step traces the network (`forward.py`), the losses (`objective.py`,
`losses/`) and the update (`optimizer_state.py`, `update/`). `trainer.py` offers the same to a user's loop,
and `own_step/` runs a user's step in its place. `fit_step.py` is what the loop needs of either.
`model_state.py` holds all that training changes, and `strategy.py` is where several ranks come in.

Between steps, the loop uses `pacing.py` to size its native calls, `snapshot.py` to recover from divergence,
`evaluation.py` to validate, and `metrics/`, `progress.py`, `callbacks.py` and `checkpoints/`.
"""
