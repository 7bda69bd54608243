import sys

import pytest

SIGNAL_PARENT = "trap '' USR1; for name in {names}; do kill -$name $PPID; done; sleep 0.2; exit {code}"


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
