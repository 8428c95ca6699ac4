"""Commands that measure Adamas. Run them from the repository's root, as in `python -m benchmarks.race`.

`harness` has what they share, and `datasets` reads the published data sets. The workloads, the contenders and
the worker processes are in `adamas.bench`. In a package, `command` prints what `measure` finds in a child.
"""
