"""SAC and TD3 against exact answers."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.linalg import solve_discrete_are

import dppo
from dppo.algorithms.replay_batches import replay_of
from dppo.nets.continuous_q import TanhGaussian
from tests.support import QUIET, Rig, rows, toy, train_tiny

SAC = {"algo": "sac", "epochs": 1, "minibatches": 1, "warmup_steps": 0, "replay_batch": 16}
GAMMA, GAIN, COST = 0.8, 1.0, 0.5
each = pytest.mark.parametrize("algo", ["sac", "td3"])


class Quadratic(gymnasium.Env):
    """x' = x + a, and the reward is -(x^2 + COST a^2). No optimal action from a start is near a bound."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1.5, 1.5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1.2, 1.2, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        reward = -float(self.x[0] ** 2 + COST * action[0] ** 2)
        self.x = self.x + GAIN * action
        return self.x, reward, False, False, {}


@pytest.mark.slow
@each
def test_the_critics_and_the_policy_reach_the_solution_of_a_linear_quadratic_problem(algo):
    """Each episode is cut after two steps, so the values are right only if time limits bootstrap."""
    little_noise = {"target_entropy": -2.5} if algo == "sac" else {"target_noise": 0.01, "action_noise": 0.3}
    options = {
        "hidden": [48, 48],
        "activation": "elu",  # the kinks of ReLU critics move the best action by as much as the tolerance
        "n_steps": 1,
        "lr": 3e-3,
        "lr_schedule": "linear",
        "replay_batch": 128,
        "shards": 1,
    }
    options |= {"max_episode_steps": 2, "warmup_steps": 1000, "updates_per_step": 0.5, "steps": 16_000}
    dppo.train(f"{__file__}:Quadratic", algo=algo, gamma=GAMMA, out="run", **QUIET | little_noise | options)
    p = solve_discrete_are(math.sqrt(GAMMA), math.sqrt(GAMMA) * GAIN, 1, COST).item()
    k, policy = GAMMA * p * GAIN / (COST + GAMMA * p * GAIN**2), dppo.load_policy("run")
    tolerance = 0.09 if algo == "sac" else 0.06  # SAC's values also hold its negative entropy
    for x in np.linspace(-1, 1, 7, dtype=np.float32):
        assert policy.act(x[None])[0] == pytest.approx(-k * x, abs=0.05)
        assert policy.value(x[None]) == pytest.approx(-p * x * x, abs=tolerance)
        actions, model = -k * x + np.array([-0.3, 0.3], np.float32), policy.model
        inputs = model.prepare({"vector": np.full((2, 1, 1), x)})
        exact = -(x * x + COST * actions**2 + GAMMA * p * (x + GAIN * actions) ** 2)
        for twin in model.q_values(inputs, torch.tensor(actions[:, None] / 1.5).float())["reward"].T:
            values = twin * model.critics["reward"].unit
            np.testing.assert_allclose(values.detach(), exact, atol=tolerance)


def test_the_squashed_log_probability_is_torchs():
    rng = np.random.default_rng(0)
    outputs, noise = torch.tensor(rng.normal(0, 0.5, (50, 6))), torch.tensor(rng.normal(size=(50, 3)))
    actions, log_probs = TanhGaussian(3, -0.5).sample_with_log_prob(outputs, noise)
    normal = torch.distributions.Normal(outputs[:, :3], (outputs[:, 3:] - 0.5).exp())
    expected = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_probs, expected.log_prob(actions).sum(-1))


@each
def test_the_bootstrap_takes_the_lower_twin_of_the_target_network(algo):
    rig = Rig(
        toy("Anything(action='box')"), **SAC | {"algo": algo, "cost_limit": 1, "initial_temperature": 0.5}
    )
    rig.iterate()
    agent, shard = rig.algorithm, rig.shards[0]
    for critic, value in zip(agent.target_models[rig.bodies[0]].critic_list, (3.0, 2.0, 7.0), strict=True):
        critic.head.weight.data.zero_(), critic.head.bias.data.fill_(value)
    batch = rig.replay_batch(replay_of(shard).sample(9, 3, np.random.default_rng(0)))
    batch.noise, bonus = lambda size: torch.ones(9, size), torch.zeros(9)
    if algo == "sac":
        bonus = -rig.model.log_temperature.exp() * rig.model.sample(batch.next_obs, torch.ones(9, 3))[1]
    torch.testing.assert_close(agent.next_values(batch), {"reward": 2 + bonus, "cost": torch.full((9,), 7.0)})


@pytest.mark.slow
@each
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layer_norm": False, "activation": "tanh", "q_loss": "huber"},
        {"hidden": [40, 19], "cost_limit": 0.1, "multiplier_init": 1, "critic_keys": "secret", "frames": 2},
    ],
)
def test_the_kernel_trains_as_autograd_does(algo, options):
    env, options = (
        toy("Anything(obs='vectors', action='box')"),
        SAC | options | {"algo": algo, "optimizer_eps": 1e-3},
    )
    compiled, plain = (Rig(env, **options, shards=2, kernels=path) for path in (True, False))
    compiled.iterate(2), plain.iterate(2)
    assert compiled.ran_compiled()
    for ours, theirs in zip(compiled.algorithm.learners, plain.algorithm.learners, strict=True):
        torch.testing.assert_close(ours.weights, theirs.weights, atol=2e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "updates"), [(0.1, 11), (2, 220)])
def test_the_number_of_updates_follows_the_steps_after_the_warm_up(rate, updates):
    train_tiny("Pendulum-v1", "run", **SAC | {"warmup_steps": 50, "updates_per_step": rate})
    assert rows("run")[-1]["update/count"] == updates


@pytest.mark.slow
@each
@pytest.mark.parametrize("action", ["box16", "box64", "scalar", "small_int", "wide_int", "bool"])
def test_a_box_of_any_type_works(algo, action):
    train_tiny(toy(f"Anything(action={action!r})"), "run", **SAC | {"algo": algo, "steps": 80})
    policy = dppo.load_policy("run")
    assert policy.action_space.contains(policy.act(policy.observation_space.sample(), greedy=False))


@pytest.mark.slow
def test_weights_pass_to_a_run_of_the_same_kind_only():
    train_tiny("Pendulum-v1", "first", **SAC)
    train_tiny("Pendulum-v1", "second", **SAC | {"init_from": "first", "lr": 0, "steps": 40})
    first, second = (dppo.load_policy(run).model.parameters() for run in ("first", "second"))
    assert all(map(torch.equal, first, second))
    with pytest.raises(dppo.InputError, match="policies of different kinds"):
        train_tiny("Pendulum-v1", "third", init_from="first")


@pytest.mark.full
@each
def test_the_policy_exports_to_onnx(algo):
    from dppo.cli import main

    train_tiny(toy("Anything(action='small_int', goal=True)"), "run", **SAC | {"algo": algo, "her": True})
    assert (
        main(["export", "run", "--out", "policy.onnx"]) == 0
    )  # which holds the file's actions against the run's
