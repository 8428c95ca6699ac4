"""The compiler, which turns a `Computation` (a graph of ops) into a `Plan` (kernels, their order and memory).

`planner.make_plan` runs the passes, which ask a device's `target.Target` wherever devices differ:

1. `exchanges` adds the sums over ranks, and `row_inference` finds the rows of a graph with fixed shapes.
2. `lowering` replaces ops with those that the device has kernels for, helped by `attention`, `sorting`,
   `lookups` and `partial_sums`.
3. `fusion` groups ops into kernels, with care for those that `scalars` finds. `recompute` spares them stores,
   and `schedule` orders them in stages.
4. `planner` gives each value a buffer (`memory`), cuts each group out as a kernel (`extract`), and puts the
   exchanges among the stages (`messages`).

`plan` has the types that go in and come out. `strips` shares a large dense layer among ranks, and
`partition` the rows of a user's step.
"""
