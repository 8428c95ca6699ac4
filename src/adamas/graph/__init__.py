"""The graph of ops, in which every network, gradient and update is written.

- `value` defines a node, `dtypes` its types, and `walk` visits and rewrites graphs. `interpreter` defines
  what each op means.
- `ops` has the public ops. `views`, `products`, `indexing` and `primitives` have the rest, and
  `open_lengths` has those that take a length from another value.
- A network keeps a few `composites` whole, such as `batch_norm` and the `draws`, until they expand.
- `attention`, `recurrence` and `spatial` each hold one family of ops.
- `gradients` (with `sparse`) differentiates a graph, `rows` fixes its row count, `casts` keeps its
  integers exact, and `row_checks` finds the rows that have no answer.

CONTRIBUTING.md lists the tables in which a new op needs an entry.

The operators and NumPy-style `methods` of a value call ops, which are built on values. They import those when
first called, and that is the package's only circle.
"""

from adamas.graph import ops

__all__ = ["ops"]
