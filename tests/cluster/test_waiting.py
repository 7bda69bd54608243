"""Ranks wait neither for a slow rank nor for rank 0's own work, and the run stays the same."""

import functools
import json
import re
import signal
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from dppo.runs.writer import Writer
from tests.cluster.jobs import DPPO, Job
from tests.cluster.training import Run
from tests.equal_weights_cases import CASES
from tests.support import ROOT, mostly_full, python, rows, train_tiny

ENVS = Path(__file__).with_name("slow_envs.py")
OPTIONS = [
    "--env-workers",  # these envs tell by their process where they are
    "0",
    "--num-envs",
    "8",
    "--rollout-steps",
    "8",
    "--epochs",
    "1",
    "--minibatches",
    "1",
    "--hidden",
    "8",
    "--no-video",
    "--no-tensorboard",
]
MOVED = [
    "batched-mujoco",
    "robots-in-one-simulator",
    "overlap-with-everything",
    "bodies-dqn-concat",
    "users-buffer",
]
MOVED += [
    "vector-NEXT_STEP",
    "curriculum",
    "curiosity-micm",
    "reinforce-with-everything",
    "independent-batch-replayed",
]
MOVING = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from dppo.parallel.hosting import Hosting
from dppo.training.rebalancing import Rebalancer
from tests.equal_weights_cases import CASES, train_tiny

def look(self, iterations_left, stopping):
    assert self.move(wanted := Hosting(self.team.hosting.counts[::-1]), stopping) is None
    assert self.team.hosting is wanted and len(self.team.bodies[0].shards) == wanted.counts[self.world.rank]

Rebalancer.note, Rebalancer.look = lambda *_: True, look
for name in {MOVED}:
    train_tiny(CASES[name][0], name, shards=3, **CASES[name][1])
"""


def train(env, *options):
    return [*DPPO, "train", f"{ENVS}:{env}", *OPTIONS, *options, "--out", "run"]


@functools.cache
def undisturbed(env, *options):
    """The outcome and the best validation, on one rank."""
    with tempfile.TemporaryDirectory() as folder:
        Job(train(env, *options), Path(folder), {}).ends_with(0)
        return Run(Path(folder)).outcome, Run(Path(folder)).info.best


@pytest.mark.slow
def test_moving_shards_after_every_iteration_changes_no_bit(tmp_path):
    job = python("-c", MOVING, ranks=2, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    for name in MOVED:
        still = train_tiny(CASES[name][0], f"still-{name}", shards=3, **CASES[name][1])
        assert Run(tmp_path, name).info.weights_sha256 == still.weights_sha256, name
        assert rows(name) == rows(still.run), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "told"),
    mostly_full(
        [
            ("SlowOnOneRank", r"Rank \d held the others up with 4 shards, and now hosts [12]\."),
            (
                "Unmovable",
                r"rank \d holds the others up, and its shards can't be moved: .*Unmovable\.episodes",
            ),
        ]
    ),
)
def test_a_slow_rank_gives_shards_away_if_they_can_be_restored(start, run, mpich, env, told):
    options = ["--steps", 16_000, "--validate-every", 0]
    job = run.hold(start, *mpich.launcher(2), *train(env, *options))
    ranks = [rank for rank in psutil.Process().children(recursive=True) if "train" in rank.cmdline()[1:5]]
    (run.home / f"slow-{max(rank.pid for rank in ranks)}").touch()
    job.wait_for(lambda: re.search(told, job.output), "the slow rank was noticed")
    run.heal()
    job.ends_with(0)
    assert run.outcome == undisturbed(env, *options)[0]


@pytest.mark.slow
@pytest.mark.parametrize("ending", mostly_full(["the job is stopped", "it finishes", "it crashes"]))
def test_training_goes_on_while_a_worker_validates(start, run, mpich, ending):
    options = ["--steps", 8192, "--validate-every", 512, "--log-every", 64, "--validation-episodes", 4]
    command = [*mpich.launcher(2), *train("SlowInValidation", *options, "--checkpoint-every", 0)]
    job = run.hold(start, *command)
    steps = run.home / "worker"
    job.wait_for(lambda: steps.exists() and steps.stat().st_size >= 2 * 4 * 13, "the worker validated")
    (run.home / "hold").touch()
    job.wait_for((run.home / "held").exists, "the worker began another validation")

    def checkpoint_is_ahead_of_the_rows():
        saved = [int(path.name.removeprefix("step-")) for path in run.folder.checkpoints_newest_first()]
        return saved[0] >= json.loads(run.folder.metrics_file.read_text().split("\n")[-2])["steps"] + 256

    job.wait_for(checkpoint_is_ahead_of_the_rows, "it trained past the validation")
    if ending == "it crashes":
        (run.home / "crash").touch()
        job.wait_for(lambda: "ranks will wait while rank 0 validates" in job.output, "rank 0 took over")
    elif ending == "the job is stopped":
        job.process.send_signal(signal.SIGUSR1)
        job.ends_with(75)
        job.leaves_no_process()
        assert run.info.logged_steps < run.info.steps
        job = start(*train("SlowInValidation", *options))
    (run.home / "hold").unlink()
    run.heal()
    job.ends_with(0)
    assert (run.outcome, run.info.best) == undisturbed("SlowInValidation", *options)


@pytest.mark.slow
def test_training_goes_on_while_a_checkpoint_is_written(tmp_path):
    script = f"""
import sys, threading
sys.path.insert(0, {str(ROOT)!r})
from dppo.runs import checkpoints
from tests.support import train_tiny

rows, write = threading.Semaphore(0), checkpoints.write_durably
def after_the_next_row(path, data):
    if path.name == "summary.json" and b'"iteration": 1,' in data:
        assert rows.acquire(timeout=30) and rows.acquire(timeout=30), "no training while it was written"
    write(path, data)
checkpoints.write_durably = after_the_next_row
train_tiny("CartPole-v1", "run", checkpoint_every=0, keep_checkpoints=9, callbacks=[lambda _: rows.release()])
"""
    job = python("-c", script, ranks=2, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert len(Run(tmp_path).folder.checkpoints_newest_first()) == 4


def test_the_writer_leaves_out_what_follows_a_failure():
    writer, go, done = Writer(), threading.Event(), []
    for task in (go.wait, lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)):
        writer.submit(task)
    writer.poll()
    go.set()
    with pytest.raises(ZeroDivisionError):
        writer.wait()
    writer.wait()
    assert done == [1]
