"""Envs in worker processes: the choice of them, and that they change nothing but the speed."""

import json
from pathlib import Path

import numpy as np
import pytest

import dppo
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.envs.workers import choice
from dppo.envs.workers.batch import Workers
from dppo.envs.workers.server import Server
from dppo.envs.workers.trial import Pace
from dppo.plugins import Reference
from tests.support import ROOT, Rig, cli, mostly_full, python, train_tiny
from tests.support import worker_toy as toy
from tests.warm import TRY_WORKERS

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def real_trials(monkeypatch):
    monkeypatch.setenv(TRY_WORKERS, "1")
    yield
    Server.stop()


def chosen(env, envs=8, cores=2, **options):
    return choice.choose_workers(EnvFactory(dppo.Config(env=env, **options)), envs, cores, 1)


def test_auto_goes_by_what_the_env_does():
    found = {name: chosen(toy(name)) for name in ("Walk", "Waiting", "Computing", "Shared")}
    assert [workers.count(8) for workers in found.values()] == [0, 8, 2, 8]
    for workers, words in zip(found.values(), ("takes only", "waits", "computes", "share one"), strict=True):
        assert words in workers.reason
    assert not any(chosen(env).most for env in ("Pendulum-v1", "HalfCheetah-v5"))
    assert not chosen(toy("Computing"), cores=1).most


def test_a_crash_by_chance_in_the_trial_earns_workers_and_no_refusal():
    Path("faults").mkdir()
    for asked in (None, 3):
        Path("faults/1-2-segfault").touch()
        workers = chosen(toy("Walk"), env_workers=asked)
        assert (workers.count(8), "signal 11" in workers.reason) == (asked or 2, not asked)


def test_copies_that_hang_together_get_a_process_each_without_the_long_timeout(monkeypatch):
    monkeypatch.setattr(choice, "_LEAST_PATIENCE", 0.5)
    workers = chosen(toy("Clocked"), hang_timeout=0)
    assert workers.one_each and "with two copies its process made no progress" in workers.reason


def test_a_slow_env_that_raises_in_the_trial_still_gets_workers():
    assert "waits" in chosen(toy("Waiting(fails_always='raise')")).reason


def test_auto_stays_within_the_memory(monkeypatch):
    monkeypatch.setattr(choice, "_free_memory", lambda: 10 << 30)
    workers = choice._by_pace(Pace(work=1e-4, wait=0.02, memory=1 << 30), envs=32, cores=2, sharers=2)
    assert workers.most == 3 and "would not fit in memory" in workers.reason
    monkeypatch.setattr(choice, "_free_memory", lambda: 1 << 20)
    with pytest.raises(dppo.InputError, match="needs a process.*don't fit in this host's memory"):
        chosen(toy("Shared"))


def test_a_number_that_cant_work_is_refused():
    with pytest.raises(dppo.InputError, match="--env-workers 2 is too few for the 5 envs"):
        train_tiny(toy("Shared"), "run", env_workers=2)
    with pytest.raises(dppo.InputError, match="HalfCheetah-v5 steps as a batch"):
        train_tiny("HalfCheetah-v5", "run", env_workers=2)
    assert [dppo.Config(env="a", env_workers=text).env_workers for text in ("auto", "none", "3")] == [
        None,
        0,
        3,
    ]


@pytest.mark.parametrize("name", mostly_full(["OnlyOnce(how='segfault')", "OnlyOnce(how='raise')", "Shared"]))
def test_an_env_that_needs_a_process_trains_validates_and_evaluates_as_a_plain_one(name):
    options = {"validate_every": 80, "validation_episodes": 2}
    plain = train_tiny(toy("Walk"), "plain", env_workers=0, **options)
    special = train_tiny(toy(name), "special", video=True, **options)
    assert (special.weights_sha256, special.best) == (plain.weights_sha256, plain.best)
    assert list(Path("special/videos").glob("*.mp4"))
    scores = [json.loads(cli("eval", run, "--episodes", 3, "--json").stdout) for run in ("plain", "special")]
    assert scores[0]["returns"] == scores[1]["returns"]


def test_an_env_doesnt_wait_for_the_others_at_every_step():
    rig = Rig(toy("Relay"), num_envs=2, hang_timeout=10, env_workers=2)
    Path("armed").touch()
    (rollout,) = rig.collect()
    assert rollout.valid.all() and "workers/faults" not in rig.shards[0].metrics.entries


def test_large_observations_come_through_shared_memory_unchanged():
    def images(workers):
        factory = EnvFactory(
            dppo.Config(env=toy("Walk"), wrappers=["AddRenderObservation"], env_kwargs=picture)
        )
        factory.workers = Workers(workers)
        probe(factory)
        env = factory.batched(6)
        env.reset(np.ones(6, bool), np.arange(6))
        seen = [env.step(np.zeros((6, 1), np.float32)).obs for _ in range(3)]
        env.close()
        return np.array(seen)

    picture = {"render_mode": "rgb_array"}
    np.testing.assert_array_equal(images(1), expected := images(0), strict=True)
    assert expected[0].nbytes > 4 * 4096


NOTEBOOK = """
import gymnasium
from tests import worker_toys
from tests.support import train_tiny

class Cell(worker_toys.Waiting):
    def step(self, action):
        return super().step(action * SCALE)

SCALE = 0.25
gymnasium.register("Cell-v0", "__main__:Cell")
envs = Cell, "Cell-v0", lambda: Cell()
hashes = {train_tiny(env, f"run{n}", log_level="info").weights_sha256 for n, env in enumerate(envs)}
assert hashes == {train_tiny(Cell, "plain", env_workers=0).weights_sha256}
"""


def test_the_classes_and_ids_of_a_notebook_reach_the_workers(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    job = python("-c", NOTEBOOK)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("each env steps in a worker, because a step waits") == 3


def test_an_env_whose_module_the_program_has_changed_stays_in_the_rank(monkeypatch, capsys):
    monkeypatch.setattr(Reference.parse(toy("Waiting")).module(), "GRAVITY", 2.0)
    train_tiny(toy("Waiting"), "run", steps=40, log_level="info")
    assert "no env workers, because this program has changed GRAVITY" in capsys.readouterr().out
