"""Each loss's sampled gradient on a tiny MDP against the exact gradient of the expected return."""

import numpy as np
import pytest
import torch

import dppo
from dppo.maths.episodes import standardized_by_episode
from tests.support import Rig, rows, toy, train_tiny
from tests.toys import TinyMdp

REWARDS = torch.tensor(TinyMdp.REWARDS).float()
EXACT = {"num_envs": 60_000, "rollout_steps": 2, "epochs": 1, "minibatches": 1, "hidden": [], "gamma": 1}
EXACT |= {"optimizer": "torch.optim:SGD", "lr": 1, "max_grad_norm": None, "entropy_coef": 0}
EXACT |= {"normalize_advantages": "none", "reward_scaler": "none"}


def tabular_rig(**options):
    """With one-hot states and no hidden layer, a head's weights are a table `[outputs, states]`."""
    rig = Rig(toy("TinyMdp"), **EXACT | options)
    table = rig.model.policy_head.weight
    table.data.copy_(0.7 * torch.randn(table.shape, generator=torch.Generator().manual_seed(0)))
    return rig, table.detach().clone().requires_grad_()


def assert_step_follows(rig, table, expected_return):
    (exact,) = torch.autograd.grad(expected_return, table)
    rig.iterate()
    steps_of_an_episode = 2
    torch.testing.assert_close(
        steps_of_an_episode * (rig.model.policy_head.weight - table), exact, atol=0.008, rtol=0
    )
    assert exact.abs().max() > 0.08


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "ppo"},
        {"algo": "reinforce", "critic": False},
        {"algo": "reinforce"},
        {"algo": "a3c"},
        {"algo": "a2c", "gae_lambda": 0.5},
        {"algo": "a2c", "advantage": "nstep", "n_steps": 1, "critic_lr": 0.1},
    ],
)
def test_the_gradient_is_the_exact_one(options):
    rig, table = tabular_rig(**options)
    policy = table.T.softmax(-1)
    later = (policy[1:] * REWARDS[1:]).sum(-1)
    first = (policy[0] * (REWARDS[0] + later)).sum()
    if options["algo"] in (
        "ppo",
        "a2c",
    ):  # bootstraps are unbiased only with true values; baselines may be anything
        rig.model.critics["reward"].head.weight.data.copy_(torch.cat([first[None], later])[None])
    assert_step_follows(rig, table, first)


@pytest.mark.parametrize(("loss", "cost"), [("ppo", 0.0), ("a2c", 0.5)])
def test_option_critics_three_gradients_are_the_exact_ones(loss, cost):
    options = {"options": 2, "option_loss": loss, "deliberation_cost": cost, "termination_coef": 1}
    rig, table = tabular_rig(algo="option-critic", option_entropy_coef=0, **options)
    within, over, ending = rig.model.distribution.split(table.T)
    within, mu, beta = within.softmax(-1), over.softmax(-1), ending.sigmoid()
    later = (within[1:] * REWARDS[1:, None]).sum(-1)  # Q [state, option]
    on_arrival = (1 - beta[1:]) * later + beta[1:] * ((mu[1:] * later).sum(-1, keepdim=True) - cost)
    first = (within[0] * (REWARDS[0] + on_arrival.T)).sum(-1)
    q = torch.cat([first[None], later]).T.detach()
    rig.model.critics["reward"].head.weight.data.copy_(q)
    assert_step_follows(rig, table, (mu[0] * first).sum())
    # True values are a fixed point only if each switch is charged once.
    torch.testing.assert_close(rig.model.critics["reward"].head.weight, q, atol=0.004, rtol=0)


@pytest.mark.slow
def test_normalizing_the_termination_advantage_doesnt_cancel_the_deliberation_cost(tmp_path):
    durations = []
    for cost in (0, 50):
        train_tiny(
            "Pendulum-v1",
            tmp_path / str(cost),
            algo="option-critic",
            deliberation_cost=cost,
            lr=0.02,
            steps=1200,
            termination_coef=1,
            policy_coef=0,
            option_coef=0,
            gamma=0.5,
        )
        durations.append(
            np.mean([row.get("option/duration_mean", 40) for row in rows(tmp_path / str(cost))[-10:]])
        )
    assert durations[1] > 2 * durations[0]


