import numpy as np
import pytest
import torch

import dppo
from dppo.maths.moments import Moments
from dppo.streams.scalers import PopArt
from tests.support import QUIET, Rig, toy


def test_the_return_scaler_discounts_along_time_across_rollouts_and_not_across_episodes():
    rig = Rig(toy("Counter"), env_kwargs={"reward": 4}, gamma=0.5, rollout_steps=2, shards=2)
    rig.iterate(3)
    assert rig.streams[0].unit == pytest.approx(np.std([4, 6, 7]))


@pytest.mark.parametrize(
    ("scaler", "reward", "unit"), [("reward", -4, 4), ("reward", 0, 1), ("return", 0, 1), ("none", 4, 1)]
)
def test_constant_and_absent_rewards_stay_finite(scaler, reward, unit):
    rig = Rig(toy("Counter"), env_kwargs={"reward": reward}, reward_scaler=scaler)
    rig.iterate(2)
    assert rig.streams[0].unit == unit and rig.algorithm.learner.weights.isfinite().all()


def test_popart_weighs_its_first_batches_equally_and_then_forgets():
    popart = PopArt(rate=0.5)
    for batch in ([0.0, 2], [4.0, 6]):
        popart.update(Moments.of(np.array(batch)))
    assert (popart.mean, popart.std) == (3, np.std([0, 2, 4, 6]))
    popart.update(Moments.of(np.array([11.0])))
    assert popart.mean == 7


def test_popart_updates_leave_the_values_where_they_were():
    rig = Rig("CartPole-v1", popart=True, lr=0.05)
    rig.iterate(3)
    batch, critic = rig.buffers(rig.collect())[0], rig.model.critics["reward"]
    before, weights = batch.values()["reward"][0], critic.head.weight.clone()
    critic.rescale(-40.0, 17.0)
    np.testing.assert_allclose(batch.values()["reward"][0], before, atol=1e-4)
    assert before.std() > 0.01 and not torch.equal(critic.head.weight, weights)


@pytest.mark.slow
def test_with_popart_rewards_times_a_thousand_learn_as_well(tmp_path):
    scores, values = {}, {}
    for unit in (1, 1000):
        options = {"popart": True, "value_clip": 0.5, "shared_network": True, "gamma": 0.5, "steps": 30_000}
        run = dppo.train(
            toy(f"Budget(reward_unit={unit})"),
            out=tmp_path / str(unit),
            **QUIET | options | {"validate_every": 10**6},
        )
        scores[unit] = run.validation["return_mean"] / unit
        values[unit] = dppo.load_policy(run.run).value([0.0]) / unit
    # The best policy earns 1.5 a step for ten steps; the value is that of the noisy one.
    assert scores[1000] == pytest.approx(scores[1], rel=0.01) and scores[1] > 14.5
    assert values[1000] == pytest.approx(values[1], rel=0.02) and 2.5 < values[1] < 3
