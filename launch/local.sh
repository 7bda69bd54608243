#!/usr/bin/env bash
# One machine, one rank on each core unless --ranks says otherwise. The same command resumes.
#
#   launch/local.sh HalfCheetah-v5 --steps 10M
set -euo pipefail
python=${DPPO_PYTHON:-$(dirname "$0")/../.venv/bin/python}

[[ " $* " == *" --ranks"[\ =]* ]] || set -- "$@" --ranks auto
exec "$python" -P -m dppo train "$@"
