"""Networks that an algorithm declares, and the examples that are built on them."""

import ast
import io
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import dppo
from dppo.algorithms import ALGORITHMS
from examples import gail, tqc
from examples.replay_awr import ReplayAwr
from tests.algorithms.test_continuous_q import COST, GAMMA
from tests.support import QUIET, ROOT, Rig, rows, toy, train_tiny

SAC = {"algo": "sac", "epochs": 1, "minibatches": 1, "warmup_steps": 0, "replay_batch": 16}
GAIL, TQC = f"{ROOT}/examples/gail.py:GAIL", f"{ROOT}/examples/tqc.py:TQC"


class Dynamics:
    """A model of the next observation from plain torch layers, with an optimizer and a target copy of its own."""

    def make_networks(self, body):
        size = body.interface.observations.fields["vector"].shape[0]
        layers = nn.Sequential(nn.Linear(size + body.action_size, 16), nn.ReLU(), nn.Linear(16, size))
        return {"model": dppo.Network(layers, trained_by="model_terms", lr=0.01, target_rate=0.25)}

    def model_terms(self, batch):
        guess = batch.networks["model"](torch.cat([batch.obs["vector"][:, -1], batch.action_features], 1))
        return {"model/error": (1.0, (guess - batch.next_obs["vector"][:, -1]).square().sum(1))}


class ModelledPpo(Dynamics, dppo.PPO):
    pass


class ModelledDqn(Dynamics, dppo.DQN):
    pass


class ModelledAwr(ReplayAwr):
    def make_networks(self, body):
        return {"echo": dppo.Network(body.make_network(1), trained_by="echo_terms", target_rate=0.5)}

    def update(self):
        super().update()
        self.gradient_step(self.echo_terms)

    def echo_terms(self, body, shard):
        obs = body.model.prepare({"vector": shard.buffer.sample(8, shard.rng("echo"))["obs/vector"]})
        return {"echo/error": (1.0, (body.networks["echo"](obs)[:, 0] - obs["vector"][:, 0, 0]).square())}


def rig_of(monkeypatch, algorithm, env="CartPole-v1", **options):
    monkeypatch.setitem(ALGORITHMS, options.setdefault("algo", "ppo"), algorithm)
    return Rig(env, **options)


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [
        (ModelledPpo, "CartPole-v1", {}),
        (ModelledDqn, "CartPole-v1", {"algo": "dqn", "warmup_steps": 0, "replay_batch": 8}),
        (ModelledAwr, "CartPole-v1", {}),
        (tqc.TQC, "Pendulum-v1", SAC),
    ],
)
def test_a_declared_network_learns_as_in_torch(monkeypatch, algorithm, env, options):
    options = options | {"shards": 2, "optimizer": "torch.optim:SGD", "lr": 0.01}
    ours, autograd = (rig_of(monkeypatch, algorithm, env, kernels=path, **options) for path in (True, False))
    first = {name: tensor.clone() for name, tensor in ours.algorithm.declared.tensors().items()}
    ours.iterate(2), autograd.iterate(2)
    learned = ours.algorithm.declared.tensors()
    torch.testing.assert_close(learned, autograd.algorithm.declared.tensors())
    assert ours.ran_compiled() and not any(torch.equal(first[name], learned[name]) for name in first)


def test_a_target_copy_moves_its_share_after_each_step(monkeypatch):
    rig = rig_of(monkeypatch, ModelledPpo, epochs=1, minibatches=1)
    network, target = rig.bodies[0].networks["model"][0], rig.bodies[0].targets["model"][0]
    first = network.weight.detach().clone()
    rig.iterate()
    assert (network.weight - first).abs().max().item() == pytest.approx(0.01, rel=0.01)  # Adam's first step
    torch.testing.assert_close(target.weight, 0.75 * first + 0.25 * network.weight.detach())


def test_a_network_with_its_own_optimizer_leaves_the_policy_alone(monkeypatch):
    plain, modelled = Rig("CartPole-v1"), rig_of(monkeypatch, ModelledPpo)
    plain.iterate(2), modelled.iterate(2)
    assert plain.model.sha256() == modelled.model.sha256()
    assert "model/error" in modelled.shards[0].metrics.entries


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda body: [nn.Linear(1, 1)], "must return a dict"),
        (lambda body: {"a": nn.Linear(1, 1)}, "'a' must be a dppo.Network"),
        (lambda body: {"a": dppo.Network(nn.Linear(1, 1), "critic_term")}, "Did you mean critic_terms"),
        (lambda body: {"a": dppo.Network(nn.Linear(1, 1), lr=0.1)}, "can't have an lr"),
        (lambda body: {"a": dppo.Network(nn.Linear(1, 1), target_rate=2)}, "at most 1"),
        (lambda body: {"a": dppo.Network(nn.Linear(1, 1).double())}, "float32"),
        (lambda body: {"a": dppo.Network(nn.Dropout(0.1))}, "dropout would be off"),
        (lambda body: {"a": dppo.Network(body.model.policy_head)}, "shares weights"),
    ],
)
def test_a_wrong_declaration_is_named(monkeypatch, declare, message):
    class Wrong(dppo.PPO):
        def make_networks(self, body):
            return declare(body)

    with pytest.raises(dppo.InputError, match=message):
        rig_of(monkeypatch, Wrong)


