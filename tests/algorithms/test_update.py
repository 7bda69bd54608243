import numpy as np
import pytest
import torch

import dppo
from dppo.algorithms.schedule import LearningRate
from dppo.data.rollout_buffer import select
from dppo.optim.optimizers import Adam, RmsProp
from dppo.rollout.episode_state import EpisodeState
from tests.support import Rig, rows, toy, train_tiny


@pytest.mark.parametrize(("ours", "theirs"), [(Adam, torch.optim.Adam), (RmsProp, torch.optim.RMSprop)])
def test_optimizers_step_as_torchs_do(ours, theirs):
    torch.manual_seed(0)
    weights = torch.randn(5)
    parameter = torch.nn.Parameter(weights.clone())
    optimizer, reference = ours(weights, 1e-3), theirs([parameter], lr=0.1, eps=1e-3)
    for parameter.grad in torch.randn(6, 5):
        optimizer.step(parameter.grad, 0.1)
        reference.step()
    torch.testing.assert_close(weights, parameter.detach())


def test_rate_schedules():
    rates = {
        kind: LearningRate(dppo.Config(env="a", lr=3e-3, lr_schedule=kind))
        for kind in ("constant", "linear", "adaptive")
    }
    for rate in rates.values():
        for kl in (0.05, 0.01, 0.05, 0.001):
            rate.begin_iteration(0.75)
            if rate.config.lr_schedule == "adaptive":
                rate.adapt(kl)
    assert [rate.value for rate in rates.values()] == pytest.approx([3e-3, 7.5e-4, 2e-3])


def estimate(rig):
    buffers = rig.advantages(rig.collect())
    for shard, buffer in zip(rig.shards, buffers, strict=True):
        buffer.shuffle(2, 1, shard.index, shard.rng("minibatches"))
    rig.estimator.begin_epoch(buffers, 0)
    return buffers


@pytest.mark.parametrize(
    ("ending", "options", "advantages", "targets"),
    [
        ("terminated", {}, [-5.5625, -6.25, -9], [4.4375, 3.75, 1]),  # deltas -4, -4, -9 with V = 10
        ("truncated", {}, [-5.25, -5, -4], [4.75, 5, 6]),
        ("terminated", {"value_target": "discounted"}, [-5.5625, -6.25, -9], [1.75, 1.5, 1]),
        ("truncated", {"advantage": "returns"}, [-7, -6, -4], [4.75, 5, 6]),
        ("truncated", {"critic": False}, [1.75, 1.5, 1], None),
    ],
)
def test_targets_of_a_three_step_episode(ending, options, advantages, targets):
    plain = {"gamma": 0.5, "gae_lambda": 0.5, "reward_scaler": "none", "num_envs": 1, "rollout_steps": 6}
    rig = Rig(toy("Counter"), env_kwargs={"ending": ending}, **plain | options)
    for critic in rig.model.critics.values():
        critic.head.weight.data.zero_()
        critic.head.bias.data.fill_(10)
    (own,) = estimate(rig)
    assert own.raw_advantages[:, 0].tolist() == advantages * 2
    assert [values.tolist() for values in own.returns.values()] == ([targets * 2] if targets else [])


@pytest.mark.parametrize("mode", ["global", "shard", "minibatch", "none"])
def test_advantages_are_standardized_over_the_chosen_samples(mode):
    buffers = estimate(Rig(toy("Anything"), shards=2, normalize_advantages=mode))
    advantages = [buffer.advantages for buffer in buffers]
    groups = {
        "global": [torch.cat(advantages)],
        "shard": advantages,
        "minibatch": [
            torch.cat([own.advantages[own.minibatch_indices[m]] for own in buffers]) for m in (0, 1)
        ],
        "none": [],
    }
    for name, parts in groups.items():
        standard = [abs(part.mean()) < 1e-6 and abs(part.std(False) - 1) < 1e-6 for part in parts]
        assert all(standard) if name == mode else name == "global" or not any(standard)
    assert np.allclose(advantages[0], buffers[0].raw_advantages) == (mode == "none")


def test_the_gradient_is_the_mean_over_all_shards_samples():
    options = {"epochs": 1, "minibatches": 1, "optimizer": "torch.optim:SGD", "lr": 1, "max_grad_norm": None}
    rig, twin = (
        Rig(toy("Anything"), shards=2, entropy_coef=0.3, value_coef=0.7, **options) for _ in range(2)
    )
    rig.iterate()
    buffers, algorithm = twin.advantages(twin.collect()), twin.algorithm
    batches = [twin.minibatch(buffer, select(np.arange(len(buffer.actions)))) for buffer in buffers]
    policy = torch.distributions.Categorical(logits=torch.cat([batch.outputs for batch in batches]))
    advantages = torch.tensor(np.concatenate([own.raw_advantages[:, 0] for own in buffers])).float()
    advantages = (advantages - advantages.mean()) / advantages.std(False)
    error = torch.cat([batch.values["reward"] - batch.returns["reward"] for batch in batches])
    log_probs = policy.log_prob(torch.cat([batch.actions[:, 0] for batch in batches]))
    loss = (-log_probs * advantages - 0.3 * policy.entropy() + 0.7 * 0.5 * error**2).mean()
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, algorithm.learner.parameters)])
    torch.testing.assert_close(algorithm.learner.weights - rig.algorithm.learner.weights, gradient)


def test_gradients_are_clipped_to_their_bound():
    rig = Rig("CartPole-v1", epochs=1, minibatches=1, optimizer="torch.optim:SGD", lr=1, max_grad_norm=0.01)
    before = rig.algorithm.learner.weights.clone()
    rig.iterate()
    assert (rig.algorithm.learner.weights - before).norm().item() == pytest.approx(0.01, rel=1e-3)


