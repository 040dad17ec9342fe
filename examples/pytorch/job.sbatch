#!/bin/bash
#SBATCH --gpus=1
#SBATCH --time=00:05:00
# setup.sh makes the venv and submits this.
set -euo pipefail

# This stops the job if torch can't use the GPU.
cudapin test --python .venv/bin/python
cudapin run -- .venv/bin/python train.py
