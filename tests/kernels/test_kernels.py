"""The compiled kernels against exact values and torch. Whole runs are compared in tests/algorithms."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dppo
from dppo.kernels import library, optimizer
from dppo.maths import fixed_point
from dppo.nets.actor_critic import ACTOR, Sequences
from dppo.nets.layers import make_orthogonal, seeded
from dppo.optim.optimizers import Adam, adam_update
from tests.support import Rig, toy, train_tiny

SGD = {"optimizer": "torch.optim:SGD", "lr": 0.1, "shards": 2}


def outputs_of(model, inputs):
    return model.compiled.step({"vector": inputs[:, None]}, {}, None)["outputs"]


@pytest.mark.parametrize("hidden", [[1], [15, 17], [33, 64, 7], [130, 97], [300, 260], []])
def test_a_row_gets_torchs_numbers_and_the_same_bits_in_any_batch(hidden):
    model = Rig("Acrobot-v1", hidden=hidden, normalize_obs=False).model
    inputs = np.random.default_rng(0).normal(size=(203, 6)).astype(np.float32)
    whole = outputs_of(model, inputs)
    features = model.towers[ACTOR](Sequences({"vector": torch.tensor(inputs)[:, None]}))[0]
    np.testing.assert_allclose(whole, model.policy_head(features).detach(), atol=1e-7)
    parts = np.split(inputs, [1, 3, 6, 10, 15, 21, 28, 125])
    assert np.array_equal(np.concatenate([outputs_of(model, part) for part in parts]), whole)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("tanh", np.tanh),
        ("relu", lambda x: np.maximum(x, 0)),
        ("elu", lambda x: np.where(x > 0, x, np.expm1(x))),
    ],
)
def test_activations_are_within_a_few_last_bits_and_keep_a_nan(name, exact):
    model = Rig("Pendulum-v1", hidden=[1], activation=name, normalize_obs=False).model
    model.towers[ACTOR].mlp.layers[0].weight.data[:] = torch.tensor([1.0, 0, 0])
    model.policy_head.weight.data[:] = 1
    sizes = np.geomspace(1e-20, 80, 5000)
    inputs = np.zeros((10_002, 3), np.float32)
    inputs[:, 0] = [*sizes, *-sizes, 0, np.nan]
    np.testing.assert_allclose(outputs_of(model, inputs)[:, 0], exact(inputs[:, 0].astype(float)), rtol=4e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_kwargs", "options"),
    [
        ({"action": "box"}, {"memory": "gru", "memory_size": 19, "chunk_steps": 3, "cost_limit": 0}),
        ({"action": "discrete"}, {"memory": "lstm", "memory_size": 5, "shared_network": True, "hidden": []}),
        ({"action": "nested"}, {"activation": "elu", "entropy_coef": 0.2, "sigma_penalty": 0.1, "frames": 3}),
        ({"obs": "multi_discrete", "masks": True}, {"entropy_coef": 0.2, "frames": 2, "hidden": []}),
        ({"masks": True}, {"memory": "lstm", "overlap": True, "reset_mode": "rollout"}),
        ({}, {"num_envs": 30, "rollout_steps": 16, "minibatches": 1, "memory": "gru", "chunk_steps": 16}),
        ({"masks": True}, {"algo": "double-dqn", "warmup_steps": 0, "replay_batch": 210, "cost_limit": 0}),
        ({"obs": "robot", "action": "nested"}, {"frames": 2, "center_images": True, "activation": "gelu"}),
        (
            {"obs": "many"},
            {"algo": "option-critic", "frames": 2, "frame_encoder": "gru", "activation": "silu"},
        ),
        ({"action": "box"}, {"distribution": "squashed", "state_dependent_std": True, "feature_norm": True}),
        ({}, {"algo": "reinforce", "epochs": 1, "minibatches": 1, "rollout_steps": 60, "memory": "gru"}),
    ],
)
def test_they_act_and_learn_as_torch_does(env_kwargs, options):
    fast, plain = (
        Rig(toy("Anything"), env_kwargs=env_kwargs, kernels=use, **SGD | options) for use in (True, False)
    )
    torch.testing.assert_close(fast.iterate(3)[1].actions, plain.iterate(3)[1].actions, atol=1e-4, rtol=0)
    assert fast.ran_compiled() and fast.model.compiled
    torch.testing.assert_close(
        fast.algorithm.learner.weights, plain.algorithm.learner.weights, atol=1e-4, rtol=0
    )


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 1100), st.integers(-30, 30))
def test_the_exact_sums_have_numpys_bits(seed, count, size, exponent):
    rows = np.random.default_rng(seed).normal(size=(count, size)) * 10.0**exponent
    singles, totals = rows.astype(np.float32), np.ones((2, size), np.int64)
    scale = fixed_point.single_scale_for(float(np.abs(singles).max()), count)
    largest = [
        own.add_rows(singles, scale, total)
        for own, total in zip((optimizer, fixed_point), totals, strict=True)
    ]
    assert largest[0] == largest[1] and np.array_equal(*totals)
    digits = np.zeros((2, size * fixed_point.DIGITS), np.int64)
    fits = [own.add_digits(rows, total) for own, total in zip((optimizer, fixed_point), digits, strict=True)]
    assert fits[0] == fits[1] and (not fits[0] or np.array_equal(*digits))


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_the_exact_sums_report_what_is_not_finite(bad):
    rows = np.array([[1, 2], [bad, 3]])
    assert not np.isfinite(optimizer.add_rows(rows.astype(np.float32), 1.0, np.zeros(2, np.int64)))
    assert not optimizer.add_digits(rows, np.zeros(12, np.int64))


def test_adams_step_and_the_mean_have_numpys_bits():
    rng = np.random.default_rng(0)
    ours, total = rng.random((4, 50), np.float32), rng.integers(-(2**50), 2**50, 50)
    theirs = ours.copy()
    optimizer.adam_update(*ours, 0.3, 0.9, 0.99, 0.1, 0.01), adam_update(*theirs, 0.3, 0.9, 0.99, 0.1, 0.01)
    assert np.array_equal(ours, theirs)
    assert np.array_equal(optimizer.mean_of(total, 2**-40, 1 / 3), fixed_point.mean_of(total, 2**-40, 1 / 3))


def test_the_moments_of_an_unused_weight_never_become_subnormal():
    adam = Adam(torch.zeros(1), 1e-8)
    for step in range(1000):
        adam.step(torch.full((1,), float(step == 0)), 1e-3)
        assert not 0 < adam.mean.item() < np.finfo(np.float32).tiny
    assert adam.mean.item() == 0


@pytest.mark.parametrize("shape", [(64, 64), (3, 40), (40, 3), (8, 2, 3, 3)])
def test_first_weights_are_orthogonal(shape):
    with seeded(0, "test"):
        make_orthogonal(weight := torch.empty(shape), 2.0)
    torch.testing.assert_close(
        torch.linalg.svdvals(flat := weight.flatten(1)), torch.full((min(flat.shape),), 2.0)
    )


def test_kernels_that_are_older_than_their_source_are_not_used(monkeypatch, caplog):
    monkeypatch.setattr(library.zlib, "crc32", lambda _: 0)
    library.library.cache_clear(), library.why_unavailable.cache_clear()
    try:
        with pytest.raises(library.Unavailable, match="older than their source; install dppo again"):
            library.library()
        assert not Rig("CartPole-v1").algorithm.uses_kernels
    finally:
        library.library.cache_clear(), library.why_unavailable.cache_clear()
    assert "All runs in torch" in caplog.text


def test_a_policy_follows_its_weights_also_as_a_copy(tmp_path):
    train_tiny("Pendulum-v1", tmp_path / "run")
    policy, obs = dppo.load_policy(tmp_path / "run"), np.ones(3, np.float32)
    before = policy.act(obs)
    twin = copy.deepcopy(policy)
    assert twin.act(obs) == before
    twin.model.policy_head.weight.data.zero_()
    assert twin.act(obs) == pytest.approx(2 * twin.model.policy_head.bias.item())
    assert policy.act(obs) == before
    policy.model.policy_head.weight.data = twin.model.policy_head.weight.data
    assert policy.act(obs) == twin.act(obs)
    policy.model.policy_head = copy.deepcopy(dppo.load_policy(tmp_path / "run").model.policy_head)
    assert policy.act(obs) == before
