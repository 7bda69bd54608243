"""DQN and SARSA against the exact values of a small MDP, and their schedules against worked numbers."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

import dppo
from tests.support import Rig, mostly_full, rows, toy, train_tiny
from tests.toys import Ring

GAMMA = 0.7
TABULAR = {"hidden": [], "normalize_obs": False, "gamma": GAMMA, "n_steps": 1, "warmup_steps": 0, "epochs": 1}
TABULAR |= {"q_loss": "squared", "reward_scaler": "none", "lr": 0.05}
DQN = {"algo": "dqn", "warmup_steps": 0, "replay_batch": 16, "replay_size": 200}


def exact_values(policy):
    """The fixed point for `policy`, which gives each action's chance from the values."""
    q = np.zeros((3, 2))
    for _ in range(200):
        q = Ring.REWARDS + GAMMA * (Ring.NEXT >= 0) * (policy(q) * q).sum(1)[Ring.NEXT]
    return q


def epsilon_greedy(epsilon, allowed=True):
    return lambda q: (1 - epsilon) * np.eye(2)[np.where(allowed, q, -np.inf).argmax(1)] + epsilon / 2


def learned_values(run):
    policy = dppo.load_policy(run)
    critic, layout = policy.model.critics["reward"], policy.interface.observations
    inputs = policy.model.prepare(policy.interface.first_window(layout.encode_each([0, 1, 2])))
    with torch.no_grad():
        return (
            critic.in_scaled_units(critic(policy.model.towers["actor"].encoder(inputs))) * critic.unit
        ).numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"algo": "dqn", "target_every": 5},
        {"algo": "double-dqn", "target_every": 1, "target_rate": 0.2, "q_loss": "huber"},
        {"algo": "dqn", "target_every": 5, "popart": True, "kernels": False},
        {"algo": "dqn", "target_every": None, "reward_scaler": "return"},
    ],
    ids=["copy", "double-polyak", "popart", "scaled"],
)
def test_dqn_reaches_the_optimal_values_while_it_explores(tmp_path, options):
    settings = TABULAR | {"steps": 6000, "minibatches": 4, "epsilon_end": 1} | options
    train_tiny(toy("Ring"), tmp_path, **settings)
    optimal = exact_values(epsilon_greedy(0))
    np.testing.assert_allclose(learned_values(tmp_path), optimal, atol=0.02)
    policy = dppo.load_policy(tmp_path)
    assert [policy.act(state) for state in range(3)] == optimal.argmax(1).tolist()
    assert policy.value(1) == pytest.approx(optimal[1].max(), abs=0.02)


@pytest.mark.slow
def test_a_masked_action_is_neither_taken_nor_bootstrapped_from(tmp_path):
    allowed = np.array([[True, True], [True, True], [True, False]])
    settings = TABULAR | {"algo": "dqn", "steps": 6000, "minibatches": 4, "target_every": 5, "epsilon_end": 1}
    train_tiny(toy("Ring(forbidden=(2, 1))"), tmp_path, **settings)
    exact = exact_values(epsilon_greedy(0, allowed))
    np.testing.assert_allclose(learned_values(tmp_path)[allowed], exact[allowed], atol=0.01)
    assert min(row["episode/length_min"] for row in rows(tmp_path)) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "policy"),
    mostly_full(
        [
            ({"epsilon_start": 0.6, "epsilon_end": 0.6}, epsilon_greedy(0.6)),
            ({"epsilon_start": 0.6, "epsilon_end": 0.6, "n_steps": 3}, epsilon_greedy(0.6)),
            (
                {"exploration": "boltzmann", "temperature_start": 2, "temperature_end": 2},
                lambda q: softmax(q / 2, 1),
            ),
        ]
    ),
    ids=["epsilon", "three-step", "boltzmann"],
)
def test_sarsa_reaches_the_values_of_its_exploring_policy(tmp_path, options, policy):
    # In rollouts of one step, every next action lies in the following rollout.
    sizes = {"num_envs": 512, "rollout_steps": 1, "minibatches": 1, "steps": 200_000, "log_every": 10**6}
    train_tiny(toy("Ring"), tmp_path, algo="sarsa", **TABULAR | sizes | options)
    exact = exact_values(policy)
    assert np.abs(exact - exact_values(epsilon_greedy(0))).max() > 0.35
    np.testing.assert_allclose(learned_values(tmp_path), exact, atol=0.04)


