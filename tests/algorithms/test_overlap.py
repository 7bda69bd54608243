"""Collecting with weights one update old, and the decoupled objective."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.turns import new_team
from dppo import Config, InputError
from dppo.parallel.world import World
from tests.support import TINY, Rig, train_tiny


def test_a_rollout_is_exactly_one_update_older_than_the_weights_that_learn_from_it():
    team = new_team(Config(env="Pendulum-v1", **TINY | {"overlap": True, "shards": 1, "lr": 0.05}))
    (body,), hashes = team.bodies, []
    for _ in range(4):
        before = body.model.sha256()
        team.iterate(0.0)
        assert body.acting_model.sha256() == before
        hashes.append(before)
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3  # the first iteration has nothing to learn from


@pytest.mark.parametrize("kernels", [True, False])
def test_the_clip_is_around_the_current_policy_and_samples_are_weighted_by_the_one_that_acted(kernels):
    rig = Rig("Pendulum-v1", overlap=True, normalize_advantages="none", kernels=kernels)
    (rollout,) = rig.collect()
    rig.model.distribution.log_std.data += 0.3
    (buffer,) = rig.advantages([rollout])
    buffer.shuffle(1, 1, 0, np.random.default_rng(0))
    rig.estimator.begin_epoch([buffer], 0)
    means, actions = torch.tensor(rollout.outputs).ravel(), torch.tensor(rollout.actions).ravel()
    acted, now = (torch.distributions.Normal(means, np.exp(own)).log_prob(actions) for own in (-0.5, -0.2))
    expected = (now - acted).clamp(max=2).exp() * torch.tensor(buffer.raw_advantages[:, 0]).float()
    loss = rig.algorithm.loss(rig.minibatch(buffer, buffer.selections[0]))
    assert loss["policy/loss"][1].sum().item() == pytest.approx(-expected.sum().item(), rel=1e-4)
    assert not loss["policy/clip_fraction"][1].any() and ((now - acted).abs() > 0.25).any()


def test_a_run_that_would_never_learn_is_refused():
    with pytest.raises(InputError, match="only one rollout"):
        train_tiny("CartPole-v1", "run", overlap=True, steps=40)


def test_work_fills_a_wait_and_is_not_counted_as_one():
    world, done = World(), []
    with world.meanwhile(lambda: done.append(0) or len(done) < 5):
        world.wait(SimpleNamespace(Test=lambda: len(done) >= 3))
        assert len(done) == 3
        answers = iter([False] * 9 + [True])
        world.wait(SimpleNamespace(Test=lambda: next(answers)))
    assert len(done) == 5
