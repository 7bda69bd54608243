"""Whoever changes a loss or a network gets the gradient of what they wrote, and never a kernel's."""

import pytest
import torch

import dppo
from dppo.algorithms import ALGORITHMS, ppo
from dppo.algorithms.dqn import Dqn
from dppo.nets.layers import Mlp
from dppo.nets.memory import Memory
from tests.support import ROOT, Rig, rows, toy, train_tiny

SGD = {"optimizer": "torch.optim:SGD", "lr": 0.1}
DQN = {"algo": "dqn", "warmup_steps": 0, "replay_batch": 8}


class Doubling:
    def policy_loss(self, log_probs, log_ratio, advantages):
        return 2 * super().policy_loss(log_probs, log_ratio, advantages)


class Mixed(Doubling, dppo.PPO):
    pass


class ShiftedValues(dppo.PPO):
    def value_of_step(self, outputs, buffer, batch):
        return outputs + 1


class Pessimist(Dqn):
    def next_values(self, batch):
        return super().next_values(batch) - 1


class SeesEverything(dppo.PPO):
    def actor_terms(self, batch):
        gap = batch.distribution.mode()[:, 0] - batch.obs["vector"][:, -1, 0]
        own = {"policy/copying": (5.0, gap.square()), "policy/value": (0.0, batch.values["reward"])}
        return super().actor_terms(batch) | own


class Renamed(dppo.PPO):
    pass


def learned(env="Pendulum-v1", **options):
    rig = Rig(env, **SGD | options)
    rig.iterate(2)
    return rig


def assert_follows_autograd(stock, **options):
    ours, autograd = (learned(numpy_path=path, **options).algorithm.learner.weights for path in (True, False))
    torch.testing.assert_close(ours, autograd, atol=1e-5, rtol=0)
    assert (ours - stock.algorithm.learner.weights).abs().max() > 1e-3


@pytest.mark.parametrize("changed", [Mixed, ShiftedValues, SeesEverything, Pessimist])
def test_a_subclass_or_mixin_that_changes_the_loss_changes_the_gradient(monkeypatch, changed):
    options = DQN | {"env": "CartPole-v1"} if changed is Pessimist else {"algo": "ppo"}
    stock = learned(**options)
    monkeypatch.setitem(ALGORITHMS, options["algo"], changed)
    assert learned(**options).gradient_note.endswith("because the loss is not a built-in one.")
    assert_follows_autograd(stock, **options)


@pytest.mark.parametrize(
    ("owner", "name", "edit", "options"),
    [
        (
            ppo,
            "clipped_surrogate",
            lambda ratio, advantages, clip: -(ratio * advantages.sum(-1)),
            {"clip": 1e-3},
        ),
        (ppo, "value_error", lambda values, returns, *_: (values - returns).abs(), {}),
        (dppo.PPO, "policy_loss", lambda self, log_probs, *_: -log_probs, {}),
        (Mlp, "forward", lambda self, x: 2 * self.layers(x), {}),
        (
            Memory,
            "_gru",
            lambda self, gates, hidden: (self.from_state(hidden + 1)[:, :4] + gates[:, :4],),
            {"memory": "gru", "memory_size": 4},
        ),
    ],
    ids=["surrogate", "value-loss", "policy-loss", "network", "memory"],
)
def test_an_edit_to_the_source_takes_effect_with_a_warning(monkeypatch, caplog, owner, name, edit, options):
    stock = learned(**options)
    monkeypatch.setattr(owner, name, edit)
    assert_follows_autograd(stock, **options)
    assert "has probably been edited" in caplog.text


def test_a_network_to_which_a_layer_was_added_runs_in_torch(monkeypatch, caplog):
    build = Mlp.__init__

    def with_a_norm(self, *arguments):
        build(self, *arguments)
        self.layers.append(torch.nn.LayerNorm(self.size))

    monkeypatch.setattr(Mlp, "__init__", with_a_norm)
    assert learned().algorithm.fast_gradient is None and "has probably been edited" in caplog.text


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Humanoid-v5", {"hidden": [512, 256, 128], "activation": "relu", "value_clip": 0.2}),
        ("Humanoid-v5", {"hidden": [256, 256], "log_std": -4, "cost_limit": 1, "normalize_obs": False}),
        ("Acrobot-v1", {"hidden": [64] * 5, "shared_network": True, "entropy_coef": 0.1}),
        ("Acrobot-v1", DQN | {"algo": "double-dqn", "hidden": [512, 512], "activation": "relu"}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_check_raises_no_false_alarm(env, options, seed):
    assert "NumPy kernels" in Rig(env, seed=seed, num_envs=1, **options).gradient_note


def test_a_subclass_of_ppo_keeps_its_presets_its_kernel_and_its_weights(tmp_path, capsys):
    options = {"preset": True, "log_level": "info", "steps": 80}
    stock = train_tiny("Pendulum-v1", tmp_path / "stock", **options)
    own = train_tiny("Pendulum-v1", tmp_path / "own", algo=f"{__file__}:Renamed", **options)
    assert own.weights_sha256 == stock.weights_sha256
    assert capsys.readouterr().out.count("Gradients come from NumPy kernels") == 2


def test_a_users_term_is_logged_and_learned_from(tmp_path):
    train_tiny("Pendulum-v1", tmp_path, algo=f"{__file__}:SeesEverything", lr=0.02, steps=1200)
    logged = [row["policy/copying_mean"] for row in rows(tmp_path)]
    assert logged[-1] < logged[0] / 10 and "policy/value_mean" in rows(tmp_path)[0]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (
            lambda batch: (1.0, batch.log_probs.mean()),
            r"'mine' has the shape \[\], and must have one value for each",
        ),
        (lambda batch: (1.0, batch.advantages), r"'mine' has the shape \[20, 1\]"),
        (lambda batch: batch.log_probs, "'mine' must be a pair"),
    ],
)
def test_a_term_of_the_wrong_shape_is_named(monkeypatch, term, message):
    class Wrong(dppo.PPO):
        def actor_terms(self, batch):
            return {"mine": term(batch)}

    monkeypatch.setitem(ALGORITHMS, "ppo", Wrong)
    with pytest.raises(dppo.InputError, match=message):
        learned()


def test_an_off_policy_algorithm_is_refused_what_it_would_ignore(tmp_path):
    algo = f"{ROOT}/examples/replay_awr.py:ReplayAwr"
    for options, message in (
        ({"memory": "gru"}, "can't train --memory"),
        ({"cost_limit": 1}, "reward alone"),
    ):
        with pytest.raises(dppo.InputError, match=message):
            train_tiny(toy("Counter"), tmp_path / "run", algo=algo, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_example_with_its_own_buffer_learns(tmp_path):
    options = {"steps": 4000, "lr": 0.01, "gamma": 0.5, "validate_every": 4000}
    train_tiny(toy("Levers"), tmp_path, algo=f"{ROOT}/examples/replay_awr.py:ReplayAwr", **options)
    assert [dppo.load_policy(tmp_path).act(shown) for shown in (0, 1)] == [0, 1]