@pytest.mark.parametrize(("algo", "expected"), [("dqn", 7.0), ("double-dqn", 4.0)])
def test_double_dqn_lets_the_online_network_choose(algo, expected):
    rig = Rig(toy("Counter"), **DQN | TABULAR | {"algo": algo, "gamma": 0.5, "lr": 0})
    rig.iterate()
    for network, values in (
        (rig.model, [3.0, 1.0]),
        (rig.algorithm.target_models[rig.bodies[0]], [6.0, 12.0]),
    ):
        head = network.critics["reward"].head
        head.weight.data.zero_()
        head.bias.data.copy_(torch.tensor(values))
    first_step, last_step = 0, 2 * rig.config.num_envs
    batch = rig.replay_batch(np.array([first_step, last_step]))
    assert rig.algorithm.td_targets(batch)["reward"].tolist() == [expected, 1.0]


@pytest.mark.parametrize("q_loss", ["huber", "squared"])
@pytest.mark.parametrize("algo", ["double-dqn", "sarsa"])
def test_the_kernels_follow_autograd(algo, q_loss):
    options = DQN | {"algo": algo, "q_loss": q_loss, "cost_limit": 1, "popart": True, "shards": 2}
    fast, slow = (Rig(toy("Anything"), kernels=path, optimizer_eps=1e-3, **options) for path in (True, False))
    before = fast.algorithm.learner.weights.clone()
    for rig in (fast, slow):
        rig.iterate(2)
    assert fast.ran_compiled() and not slow.ran_compiled()
    assert (fast.algorithm.learner.weights - before).abs().max() > 1e-3
    torch.testing.assert_close(
        fast.algorithm.learner.weights, slow.algorithm.learner.weights, atol=1e-4, rtol=0
    )
    for name in ("reward/value_loss", "cost/value_loss", "reward/q"):
        assert fast.shards[0].metrics.entries[name] == pytest.approx(
            slow.shards[0].metrics.entries[name], abs=1e-3
        )


def test_the_target_network_moves_only_when_due():
    rig = Rig("CartPole-v1", **DQN, minibatches=1, epochs=1, target_every=2, target_rate=0.25)
    algorithm = rig.algorithm
    first, (target,) = algorithm.learner.weights.clone(), algorithm.target_weights
    rig.iterate()
    assert torch.equal(target.weights, first) and not torch.equal(algorithm.learner.weights, first)
    rig.iterate()
    torch.testing.assert_close(target.weights, 0.75 * first + 0.25 * algorithm.learner.weights)


def test_warm_up_and_rounds_follow_the_global_steps(tmp_path):
    options = {"warmup_steps": 100, "minibatches": 3, "epochs": 2, "shards": 2, "steps": 200, "log_every": 40}
    train_tiny("CartPole-v1", tmp_path, **DQN | options, exploration_length=160, epsilon_end=0.2)
    assert [row["update/count"] for row in rows(tmp_path)] == [0, 0, 6, 12, 18]
    assert [row["exploration/epsilon"] for row in rows(tmp_path)] == pytest.approx([1, 1, 0.4, 0.2, 0.2])


def test_a_batch_is_shared_out_by_the_shards_envs():
    rig = Rig("CartPole-v1", **DQN | {"replay_batch": 3, "minibatches": 5, "shards": 3})
    rig.iterate()
    sizes = np.array([[len(batch) for batch in rig.algorithm.sample(s, s.buffer)] for s in rig.shards])
    assert sizes.sum(0).tolist() == [3] * 5 and sizes.sum(1).tolist() == [6, 6, 3]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exploration_clock": "global"}, [0.7, 0.35]),  # 20 and 10 episodes
        ({"exploration_clock": "body"}, [0.8, 0.45]),
        ({"exploration_clock": "body", "exploration_unit": "steps"}, [0.6, 0.3]),
    ],
)
def test_each_body_explores_by_its_own_line(options, expected):
    lines = {
        "epsilon_start": [1, 0.5],
        "epsilon_end": 0,
        "exploration_length": 100,
        "exploration_unit": "episodes",
    }
    rig = Rig([toy("Counter(length=2)"), toy("Counter(length=4)")], **DQN | lines | options, hidden=[4, 4])
    rig.iterate()
    assert [float(body.model.distribution.epsilon) for body in rig.bodies] == pytest.approx(expected)


