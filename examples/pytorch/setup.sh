#!/bin/bash
# From nothing to a PyTorch job. Run it on the login node, in this folder, with the name of a GPU partition:
#     ./setup.sh gpu
set -euo pipefail
partition=${1:?give the name of a GPU partition}

# Ask each kind of node for its driver and GPUs.
cudapin probe --slurm "$partition" -o cluster.yaml

# The newest torch that runs on all of them. If none does, this stops before anything is downloaded.
python3 -m venv .venv
cudapin pick torch --target cluster.yaml --python .venv > requirements.txt
.venv/bin/python -m pip install -r requirements.txt numpy

# Lock torch's own CUDA release, and add what the venv lacks. Add `--with nvcc` to build extensions.
cudapin install --target cluster.yaml --for .venv

# Check the venv against each kind of node, and then run a model through it on their GPUs.
cudapin doctor .venv --target cluster.yaml
cudapin test --python .venv/bin/python --slurm "$partition"

sbatch --partition "$partition" job.sbatch