def test_a_large_kl_skips_the_remaining_epochs(tmp_path):
    train_tiny("Pendulum-v1", tmp_path, epochs=9, target_kl=1e-9, steps=40)
    assert rows(tmp_path)[0]["update/epochs"] == 1


def test_the_sigma_penalty_shrinks_sigma_and_the_entropy_bonus_grows_it():
    moved = []
    for option in ("sigma_penalty", "entropy_coef"):
        rig = Rig("Pendulum-v1", policy_coef=0, **{option: 1})
        rig.iterate()
        moved.append(rig.model.distribution.log_std.item() + 0.5)
    assert moved[0] < 0 < moved[1]


@pytest.mark.parametrize("memory", [None, "lstm"])
def test_one_sample_batches_of_one_step_episodes_stay_finite(memory):
    rig = Rig(
        toy("Counter"), env_kwargs={"length": 1}, num_envs=1, rollout_steps=1, memory=memory, cost_limit=0
    )
    before = rig.algorithm.learner.weights.clone()
    rig.iterate(3)
    assert rig.algorithm.learner.weights.isfinite().all() and not torch.equal(
        rig.algorithm.learner.weights, before
    )


@pytest.mark.slow
@pytest.mark.parametrize("action", ["box", "discrete"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "relu", "shared_network": True, "normalize_obs": False, "cost_limit": 0},
        {"entropy_coef": 0.3, "sigma_penalty": 0.2, "policy_coef": 0.7, "value_clip": 0.01, "clip": 0.01},
        {"cost_limit": 0, "popart": True, "obs_clip": 0.5, "critic_hidden": [3]},
        {"algo": "a2c", "epochs": 1, "cost_limit": 0, "policy_coef": 0.5},
        {"critic": False, "minibatches": 30, "lr": 0.01},
    ],
)
def test_the_kernels_act_learn_and_log_as_torch_does(action, options):
    settings = {
        "optimizer": "torch.optim:SGD",
        "lr": 0.1,
        "hidden": [8, 5],
        "shards": 2,
        "epochs": 3,
    } | options
    fast, plain = (
        Rig(toy("Anything"), env_kwargs={"action": action}, kernels=use, **settings) for use in (True, False)
    )
    assert fast.ran_compiled() and not plain.ran_compiled()
    torch.testing.assert_close(fast.iterate(2)[0].actions, plain.iterate(2)[0].actions, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        fast.algorithm.learner.weights, plain.algorithm.learner.weights, atol=1e-4, rtol=0
    )
    logged, expected = fast.shards[0].metrics.entries, plain.shards[0].metrics.entries
    assert {name: row[1] for name, row in logged.items()} == pytest.approx(
        {k: v[1] for k, v in expected.items()}, abs=1e-3
    )


def test_held_steps_keep_the_log_probabilities_of_the_sigma_that_acted():
    rig = Rig(
        "Pendulum-v1",
        whole_episodes=True,
        max_episode_steps=12,
        num_envs=1,
        lr=0,
        epochs=1,
        minibatches=1,
        normalize_obs=False,
    )
    (first,) = rig.iterate()
    rig.model.distribution.log_std.data += 0.5
    rig.iterate()
    then, now = (
        torch.distributions.Normal(torch.as_tensor(first.outputs), np.exp(log_std)) for log_std in (-0.5, 0)
    )
    actions = torch.as_tensor(first.actions)
    log_ratio = now.log_prob(actions) - then.log_prob(actions)
    # Of the episode's twelve steps, the last four were taken by the policy as it is now.
    expected = (log_ratio.expm1() - log_ratio).sum().item() / 12
    assert expected > 0.05
    assert rig.shards[0].metrics.entries["policy/kl"][1] == pytest.approx(expected, rel=1e-4)


def test_steps_that_the_released_version_held_get_their_log_probabilities():
    rig = Rig("Pendulum-v1", whole_episodes=True, max_episode_steps=12)
    (rollout,) = rig.iterate()
    state = rig.shards[0].episodes.state_dict()
    held = state["carry"]["backlog"]
    del held["log_probs"]
    held |= {name: torch.from_numpy(held[name]) for name in ("actions", "outputs")}
    restored = EpisodeState.from_state_dict(state, rig.model).buffer.held
    assert restored["log_probs"] == pytest.approx(rollout.log_probs)
    assert isinstance(restored["actions"], np.ndarray)


def test_the_adaptive_rate_sees_the_effect_of_an_iterations_only_step():
    rig = Rig(
        "Pendulum-v1", algo="a2c", epochs=1, minibatches=1, lr=0.009, lr_schedule="adaptive", adaptive_kl=1e-5
    )
    rig.iterate(3)
    assert rig.algorithm.rate.value == pytest.approx(0.009 / 1.5**3)


def test_the_adaptive_rate_stays_put_in_iterations_without_samples():
    rig = Rig("Pendulum-v1", whole_episodes=True, lr=1e-3, lr_schedule="adaptive")
    rig.iterate(3)
    assert rig.algorithm.rate.value == 1e-3


@pytest.mark.parametrize("kernels", [True, False])
def test_a_time_limit_bootstraps_from_the_final_observation_and_not_the_next_episodes_first(kernels):
    """An episode of three steps that is cut has the one-step advantages of the start of a longer one."""
    options = {"gae_lambda": 0, "reward_scaler": "none", "num_envs": 1, "kernels": kernels}
    cut, longer = (
        estimate(Rig(toy(f"Counter(length={length}, ending='truncated')"), **options))[0].raw_advantages[:, 0]
        for length in (3, 8)
    )
    assert np.ptp(longer[:3]) > 0.01
    np.testing.assert_allclose(cut[:6], np.tile(longer[:3], 2), rtol=1e-6)
