"""The processes of a job that mpiexec or srun started."""
