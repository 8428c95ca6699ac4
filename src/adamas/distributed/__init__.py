"""Running on several processes ("ranks") with MPI, and all that exists only because there are several.

`world` gives the job's `ProcessGroup`, which `mpi` implements with `messaging` and `shared_memory`.
`starting` launches a job on this machine. The other modules each share out one kind of work that `data` or
`training` does in one process, and merge the results: reading tables, fitting pipelines, making shards, and
training.
"""
