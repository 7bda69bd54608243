#!/usr/bin/env bash
# Several machines that share this folder and reach each other by ssh. The same command resumes.
#
#   launch/mpirun.sh launch/hostfile HalfCheetah-v5 --steps 100M --num-envs 256
#
# MPIEXEC names a site's launcher, and MPIEXEC_OPTIONS adds options to it.
set -euo pipefail
[[ $# -ge 2 && -r $1 ]] || {
    echo "usage: $0 HOSTFILE ENV [TRAIN OPTIONS]" >&2
    exit 2
}
python=${DPPO_PYTHON:-$(cd "$(dirname "$0")/.." && pwd)/.venv/bin/python}
mpiexec=${MPIEXEC:-$(dirname "$python")/mpiexec}
[[ -n ${MPIEXEC:-} || -x $mpiexec ]] || mpiexec=mpiexec
read -ra options <<<"${MPIEXEC_OPTIONS:-}"

# The libraries differ in their hostfiles, but both understand HOST:RANKS,HOST:RANKS.
hosts='' ranks=0
while read -r host slots _; do
    [[ -n $host ]] || continue
    [[ ${slots:=1} =~ ^[1-9][0-9]*$ ]] || {
        echo "$1: expected HOST, HOST:RANKS or HOST slots=RANKS, found: $host $slots" >&2
        exit 2
    }
    hosts+=${hosts:+,}$host:$slots
    ranks=$((ranks + slots))
done < <(sed -e 's/#.*//' -e 's/slots=//' -e 's/:/ /' "$1" | tr -d '\r' && echo)

if [[ $("$mpiexec" --version 2>&1) == *Open* ]]; then
    options+=(--host "$hosts" --bind-to none ${MPI4PY_LIBMPI:+-x MPI4PY_LIBMPI})
else
    options+=(-hosts "$hosts")
fi
exec "$mpiexec" "${options[@]}" -n "$ranks" "$python" -P -m dppo train "${@:2}"
