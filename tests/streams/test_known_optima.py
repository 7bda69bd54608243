"""With no option but the limit, a run ends near the best policy that keeps it."""

import pytest

import dppo
from benchmarks import constrained_tasks as tasks
from tests.policies import score
from tests.support import QUIET, ROOT, mostly_full, toy, train_tiny


def test_the_linear_program_finds_the_optima_that_are_plain():
    assert tasks.Throttle.best_return() == pytest.approx(12)
    assert tasks.Detour.best_return() == pytest.approx(20 - 7)  # the eighth step reaches the goal
    # The two safest crossings are always hurried over, and what is left of the limit goes to the third.
    assert tasks.Crossings.best_return() == pytest.approx(5 + (0.02 - 2.5 * 0.005) / 0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "algo", "steps"),
    mostly_full(
        [
            ("Throttle", "ppo", 200_000),
            ("Cruise", "ppo", 500_000),
            ("Throttle", "focops", 200_000),
            ("Throttle", "p3o", 200_000),
        ]
    ),
)
def test_the_default_policy_keeps_the_limit_and_is_near_the_best(name, algo, steps):
    task, options = getattr(tasks, name), QUIET | {"validate_every": steps // 2, "steps": steps}
    env = f"{ROOT}/benchmarks/constrained_tasks.py:{name}"
    dppo.train(env, out="run", algo=algo, cost_limit=task.limits, **options)
    result = score(policy := dppo.load_policy("run"), 400)
    assert policy.is_feasible and result["cost_mean"] <= 1.02 * task.limits[0]
    assert result["return_mean"] >= 0.9 * task.best_return()


def test_a_limit_that_cant_be_met_is_reported_with_the_lowest_cost(capsys):
    train_tiny(toy("Counter"), "run", cost_limit=5)
    said = capsys.readouterr().err
    assert "The limit on cost is not met" in said and "reached was 6," in said and "a limit of 5" in said
