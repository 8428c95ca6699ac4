"""Pipelines: declared steps that turn a raw table into the arrays that a network takes.

`pipeline.py` is the public class, and `core.py` is what the rest of the library calls. A pipeline works in
three stages:

1. Planning needs only a schema. Each step in `steps/` adds the columns that it computes to a graph
   (`columns.py`), and `targets.py` adds the targets. The result is a `Plan` (`plan.py`).
2. Fitting (`fitting.py`) measures the statistics that some of those columns need, and plans again with the
   values that it learned from them.
3. Execution (`execution.py`) computes columns over a table (`reading.py`), one `Chunk` of rows at a time.
   `batches.py` assembles them into arrays, and `fusion.py` does the usual arithmetic on the way.

`slopes.py` differentiates a plan, and `steps/__init__.py` says how to add a step. This file imports nothing,
so that `operations.py` and `versions.py` can be used without Polars.
"""