@pytest.mark.parametrize(("epsilon", "temperature"), [(0.3, 0.0), (0.0, 2.0)])
def test_actions_are_drawn_with_the_stated_chances(epsilon, temperature):
    policy = Rig(toy("Anything"), **DQN).model.distribution
    policy.epsilon.fill_(epsilon)
    policy.temperature.fill_(temperature)
    values = policy.masked(torch.tensor([[1.0, 9.0, 3.0, 2.0]]), torch.tensor([[True, False, True, True]]))
    exact = [0.1, 0, 0.8, 0.1] if epsilon else softmax([0.5, -np.inf, 1.5, 1])
    noise = torch.from_numpy(policy.draw_noise(np.random.default_rng(0), (20_000,)))
    drawn = policy.sample(values.expand(len(noise), -1), noise)[:, 0].long()
    np.testing.assert_allclose(policy.probs(values)[0], exact, atol=1e-6)
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / len(noise), exact, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("obs", "action"),
    [("nested", "multi_discrete"), ("robot", "multi_binary"), ("many", "text"), ("box", "one")],
)
def test_any_observation_and_any_discrete_action(tmp_path, obs, action):
    window = {"frames": 2, "frame_encoder": "gru", "memory_size": 4}
    train_tiny(toy("Anything"), tmp_path, **DQN | window, env_kwargs={"obs": obs, "action": action})
    policy = dppo.load_policy(tmp_path)
    seen = policy.observation_space.sample()
    assert policy.action_space.contains(policy.act(seen)) and np.isfinite(policy.value(seen))
    assert rows(tmp_path)[-1]["update/count"] == 16


@pytest.mark.slow
@pytest.mark.parametrize("cost_critic", mostly_full([True, False]))
def test_a_constraint_turns_dqn_from_the_costly_lever(tmp_path, cost_critic):
    options = DQN | {
        "steps": 8000,
        "lr": 0.01,
        "gamma": 0.5,
        "target_every": 10,
        "epsilon_end": 0,
        "n_steps": 1,
    }
    actions = []
    for limit in (5, 0):
        run = tmp_path / str(limit)
        train_tiny(
            toy("Levers(temptation=True)"),
            run,
            cost_limit=limit,
            cost_critic=cost_critic,
            pid_ki=0.05,
            **options,
        )
        actions.append([dppo.load_policy(run).act(shown) for shown in (0, 1)])
    assert actions == [[2, 2], [0, 1]]


@pytest.mark.slow
def test_fine_tuning_starts_both_networks_from_the_donor(tmp_path):
    train_tiny("CartPole-v1", tmp_path / "donor", **DQN, seed=1)
    train_tiny(
        "CartPole-v1", tmp_path / "heir", **DQN, lr=0, normalize_obs=True, init_from=tmp_path / "donor"
    )
    donor, heir = (dppo.load_policy(tmp_path / name).model for name in ("donor", "heir"))
    assert all(map(torch.equal, donor.parameters(), heir.parameters()))
    with pytest.raises(dppo.InputError, match="learn different things"):
        train_tiny("CartPole-v1", tmp_path / "other", init_from=tmp_path / "donor")


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        ("Pendulum-v1", {}, "needs discrete actions.*Use --algo ppo"),
        (toy("Anything(action='nested')"), {"algo": "double-dqn"}, "needs discrete actions"),
        (toy("Anything(action='small_int')"), {}, "has 65,536"),
        ("CartPole-v1", {"memory": "gru"}, "--frames 4 --frame-encoder gru"),
        ("CartPole-v1", {"warmup_steps": 160}, "leaves none of the 160 steps"),
        ("CartPole-v1", {"exploration_unit": "episodes"}, "set --exploration-length"),
        ("CartPole-v1", {"epsilon_end": [0.1, 0.2]}, "--epsilon-end has 2 values"),
        ("CartPole-v1", {"algo": "double-dqn", "target_every": None}, "needs a target network"),
        ("CartPole-v1", {"replay_size": "1000G"}, r"largest part is replay \(--replay-size\)"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(tmp_path, env, options, cause):
    with pytest.raises(dppo.InputError, match=cause):
        train_tiny(env, tmp_path / "run", **DQN | options)
    assert not (tmp_path / "run").exists()


def test_sarsa_needs_discrete_actions_too():
    with pytest.raises(dppo.InputError, match="needs discrete actions"):
        train_tiny(toy("Anything(action='nested')"), "run", algo="sarsa", epochs=1)
