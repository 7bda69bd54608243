"""Gradients through torch.distributed. On CPUs gloo makes the calls that NCCL makes on GPUs."""

import sys

import pytest

from dppo.runs.folder import RunFolder
from tests.cluster.jobs import Job
from tests.support import ROOT, find_mpiexec, python

pytestmark = pytest.mark.slow
HEADER = f"import sys; sys.path.insert(0, {str(ROOT)!r})\nfrom tests.equal_weights_cases import *\n"


def test_gloo_gives_the_weights_of_mpi(tmp_path):
    cases = ["batched-mujoco", "overlap-with-everything", "sac", "tensor-path"]
    only = f"^({'|'.join(cases)})$"
    script = (
        HEADER
        + f"for kind in ('mpi', 'nccl'): train_all(kind, 'cpu', {only!r}, collectives=kind, log_level='info')"
    )
    job = python("-c", script, ranks=2, cwd=tmp_path)
    assert job.returncode == 0 and job.stdout.count("added up by gloo") == len(cases), job.stderr
    for case in cases:
        by_mpi, by_gloo = (RunFolder(tmp_path / kind / case).info() for kind in ("mpi", "nccl"))
        assert (by_gloo.status, by_gloo.weights_sha256) == ("finished", by_mpi.weights_sha256)


@pytest.mark.full
def test_the_watchdog_ends_a_job_that_hangs_in_a_gloo_all_reduce(tmp_path):
    script = HEADER + (
        "import time\n"
        "from dppo.parallel.torch_collectives import TorchCollectives as T\n"
        "real = T.allreduce_tensor\n"
        "T.allreduce_tensor = lambda self, *a: time.sleep(999) if self.world.rank else real(self, *a)\n"
        "train_tiny('CartPole-v1', 'run', collectives='nccl', hang_timeout=5)"
    )
    job = Job([find_mpiexec(), "-n", 2, sys.executable, "-c", script], tmp_path, {})
    try:
        assert "rank 1" in job.fails()
    finally:
        job.kill()


def test_a_rank_that_fails_alone_does_not_wait_to_destroy_its_group(tmp_path):
    """NCCL would wait there for the other ranks, and the stand-in does."""
    script = HEADER + (
        "import time, torch.distributed as d, dppo.training.trainer as t\n"
        "d.destroy_process_group = lambda: time.sleep(999)\n"
        "iterate = t.Trainer.iterate\n"
        "t.Trainer.iterate = lambda self: 1 / 0 if self.world.rank else iterate(self)\n"
        "train_tiny('CartPole-v1', 'run', collectives='nccl', hang_timeout=60)"
    )
    job = python("-c", script, ranks=2, cwd=tmp_path)
    assert job.returncode and "ZeroDivisionError" in job.stderr and "no progress" not in job.stderr
