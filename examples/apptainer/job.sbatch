#!/bin/bash
#SBATCH --gpus=1
#SBATCH --time=00:05:00
# First, on the login node and in this folder:
#     cudapin lock
#     cudapin image -o app.sif
#     sbatch job.sbatch
set -euo pipefail

# This stops the job if the GPU can't be used, so that nothing falls back to the CPU.
apptainer test --nv app.sif
apptainer exec --nv app.sif report
