"""Runs a launcher as the body of a SLURM job, and requeues the job if its time ran out.

    exec python -m dppo.cluster.requeue srun --mpi=pmi2 dppo train ...

`#SBATCH --signal=B:USR1@SECONDS` announces the time limit. Only a stop that followed that signal is
requeued: after a stop file, scancel, --stop-after-steps or --time-limit, the user meant the job to end.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from dppo.errors import EXIT_BAD_INPUT, EXIT_RESUMABLE
from dppo.parallel.signals import STOP_SIGNALS


def run_and_requeue(command: Sequence[str]) -> int:
    received: set[int] = set()
    launcher: subprocess.Popen[bytes] | None = None

    def forward(number: int, _frame: object) -> None:
        received.add(number)
        if launcher:
            launcher.send_signal(signal.SIGUSR1)  # srun answers TERM by killing its tasks

    for number in STOP_SIGNALS:
        signal.signal(number, forward)
    try:
        launcher = subprocess.Popen(command)
    except OSError as error:
        print(f"dppo: error: can't run {command[0]}: {error.strerror}", file=sys.stderr)
        return EXIT_BAD_INPUT
    code = launcher.wait()
    job = os.environ.get("SLURM_JOB_ID")  # each task of an array has its own
    if job and code == EXIT_RESUMABLE and received == {signal.SIGUSR1}:
        print(f"dppo: requeueing job {job}", flush=True)
        if subprocess.run(["scontrol", "requeue", job]).returncode > 0:
            print("dppo: SLURM refused to requeue. Submit the job again to resume the run.", file=sys.stderr)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(run_and_requeue(sys.argv[1:]) if sys.argv[1:] else __doc__)
