import sys

import pytest

SIGNAL_PARENT = "trap '' USR1; for name in {names}; do kill -$name $PPID; done; sleep 0.2; exit {code}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "code", "requeued"),
    [("USR1", 75, True), ("USR1", 0, False), ("USR1", 1, False), ("", 75, False), ("USR1 TERM", 75, False)],
)
def test_only_a_resumable_stop_after_the_time_warning_is_requeued(start, tmp_path, names, code, requeued):
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "scontrol $*"\n')
    (tmp_path / "scontrol").chmod(0o755)
    command = ["sh", "-c", "sleep 0.1; " + SIGNAL_PARENT.format(names=names, code=code)]
    variables = {"PATH": f"{tmp_path}:/usr/bin:/bin", "SLURM_JOB_ID": "42"}
    output = start(sys.executable, "-m", "dppo.cluster.requeue", *command, **variables).ends_with(code)
    assert ("scontrol requeue 42" in output) == requeued


@pytest.mark.parametrize(
    ("is_wheel", "default", "chosen"),
    [
        (True, "cray_shasta", "pmi2"),
        (False, "cray_shasta", ""),
        (False, "none", "pmi2"),
        (False, "(null)", "pmi2"),
    ],
)
def test_the_sites_default_plugin_goes_with_the_sites_library(start, tmp_path, is_wheel, default, chosen):
    (tmp_path / "scontrol").write_text(f"#!/bin/sh\necho 'MpiDefault      = {default}'\n")
    (tmp_path / "scontrol").chmod(0o755)
    library = {} if is_wheel else {"MPI4PY_LIBMPI": f"{sys.prefix}/lib/libmpi.so.12"}
    command = [sys.executable, "-m", "dppo.cluster.requeue", "sh", "-c", 'echo "[$SLURM_MPI_TYPE]"']
    assert start(*command, PATH=f"{tmp_path}:/usr/bin:/bin", **library).ends_with(0) == f"[{chosen}]\n"
