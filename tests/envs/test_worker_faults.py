"""A worker's crash costs nothing, a certain one ends the job, and no process outlives it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import dppo
from dppo.envs.workers.server import Server
from dppo.training.trainer import Trainer
from tests.support import Rig, mostly_full, rows, train_tiny
from tests.support import worker_toy as toy

pytestmark = pytest.mark.slow


def plant(*tickets):
    Path("faults").mkdir(exist_ok=True)
    for ticket in tickets:
        Path("faults", ticket).touch()


def planting_once_it_trains(*tickets):
    """Or the trials at the start would meet them."""
    run = Trainer.run
    return mock.patch.object(Trainer, "run", lambda *arguments: (plant(*tickets), run(*arguments))[1])


def total(run, metric):
    return sum(row.get(f"workers/{metric}", 0) for row in rows(run))


@pytest.mark.parametrize(
    ("name", "workers", "options"),
    mostly_full(
        [
            ("Walk", 2, {"memory": "gru"}),
            ("SavedWalk", 5, {"overlap": True}),
            ("Walk", 5, {"wrappers": ["NormalizeObservation"], "kernels": False}),
        ],
        short=2,
    ),
)
def test_faults_of_every_kind_leave_the_weights_as_they_were(name, workers, options, capsys):
    """They come in steps, in a reset, and in the replay after another."""
    calm = train_tiny(toy(name), "calm", env_workers=0, **options)
    tickets = "2-3-segfault 3-0-kill 3-1-exit 3-2-raise-a 3-2-raise-b 3-3-hang 4-0-server 4-1-stop"
    options |= {"env_workers": workers, "hang_timeout": 1.5}
    with planting_once_it_trains(*tickets.split()):
        assert train_tiny(toy(name), "stormy", **options).weights_sha256 == calm.weights_sha256
    assert (
        not list(Path("faults").iterdir())
        and total("stormy", "faults")
        and not total("stormy", "lost_episodes")
    )
    assert "A new one has taken over where it was" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("how", "message"), [("raise", "(?s)worker_toys.py.*ZeroDivisionError"), ("segfault", "signal 11")]
)
def test_a_fault_that_repeats_ends_the_job_with_its_cause(how, message):
    with pytest.raises(dppo.TrainingError, match=message):
        train_tiny(toy(f"Walk(fails_always={how!r})"), "run", env_workers=5, env_corrections=False)
    assert not [
        child for child in psutil.Process().children(recursive=True) if "workers" in " ".join(child.cmdline())
    ]


@pytest.mark.parametrize("age", [1, 3, 4])
def test_an_episode_that_cant_be_replayed_ends_as_a_truncation_with_no_made_up_step(age):
    """A rollout has three steps, so the fault is at its first step, at its last, or at the next one's first."""
    rig = Rig(toy("Unrepeatable"), num_envs=1, rollout_steps=3, env_workers=1)
    plant(f"1-{age}-kill")
    (first,), (second,) = rig.collect(), rig.collect()
    rig.bodies[0].close()
    Server.stop()
    starts = np.concatenate([first.starts[:-1, 0], second.starts[:-1, 0]])
    assert np.flatnonzero(starts[:age]).tolist() == sorted({0, age - 1})
    assert first.valid.all() and (first.signals[..., 0] <= -1).all() and not first.terminated.any()
    assert first.ended[:, 0].tolist() == [False, age == 3, False] and not first.episodes.any()
    assert rig.shards[0].metrics.entries["workers/lost_episodes"][0] == 1
    assert rig.shards[0].episodes.totals[0, 0] + second.episodes[:, 0].sum() == 6 - (age - 1)


def test_lost_episodes_are_counted_and_told_of_and_too_many_end_the_job(capsys):
    with planting_once_it_trains("2-2-kill", "3-2-raise"):
        train_tiny(toy("Unrepeatable"), "run", env_workers=5, whole_episodes=True)
    assert total("run", "lost_episodes") == 2 and "ends as a truncation" in capsys.readouterr().err
    with pytest.raises(dppo.TrainingError, match="ZeroDivisionError"):
        train_tiny(toy("Unrepeatable(fails_always='raise')"), "other", env_workers=5, env_corrections=False)


@pytest.mark.parametrize("ending", mostly_full([signal.SIGKILL, signal.SIGTERM, None]))
def test_workers_are_light_and_nothing_outlives_the_job(ending):
    Path("pids").mkdir()
    flags = "--num-envs 2 --rollout-steps 8 --minibatches 1 --validate-every 0 --no-video --out run --steps"
    command = [
        sys.executable,
        "-m",
        "dppo",
        "train",
        toy("WithSimulator"),
        *flags.split(),
        "1M" if ending else "64",
    ]
    job = subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL)
    while not Path("run/metrics.jsonl").exists():
        assert job.poll() is None
        time.sleep(0.05)
    if ending:
        family = psutil.Process(job.pid).children(recursive=True)
        os.killpg(job.pid, ending)
        for sentinel in (
            child for child in family if ending == signal.SIGKILL and "sentinel" in str(child.cmdline())
        ):
            sentinel.kill()
    assert job.wait() == {signal.SIGKILL: -9, signal.SIGTERM: 75, None: 0}[ending]
    assert {file.read_text() for file in Path("pids").iterdir()} == {""}
    pids, deadline = (
        [int(pid) for file in Path("pids").iterdir() for pid in file.name.split("-")],
        time.time() + 10,
    )
    while any(map(is_alive, pids)):
        assert time.time() < deadline
        time.sleep(0.05)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
