"""What `adamas bench` runs. The repository's `benchmarks/` use the same workloads and contenders.

`layers` and `workloads` describe the networks, `data` makes their rows, and `contenders` builds them in each
framework. A `session` starts one `worker` process for each device or peer, in which `discovery`, `roofline`
and `timing` run. It collects `results`, which `results_file` saves and `tables` and `charts` show.
"""
