"""Running a model's steps, for the `Trainer` in `../trainer.py`.

A `Feed` (`feed.py`) cuts the data into batches (`batches.py`), and gives them to a `StepFunction`
(`step_function.py`). For each new shape, that traces the model's step (`trace.py`) and compiles it
(`step.py`), or lets a larger program serve (`padding.py`). `settings.py` notices when a trace is out of date.
"""
