"""Under a cost limit, the policy that a user gets is one that new episodes have shown to keep it."""

import numpy as np
import onnxruntime
import pytest
from scipy.stats import ks_2samp

import dppo
from dppo.training.evaluation import feasibility
from dppo.training.evaluation.episodes import Episodes
from tests.envs.reading import answer, ordinary, printed
from tests.policies import lively_state, save
from tests.support import mostly_full, rows, toy, train_tiny

OBS = np.zeros(1, np.float32)


def share_that_passes(mean_cost):
    config, rng = dppo.Config(env="any", cost_limit=5), np.random.default_rng(0)

    def play(count):
        totals = np.stack([np.ones(count), np.zeros(count), rng.normal(mean_cost, 4, count)], 1)
        return Episodes(totals, np.zeros(count, bool), [])

    return np.mean(
        [bool(feasibility.verdict(feasibility.trial(play, config, 0), config, 0)) for _ in range(3000)]
    )


def test_a_trial_seldom_passes_a_policy_at_the_limit_and_nearly_always_one_well_below():
    assert share_that_passes(7.5) == 0 and share_that_passes(5) <= 0.015 and share_that_passes(3) > 0.97


@pytest.mark.slow
def test_the_default_policy_is_the_best_feasible_one_and_its_graph_samples(capsys):
    """With no multiplier, the policy bets ever more often: from 5 times an episode, past the limit, to 10."""
    options = {"cost_limit": 7.5, "multiplier": "fixed", "multiplier_init": 0, "lr": 0.02, "gamma": 0}
    info = train_tiny(
        ordinary("Gamble"), "run", steps=1200, validate_every=80, validation_episodes=3, **options
    )
    best, latest = dppo.load_policy("run"), dppo.load_policy("run", "latest")
    assert best.is_feasible and best.steps == info.best["steps"] < latest.steps
    chance = best.probabilities(OBS)[1]
    assert 0.5 < chance < 0.75 < latest.probabilities(OBS)[1]
    assert all(
        row["validation/trial/episodes"] >= 64 for row in rows("run") if row.get("validation/feasible")
    )
    assert (
        answer(capsys, "eval", "run")["steps"]
        == answer(capsys, "export", "run", "--out", "a.onnx")["steps"]
        == best.steps
    )
    (bets,) = onnxruntime.InferenceSession("a.onnx").run(None, {"obs": np.zeros((100_000, 1), np.float32)})
    assert bets.mean() == pytest.approx(chance, abs=0.01)
    said = printed(capsys, "export", "run", "--greedy", "--out", "greedy.onnx", code=2)
    assert "the greedy policy is not shown to keep the cost limits" in said


@pytest.mark.slow
def test_without_a_feasible_policy_an_export_must_be_asked_for_by_name(capsys):
    train_tiny(toy("Counter"), "run", cost_limit=5, validate_every=80)
    assert "--checkpoint latest" in printed(capsys, "export", "run", code=2)
    assert "is known to keep the cost limits" in printed(capsys, "eval", "run")
    assert answer(capsys, "export", "run", "--checkpoint", "latest")["steps"] == 160


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    mostly_full(
        [
            {"distribution": "beta"},
            {},
            {"distribution": "squashed", "state_dependent_std": True},
            {"algo": "option-critic"},
            {"algo": "sac", "epochs": 1, "minibatches": 1, "warmup_steps": 0},
        ]
    ),
)
def test_a_graph_that_samples_has_the_policys_distribution(tmp_path, capsys, options):
    file = save(lively_state("Pendulum-v1", evaluation="sampled", **options), tmp_path / "policy")
    answer(capsys, "export", file, "--out", "policy.onnx")
    policy, session, obs = (
        dppo.load_policy(file),
        onnxruntime.InferenceSession("policy.onnx"),
        np.float32([1, 0, 0]),
    )
    feed = {port.name: np.zeros((4000, *port.shape[1:]), np.float32) for port in session.get_inputs()}
    of_graph = session.run(["action"], feed | {"obs": np.tile(obs, (4000, 1))})[0][:, 0]
    of_policy = [(policy.reset(seed), policy.act(obs)[0])[1] for seed in range(1000)]
    assert ks_2samp(of_graph, of_policy).pvalue > 1e-6
