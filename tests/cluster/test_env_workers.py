"""Env workers under real launchers: a worker is killed, the job is stopped, and it resumes on other ranks."""

import os
import signal

import pytest

from tests.cluster.jobs import DPPO, wait_until
from tests.cluster.training import Run
from tests.support import worker_toy

pytestmark = pytest.mark.slow
FLAGS = "--steps 4096 --num-envs 4 --shards 2 --rollout-steps 8 --epochs 1 --minibatches 1 --validate-every 0"
ARGUMENTS = [worker_toy("WithSimulator"), *FLAGS.split(), "--no-video", "--no-tensorboard", "--out", "run"]


def kill_a_worker(run):
    wait_until(run.is_training, "training")
    newest = max((run.home / "pids").iterdir(), key=os.path.getmtime)
    os.kill(int(newest.name.split("-")[0]), signal.SIGKILL)


@pytest.fixture
def calm_weights(tmp_path, start):
    (tmp_path / "pids").mkdir()
    start(*DPPO, "train", *ARGUMENTS, "--out", "calm", "--env-workers", 4).ends_with(0)
    return Run(tmp_path, "calm").info.weights_sha256


def test_under_mpiexec(run, start, mpi, calm_weights):
    job = start(*mpi.launcher(2), *DPPO, "train", *ARGUMENTS, "--stop-after-steps", 3000)
    kill_a_worker(run)
    output = job.ends_with(75)
    assert (
        "each env steps in a worker, because a step waits" in output and "A new one has taken over" in output
    )
    start(*DPPO, "train", *ARGUMENTS, "--env-workers", 0).ends_with(0)
    assert run.info.weights_sha256 == calm_weights


def test_under_srun_with_a_cancel(run, start, mpi, slurm, calm_weights):
    submit = [*mpi.selected(), *DPPO, "submit", "--nodes=2", "--time=10", "--", *ARGUMENTS]
    job = slurm.run(*submit, cwd=run.home).split("job ")[1].split()[0].strip(".:,")
    kill_a_worker(run)
    slurm.run("scancel", job)
    assert slurm.wait_for_end(job) == "CANCELLED" and run.info.status == "stopped"
    start(*DPPO, "train", *ARGUMENTS, "--env-workers", 2).ends_with(0)
    assert run.info.weights_sha256 == calm_weights
