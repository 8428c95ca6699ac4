#!/bin/bash
# From the folder that holds train.py, and events/*.csv with a Label column:  sbatch train.sbatch
# If the job runs out of time, submit it again, on as many nodes as you like: it resumes.
#SBATCH --job-name=adamas
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
# For a GPU to each rank, take one # off the next line.
##SBATCH --gpus-per-node=4
set -euo pipefail

# Load your cluster's MPI module and activate your Python here. `srun --mpi=list` shows the plugins:
# MPICH takes pmi2, and Open MPI takes pmix.
launch=(srun --mpi="${MPI_PLUGIN:-pmi2}" --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK")

[ -d shards ] || "${launch[@]}" adamas prepare events/*.csv --target Label --out shards
"${launch[@]}" python train.py shards model.safetensors "${EPOCHS:-30}"
