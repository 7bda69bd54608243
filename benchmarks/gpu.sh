#!/usr/bin/env bash
# For a machine with a GPU and many cores: the CUDA path, an image policy against the CPU path, equal weights with
# several ranks on one GPU, and scaling up to 16 ranks. It uses the Python on PATH, which needs dppo's dependencies,
# pytest, minigrid and a CUDA torch.
#   benchmarks/gpu.sh [OUTPUT_FOLDER]
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=$PWD
out=$(realpath -m "${1:-benchmarks/work/gpu}")
runs=$(mktemp -d)
trap 'rm -rf "$runs"' EXIT
mkdir -p "$out"
python setup.py --quiet build_ext --inplace # the CPU kernels

measure() {
    local name=$1
    shift
    python -m dppo train "$@" --no-video --validate-every 0 --log-level warning --out "$runs/$name"
    python -m dppo info "$runs/$name" --json | tee "$out/$name.json"
}

python -m dppo doctor | tee "$out/doctor.txt" || true
measure cuda HalfCheetah-v5 --steps 50k --device cuda
for device in cpu cuda; do # an image policy
    measure "images-$device" benchmarks/tasks.py:minigrid_pixels --steps 20k --cnn-channels 32 64 64 --device "$device"
done
DPPO_TEST_DEVICE=cuda python -m pytest -q tests/test_equal_weights.py | tee "$out/equal-weights.txt"
for ranks in 1 2 4 8 16; do # weak scaling: 32 envs and 100k steps for each rank
    measure "ranks-$ranks" HalfCheetah-v5 --device cpu --ranks "$ranks" --shards "$ranks" --sim-threads 1 \
        --num-envs $((32 * ranks)) --steps $((100000 * ranks))
done
