"""Adding up losses and metrics on the host.

`totals` adds up what a step returns. A metric that is not a mean over rows needs statistics of its own, which
a class in `accumulators` collects. The metrics' names, and those that are written in ops, are in
`nn.optimization.metrics`.
"""
