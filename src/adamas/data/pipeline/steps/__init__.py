"""The steps of a pipeline, with a file for each family. A step only says which columns it makes from which.

To add a step:

1. Write a subclass of `Step` under `@public_step`, with its arguments as fields, and check them in
   `__post_init__`.
2. In `add_columns`, choose its inputs with `graph.select`, and call `graph.put` or `graph.add` with a Polars
   expression, or a function of the inputs' values, that computes each output. `DateParts` is a short example.
3. If it learns from the training rows, give the column an `Estimator` in place of `compute` for as long as
   its name is not in `graph.learned`. Fitting then plans the step again. `Pad` is a short example.
4. Export it in `data/__init__.pyi`, and import any new file below, which registers its steps.

A step that is made of `operations.py`'s elementwise operations is also fused and exported with no more work.
"""

from adamas.data.pipeline.steps import categories, dates, images, numbers, sequences, structure, text

__all__ = ["categories", "dates", "images", "numbers", "sequences", "structure", "text"]
