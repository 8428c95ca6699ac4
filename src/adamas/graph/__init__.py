"""The graph of ops, in which every network, gradient and update is written.

`value` defines a node, and `walk` visits and rewrites graphs. `ops` has the public ops; `views`, `windows`,
`products` and `primitives` have the rest. A network also keeps a few `composites` whole (with `batch_norm`,
`draws` and `recurrent`), which expand to those ops and to `scans`. `gradients` (with `scan_gradients` and
`sparse`) differentiates a graph, `rows` fixes its row count, and `interpreter` defines what each op means.

CONTRIBUTING.md lists the tables in which a new op needs an entry.

The operators and NumPy-style `methods` of a value call ops, which are built on values. They import those when
first called, and that is the package's only circle.
"""

from adamas.graph import ops

__all__ = ["ops"]
