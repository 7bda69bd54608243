#!/usr/bin/env bash
# A SLURM job with one rank for each GPU; a rank's other cores step the simulator.
# It checkpoints two minutes before its time limit and requeues itself until the run is finished.
#
#   sbatch launch/slurm_gpu.sbatch Humanoid-v5 --steps 100M --num-envs 1024 --hidden 1024 1024
#
# Submit it from the checkout, or set DPPO_PYTHON. Options before the script's name override those below.
# SLURM_MPI_TYPE overrides the choice of srun's MPI plugin.
#SBATCH --job-name=dppo
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
python=${DPPO_PYTHON:-.venv/bin/python}

exec "$python" -P -m dppo.cluster.requeue \
    srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    --kill-on-bad-exit=0 --wait=60 \
    "$python" -P -m dppo train "$@" --device cuda
