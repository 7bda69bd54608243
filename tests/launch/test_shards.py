"""The default shards, and which of them share a simulator."""

import numpy as np
import pytest

import dppo
from dppo.envs.factory import EnvFactory
from dppo.launch.command import ranks_to_start
from dppo.launch.dry_run import dry_run
from dppo.parallel.hosting import Hosting
from dppo.robots import Observation, Reward
from dppo.robots.joystick import Joystick
from dppo.robots.reach import Reach
from tests.robot_toys import Everything, Pole
from tests.support import ROOT, Rig, plan_of, toy, train_tiny
from tests.toys import Drift, SavedDrift


class OtherLoss(dppo.PPO):
    def loss(self, *arguments):
        return super().loss(*arguments)


class OneInAProcess(Drift):
    independent, is_open = False, False

    def __init__(self, num_envs):
        if OneInAProcess.is_open:
            raise RuntimeError("the licence is in use")
        OneInAProcess.is_open = True
        super().__init__(num_envs)

    def close(self):
        OneInAProcess.is_open = False


class Counting(SavedDrift):
    def state_dict(self):
        return super().state_dict() | {"steps": 3}


class CoupledLater(Drift):
    steps = 0

    def step(self, actions, active=None):
        self.steps, self.coupling = self.steps + 1, 0.1 * (self.steps >= 300)
        return super().step(actions, active)


class MeanReward(Pole):
    def setup(self, spec):
        super().setup(spec)
        self.rewards["crowd"] = Reward(lambda sim: sim.qpos[:, 0] - sim.qpos[:, 0].mean(), 1.0)


class LongSum(Joystick):
    def setup(self, spec):
        super().setup(spec)
        self.observations["sum"] = Observation(lambda sim: sim.xp.sqrt(sim.uniform(size=30)).sum(-1))


@pytest.mark.parametrize(
    ("options", "shards"),
    [
        ({}, 8),
        ({"env": "Pendulum-v1"}, 8),
        ({"algo": f"{__file__}:OtherLoss"}, 8),
        ({"num_envs": 5}, 5),
        ({"num_envs": 4096}, 128),
        ({"num_envs": 4096, "rollout_steps": 4, "minibatches": 32}, 16),
        ({"num_envs": 4096, "memory": "gru"}, 32),
        *(({"algo": algo}, 4) for algo in ("a2c", "reinforce", "option-critic", "dqn", "sarsa")),
        *((more, 4) for more in ({"memory": "lstm"}, {"curiosity": "rnd"}, {"distribution": "beta"})),
    ],
)
def test_the_default_follows_from_the_config_up_to_that_many_ranks(options, shards):
    plans = [plan_of({"env": "CartPole-v1"} | options, ranks) for ranks in (1, 3, shards)]
    assert [(plan.shards, plan.notes) for plan in plans] == [(shards, [])] * 3


def test_more_ranks_get_a_shard_each_and_are_told_what_that_means():
    plan = plan_of({"env": "CartPole-v1"}, 12)
    assert plan.shards == 12 and "up to 8 ranks; --shards 12 gives them anywhere" in plan.notes[0]


def test_auto_never_starts_more_ranks_than_the_default_shards(monkeypatch):
    monkeypatch.setattr("dppo.launch.command.usable_cores", lambda: 64)
    given = {"env": "CartPole-v1", "ranks": 0}
    assert (ranks_to_start(given), ranks_to_start(given | {"shards": 32})) == (8, 32)


def test_a_gpu_gets_one_shard_for_each_rank():
    given = {"env": "CartPole-v1", "device": "cuda"}
    assert [plan_of(given | more, 2, gpus=1).shards for more in ({}, {"shards": 4})] == [2, 4]


def test_a_simulator_that_a_process_can_have_once_gets_one_shard_for_each_rank(tmp_path, capsys):
    assert train_tiny(f"{__file__}:OneInAProcess", tmp_path / "run", log_level="info").shards == 1
    assert "Each rank has one shard, because" in capsys.readouterr().out


@pytest.mark.slow
def test_shards_that_slow_a_launch_down_are_named():
    assert "8 shards don't divide among 6 ranks" in dry_run({"env": "CartPole-v1", "ranks": 6})
    assert "has a simulator of its own, which is slower" in dry_run({"env": toy("Cue")})
    assert "a pass through torch for each of its 4" in dry_run({"env": "CartPole-v1", "kernels": False})
    assert "through torch" not in dry_run({"env": "CartPole-v1", "algo": f"{ROOT}/examples/awr.py:Awr"})
    assert "slower" not in dry_run({"env": toy("Drift")})


@pytest.mark.parametrize(
    ("env", "simulators"),
    [
        ("Hopper-v5", 1),
        ("CartPole-v1", 1),
        ("Reach", 1),
        (toy("Drift"), 1),
        (toy("Cue"), 3),
        (toy("native_cartpole"), 3),
    ],
)
def test_independent_envs_share_one_simulator(env, simulators):
    assert len(Rig(env, num_envs=6, shards=3).bodies[0].groups) == simulators


@pytest.mark.parametrize(
    "env", ["Humanoid-v5", "Reacher-v5", "Joystick", "Taxi-v4", toy("Anything(obs='robot')")]
)
def test_a_shard_collects_the_same_alone_and_beside_others(env):
    together, apart = (Rig(env, num_envs=7, shards=3, max_episode_steps=5) for _ in range(2))
    (body := apart.bodies[0]).close()
    apart.algorithm.host(body, range(1, 2), apart.group.factory)
    body.groups[0].start()
    np.testing.assert_equal(
        *(vars(rollout) | {"env_seconds": 0} for rollout in (together.collect()[1], *apart.collect()))
    )
    assert together.shards[1].metrics.entries == body.shards[0].metrics.entries


@pytest.mark.slow
def test_a_task_whose_terms_depend_on_their_batch_keeps_its_shards_apart():
    assert [task().why_not_independent() for task in (Joystick, Reach, Everything)] == [None] * 3
    assert Joystick(terrain="rough").why_not_independent() is None
    assert all("size of its batch" in task().why_not_independent() for task in (MeanReward, LongSum))
    assert (
        "a shard of one env" in EnvFactory(dppo.Config(env="Reach", num_envs=3, shards=2)).why_not_independent
    )


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (toy("Drift(coupling=0.1)"), "plays otherwise alone than beside others at step 1,"),
        (f"{__file__}:CoupledLater", "at step 301,"),
        (f"{__file__}:Counting", r"state\['steps'\] is no array or list with an entry for each env"),
    ],
)
def test_a_wrong_claim_of_independence_is_refused(tmp_path, env, message):
    with pytest.raises(dppo.InputError, match=message):
        train_tiny(env, tmp_path / "run")


@pytest.mark.parametrize(
    ("shards", "seconds", "counts"),
    [(8, [1, 1], [4, 4]), (9, [1, 2], [6, 3]), (8, [100, 1, 1], [1, 4, 3]), (3, [1, 9, 1], [1, 1, 1])],
)
def test_a_balanced_hosting_ends_soonest(shards, seconds, counts):
    hosting = Hosting.balanced(shards, seconds)
    assert hosting.counts == counts
    assert [index for rank in range(len(counts)) for index in hosting.shards_of(rank)] == list(range(shards))
