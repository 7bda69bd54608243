"""Starts ranks on this machine, for `--ranks N`."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from dppo.errors import EXIT_FAILED, InputError
from dppo.parallel.connect import INSTALL_MPI, mpi_library, without_rank_variables
from dppo.parallel.signals import StopSignals

_SECONDS_UNTIL_RANKS_LISTEN = 2.0
_PR_SET_PDEATHSIG = 1


def find_mpiexec() -> str | None:
    """The launcher beside Python belongs to the MPI wheel there, which wins unless a library is named."""
    folders = [os.environ.get("PATH", os.defpath)]
    library = os.environ.get("MPI4PY_LIBMPI")
    folders.insert(0, str(Path(library).parent.parent / "bin" if library else Path(sys.executable).parent))
    path = os.pathsep.join(folders)
    return shutil.which("mpiexec", path=path) or shutil.which("mpirun", path=path)


def launch_ranks(ranks: int, arguments: Sequence[str]) -> int:
    """Runs `dppo ARGUMENTS` on `ranks` ranks and returns the job's exit code."""
    library, mpiexec = mpi_library(), find_mpiexec()
    if library is None or mpiexec is None:
        missing = "an MPI library" if library is None else f"the mpiexec of {library}"
        raise InputError(f"{ranks} ranks need {missing}, and none was found. {INSTALL_MPI}")
    command = [mpiexec, "-n", str(ranks)]
    if library.startswith("Open MPI"):
        command += ["--oversubscribe", "--bind-to", "none", "--allow-run-as-root", "--quiet"]
    environment = without_rank_variables(dict(os.environ))
    environment["HYDRA_LAUNCHER"] = "fork"
    # Inside an allocation, mpiexec would spread the ranks over its nodes.
    for name in ("SLURM_JOBID", "SLURM_NODELIST", "SLURM_STEP_NUM_TASKS"):
        environment.pop(name, None)
    with StopSignals() as signals:
        # In a session of its own the launcher gets only USR1, the one signal that every MPI passes on gently.
        job = subprocess.Popen(
            [*command, sys.executable, "-P", "-m", "dppo", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=_die_with_parent,
        )
        try:
            code = _wait(job, signals)
        finally:
            if job.poll() is None:
                job.terminate()
                job.terminate()
    return code if code >= 0 else EXIT_FAILED


def _wait(job: "subprocess.Popen[bytes]", signals: StopSignals) -> int:
    next_forward = time.monotonic() + _SECONDS_UNTIL_RANKS_LISTEN
    while job.poll() is None:
        if signals.received and time.monotonic() >= next_forward:
            job.send_signal(signal.SIGUSR1)
            next_forward = float("inf")
        time.sleep(0.02)
    return job.returncode


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