def test_options_start_afresh_in_each_episode_and_their_use_and_duration_are_logged():
    rig = Rig(toy("Counter"), algo="option-critic", options=3, lr=0)
    rig.model.policy_head.bias.data[-3:] = -50  # no option ever ends
    (rollout,) = rig.iterate(3)
    _, previous, chose = rig.model.distribution.choices(torch.from_numpy(rollout.actions))
    assert (chose.numpy() == rollout.starts[:-1]).all() and (chose == (previous < 0)).all()
    logged = rig.shards[0].metrics.entries
    assert logged["option/duration"][1:] == (3, 0, 3, 3)
    assert sum(logged[f"option/use_{index}"][1] for index in range(3)) == pytest.approx(1)


def test_the_saved_policy_carries_its_option(tmp_path):
    train_tiny("CartPole-v1", tmp_path, algo="option-critic", steps=40)
    policy, obs = dppo.load_policy(tmp_path), np.zeros(4)
    policy.model.policy_head.bias.data[-8:] = torch.tensor([0, 0, 50, 0] + [-50] * 4)
    assert policy.option is None
    policy.act(obs)
    policy.model.policy_head.bias.data[-8] = 99
    policy.act(obs, greedy=False)
    assert (
        policy.option == 2
        and policy.probabilities(obs).sum() == pytest.approx(1)
        and np.isfinite(policy.value(obs))
    )
    policy.reset()
    policy.act(obs)
    assert policy.option == 0


@pytest.mark.parametrize("rollout_steps", [1, 2, 7])
def test_reinforce_sees_each_episode_whole_and_once_however_rollouts_cut_it(rollout_steps):
    options = {
        "gamma": 0.5,
        "reward_scaler": "none",
        "critic": False,
        "num_envs": 1,
        "env_kwargs": {"length": 5},
    }
    rig, seen = Rig(toy("Counter"), algo="reinforce", epochs=1, rollout_steps=rollout_steps, **options), []
    for _ in range(14 // rollout_steps):
        (buffer,) = rig.advantages(rig.collect())
        seen += buffer.raw_advantages[buffer.rollout.valid.ravel(), 0].tolist()
    assert seen == [1.9375, 1.875, 1.75, 1.5, 1] * 2
    assert rig.shards[0].metrics.entries["episode/discounted_return"][1:3] == (1.9375, 0)


def test_a_recurrent_baseline_doesnt_depend_on_where_rollouts_end():
    losses = []
    for steps in (10, 2):
        options = {
            "memory": "gru",
            "lr": 0,
            "normalize_obs": False,
            "reward_scaler": "none",
            "minibatches": 1,
        }
        rig = Rig(
            toy("Counter"),
            env_kwargs={"length": 5},
            algo="reinforce",
            epochs=1,
            rollout_steps=steps,
            **options,
        )
        rig.iterate(10 // steps)
        losses.append(rig.shards[0].metrics.entries["reward/value_loss"][1])
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_standardizing_by_episode():
    values, ended = (
        np.array([[1.0], [3], [7], [10], [30], [99]]),
        np.array([[0], [1], [1], [0], [1], [0]], bool),
    )
    valid = np.arange(6)[:, None] < 5
    assert standardized_by_episode(values, valid, ended)[:5, 0].tolist() == [-1, 1, 7, -1, 1]


def test_critics_with_their_own_optimizer_take_their_own_steps():
    rig = Rig("CartPole-v1", algo="a2c", epochs=1, optimizer="adam", critic_lr=0.01, critic_steps=3)
    rig.iterate()
    actor, critic = rig.algorithm.learner, rig.algorithm.critic_learner
    assert (actor.optimizer.steps, critic.optimizer.steps) == (2, 6)
    assert set(actor.parameters) == set(rig.model.parameters()) - set(critic.parameters)


def test_algorithms_bring_their_defaults_even_without_presets():
    config = dppo.Config(env="a", algo="A3C")
    assert (config.epochs, config.rollout_steps, config.advantage) == (1, 5, "returns")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algo": "a2c", "epochs": 4}, "takes --epochs 1"),
        ({"algo": "reinforce", "advantage": "gae"}, "use --algo a2c"),
        ({"algo": "reinforce", "critic": False, "popart": True}, "PopArt rescales a critic"),
        ({"algo": "option-critic", "critic": False}, "needs a critic"),
        ({"normalize_advantages": "episode"}, "--whole-episodes"),
        ({"critic_lr": 0.1, "shared_network": True}, "one optimizer"),
        ({"algo": toy("Counter")}, "subclass of dppo.PolicyGradient"),
    ],
)
def test_combinations_without_meaning_are_refused_with_the_reason(tmp_path, options, message):
    with pytest.raises(dppo.InputError, match=message):
        dppo.train("CartPole-v1", out=tmp_path / "run", **options)
