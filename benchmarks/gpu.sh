#!/usr/bin/env bash
# Builds the CPU kernels and runs parts of benchmarks/gpu.py, with the Python on PATH and no network.
#   benchmarks/gpu.sh [PART...] [--results FOLDER]
set -euo pipefail
cd "$(dirname "$0")/.."
python3 setup.py --quiet build_ext --inplace
exec python3 -m benchmarks.gpu "$@"
