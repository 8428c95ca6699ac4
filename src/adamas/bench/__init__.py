"""The workloads, and how they are timed, for `adamas bench` and for the repository's benchmarks."""