@pytest.mark.parametrize("example", [tqc, gail])
def test_an_example_is_short_and_uses_public_names_only(example):
    source = (ROOT / "examples" / example.__file__).read_text()
    nodes = list(ast.walk(ast.parse(source)))
    assert len(source.splitlines()) < 120 and "from dppo" not in source
    assert not [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_")]


def test_the_quantile_loss_is_least_at_the_quantiles():
    targets, predicted = 100 * torch.linspace(0, 1, 2001)[None], torch.tensor([[[12.5, 37.5, 62.5, 87.5]]])
    shifts = [0, *(sign * 2 * torch.eye(4)[index] for sign in (-1, 1) for index in range(4))]
    assert np.argmin([tqc.quantile_huber_loss(predicted + shift, targets).item() for shift in shifts]) == 0


@pytest.mark.slow
def test_tqc_reaches_the_solution_of_a_linear_quadratic_problem():
    options = {"hidden": [48, 48], "activation": "elu", "n_steps": 1, "lr": 3e-3, "lr_schedule": "linear"}
    options |= {"max_episode_steps": 2, "warmup_steps": 1000, "updates_per_step": 0.4, "steps": 10_000}
    options |= {"replay_batch": 64}
    env, algo = f"{ROOT}/tests/algorithms/test_continuous_q.py:Quadratic", f"{TQC}(quantiles=8, dropped=0)"
    dppo.train(env, algo=algo, gamma=GAMMA, out="run", target_entropy=-2.5, shards=1, **QUIET | options)
    p = max(np.roots([GAMMA, COST - GAMMA - GAMMA * COST, -COST]))
    policy = dppo.load_policy("run")
    for x in np.linspace(-1, 1, 5, dtype=np.float32):
        assert policy.act(x[None])[0] == pytest.approx(-GAMMA * p / (COST + GAMMA * p) * x, abs=0.08)
        assert policy.value(x[None]) == pytest.approx(-p * x * x, abs=0.15)


@pytest.mark.slow
def test_gail_follows_the_expert_against_the_envs_reward_and_keeps_to_its_file():
    np.savez("expert.npz", obs=[0, 1] * 20, actions=[1, 0] * 20)
    options = {"algo": f"{GAIL}(discriminator_lr=0.003)", "lr": 0.01, "gamma": 0.5}
    train_tiny(toy("Levers"), "run", steps=2000, **options)
    assert [dppo.load_policy("run").act(shown) for shown in (0, 1)] == [1, 0]
    assert rows("run")[-1]["episode/return_mean"] < rows("run")[0]["episode/return_mean"]
    np.savez("expert.npz", obs=[0, 1], actions=[0, 1])
    with pytest.raises(dppo.InputError, match="demonstrations have changed"):
        train_tiny(toy("Levers"), "run", steps=2400, **options)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Pendulum-v1", {}),
        ("Pendulum-v1", {"distribution": "beta"}),
        (toy("Anything(obs='vectors', action='nested')"), {}),
    ],
)
def test_demonstrations_of_the_policys_own_steps_read_as_its_batches(env, options):
    rig = Rig(env, **options)
    (rollout,), layout = rig.collect(), rig.interface
    actions, space = torch.tensor(rollout.actions[0]), layout.observations.space
    observations = [space.sample() for _ in actions]
    decoded = layout.actions.decode(rig.model.distribution.to_unit_range(actions).numpy())
    arrays = dict(named("actions", decoded))
    by_step = [dict(named("obs", obs)) for obs in observations]
    np.savez("expert.npz", **arrays, **{name: [step[name] for step in by_step] for name in by_step[0]})
    read = dppo.Demonstrations("expert.npz", rig.bodies[0])
    torch.testing.assert_close(read.action_features, rig.model.action_features(actions))
    assert np.array_equal(read.obs["vector"][:, 0], layout.observations.encode_each(observations)["vector"])


def named(name, value):
    if not isinstance(value, dict | tuple):
        return [(name, value)]
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return [pair for key, part in parts for pair in named(f"{name}.{key}", part)]


def archive(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def with_text_member():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as members:
        members.writestr("obs", "1, 2, 3")
        members.writestr("actions", "0")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"obs,action\n1,2", "as numpy.savez writes it"),
        (archive(obs=np.zeros((3, 4)), actions=[0, 1, 0])[:-40], "as numpy.savez writes it"),
        (with_text_member(), "obs has rows of"),
        (archive(obs=np.array([{}], object), actions=[0]), "plain arrays"),
        (
            archive(observations=np.zeros((3, 4)), actions=[0, 1, 0]),
            "needs the arrays 'obs' and 'actions', and has .'observations'",
        ),
        (archive(obs=np.zeros((3, 5)), actions=[0, 1, 0]), r"obs has rows of float64 \[5\]"),
        (archive(obs=np.zeros((4, 4)), actions=[0, 1, 0]), r"one row for each step, and have \[3, 4\]"),
        (archive(obs=np.zeros((0, 4)), actions=[]), "one row for each step"),
        (archive(obs=np.full((1, 4), np.nan), actions=[0]), "in row 0, .* is nan"),
        (archive(obs=np.zeros((2, 4)), actions=[0, 2]), "action in row 1 is 2"),
        (archive(obs=np.zeros((2, 4)), actions=[0.5, 1]), "action in row 0 is 0.5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_of_demonstrations_is_refused_with_the_cause(tmp_path, content, message):
    if content is not None:
        (tmp_path / "expert.npz").write_bytes(content)
    with pytest.raises(dppo.InputError, match=f"can't use the demonstrations in .*expert.npz: .*{message}"):
        dppo.Demonstrations(tmp_path / "expert.npz", Rig("CartPole-v1").bodies[0])
