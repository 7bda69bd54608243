"""The env's own scores, wherever a return is shown; and limits on the cost of a step."""

import numpy as np
import pytest

import dppo
from dppo.training.evaluation.scores import metric_name, standing
from tests.envs.reading import answer, env, printed
from tests.support import Rig, rows, train_tiny

VALIDATED = {
    "validate_every": 40,
    "validation_episodes": 20,
    "evaluation": "sampled",
    "lr": 0.3,
    "steps": 400,
}


@pytest.mark.slow
def test_the_unclipped_score_and_success_are_shown_everywhere(tmp_path, capsys):
    flags = ["--steps", 256, "--num-envs", 4, "--rollout-steps", 16, "--no-video"]
    lines = printed(
        capsys, "train", env("clipped_game"), *flags, "--out", run := tmp_path / "runs" / "a"
    ).splitlines()
    for start in ("100%", "validation at"):
        line = next(line for line in lines if line.startswith(start))
        assert "episode/r 80" in line and "success" in line
    validation = answer(capsys, "info", run)["validation"]
    assert (validation["return_mean"], validation["final_info/episode/r_mean"]) == (8, 80)
    assert rows(run)[-1]["validation/final_info/success_mean"] == validation["final_info/success_mean"]
    assert answer(capsys, "eval", run)["final_info"]["episode/r"] == 80
    for command in (("eval", run), ("info", run), ("info", run.parent)):
        assert all(word in printed(capsys, *command) for word in ("episode/r", "success", "80"))
    assert "validation/info/misses" in printed(capsys, "info", run)
    printed(capsys, "report", run.parent, "--out", tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text()
    assert "validation/final_info/success_mean" in page and "final_info/episode/r_mean" in page
    sweep = ["sweep", env("clipped_game"), *flags, "--seeds", 1, "--out", tmp_path / "sweep"]
    assert "validation episode/r 80" in printed(capsys, *sweep)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "name", "pick"),
    [("success", "final_info/success_mean", max), ("min:info/misses", "info/misses_mean", min)],
)
def test_the_best_checkpoint_is_chosen_by_the_named_score(tmp_path, metric, name, pick):
    info = train_tiny(env("Game"), tmp_path, **VALIDATED, best_metric=metric)
    scores = {row["steps"]: row[f"validation/{name}"] for row in rows(tmp_path)}
    best = max(steps for steps, score in scores.items() if score == pick(scores.values()))
    assert info.best["steps"] == dppo.load_policy(tmp_path, "best").steps == best
    assert best < info.steps  # by the return, which never changes, the last would be the best


@pytest.mark.slow
def test_a_success_that_is_reported_only_when_true_counts_as_zero_elsewhere(tmp_path, capsys):
    options = VALIDATED | {"num_envs": 20, "shards": 2, "lr": 0, "steps": 320, "best_metric": "max:margin"}
    train_tiny(env("Taciturn"), tmp_path, **options)
    assert "final_info/margin_mean covers only the" in capsys.readouterr().err
    for row in rows(tmp_path):
        for name in (
            "final_info/{}_mean",
            "final_info/{}_std",
            "final_info/{}_min",
            "validation/final_info/{}_mean",
        ):
            assert row[name.format("success")] == pytest.approx(row[name.format("won")])
    scores = answer(capsys, "eval", tmp_path, "--episodes", 40)["final_info"]
    assert 0 < scores["success"] == scores["won"] < 1 and scores["margin"] == 3


def test_a_metric_may_be_named_as_any_output_names_it_and_the_return_breaks_ties():
    names = ("success", "final_info/success", "validation/final_info/success_mean", "min:success")
    assert set(map(metric_name, names)) == {"final_info/success_mean"}
    row = {"final_info/success_mean": 1.0, "return_mean": 2.0}
    assert (
        standing(row, "success")
        > standing(row | {"return_mean": 1.0}, "success")
        > standing({"return_mean": 9}, "success")
    )


@pytest.mark.slow
def test_a_misspelt_metric_is_refused_before_training(tmp_path, capsys):
    with pytest.raises(dppo.InputError, match="Did you mean success"):
        train_tiny(env("Game"), tmp_path, **VALIDATED, best_metric="sucess")
    assert (
        train_tiny(env("Game"), tmp_path, **VALIDATED, best_metric="final_info/jackpot").best["steps"] == 400
    )
    assert "Until it has, the return picks the best" in capsys.readouterr().err


def test_a_clipped_reward_is_learned_from_and_the_whole_one_is_logged():
    rig = Rig(env("Game"), reward_clip=2, reward_scaler="none")
    (signal,) = rig.streams[0].observe(rig.shards, rollouts := rig.collect())
    assert set(signal.ravel()) == {2} and set(rollouts[0].episodes[:, 1]) == {80}


def test_a_limit_on_a_step_is_held_against_the_mean_step():
    rig = Rig(env("Treadmill"), cost_limit=0.25, cost_per="step", cost_scaler="none")
    (signal,) = (constraint := rig.streams[1]).observe(rig.shards, rollouts := rig.collect())
    costs = rollouts[0].signals[..., 1]
    assert constraint.gauge.state.cost == pytest.approx(costs.mean()) and np.array_equal(signal, costs - 0.25)


@pytest.mark.slow
def test_a_policy_learns_to_keep_the_cost_of_a_step_without_falling(tmp_path, capsys):
    options = {"num_envs": 16, "rollout_steps": 32, "steps": 80_000, "lr": 0.01, "validate_every": 80_000}
    train_tiny(
        env("Treadmill"),
        tmp_path / "run",
        **options,
        cost_limit=0.3,
        cost_per="step",
        cost_margin=0.25,
        pid_ki=0.05,
    )
    scores = answer(capsys, "eval", tmp_path / "run", "--episodes", 200)
    assert scores["cost_per_step"] == sum(scores["costs"]["cost"]) / sum(scores["lengths"])
    assert 0.15 < scores["cost_per_step"] < 0.3 and scores["meets_limits"] and scores["length_mean"] > 19
    over = np.array(scores["costs"]["cost"]) > 0.3 * np.array(scores["lengths"])
    assert scores["violation_rate"] == over.mean()
    printed(capsys, "report", tmp_path / "run", "--out", tmp_path / "report")
    assert "cost/step_mean" in (tmp_path / "report" / "index.html").read_text()
