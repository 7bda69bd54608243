from types import SimpleNamespace

import numpy as np
import pytest

import dppo
from dppo.parallel.reductions import Reducer
from dppo.parallel.statistics import MetricAccumulator
from dppo.parallel.world import World
from dppo.streams.constraint import constraint_for
from dppo.streams.pid import Gains, Pid
from tests.policies import score
from tests.support import QUIET, Rig, mostly_full, rows, toy, train_tiny


def test_pid_worked_numbers():
    pid = Pid(Gains(kp=1, ki=0.5, kd=2, delay=1, smoothing=0.5, most=100), target=10, first=0)
    seen = []
    for cost in (20, 40, 0, 0, 0, 0, 0):
        pid.update(cost)
        seen.append((pid.state.proportional, pid.state.integral, pid.state.derivative, pid.state.multiplier))
    assert seen[:3] == [(0.5, 0.5, 0, 1), (1.75, 2, 2, 5.75), (0.375, 1.5, 0, 1.875)]
    assert seen[-1][1:] == (0, 0, 0)


@pytest.mark.parametrize("target", [0, 5])
def test_the_multiplier_doesnt_depend_on_the_costs_units(target):
    gains = Gains(kp=1, ki=0.1, kd=1, delay=2, smoothing=0.3, most=100)
    small, large = Pid(gains, target, 0), Pid(gains, target * 1000, 0)
    for cost in (0, 3, 80, 20, 9):
        small.update(cost)
        large.update(cost * 1000)
        assert large.state.multiplier == pytest.approx(small.state.multiplier)
    assert small.state.multiplier > 0


def rollout_with(costs):
    episodes = np.array([[1, 0, cost] for cost in costs]).reshape(-1, 3)
    return SimpleNamespace(
        joint=None, episodes=episodes, signals=np.zeros((1, 1, 2)), valid=np.ones((1, 1), bool)
    )


@pytest.mark.parametrize(("kind", "multiplier"), [("lagrangian", 0.1 + 0.1 + 0.6), ("fixed", 1)])
def test_the_average_weighs_episodes_not_shards_and_holds_when_none_end(kind, multiplier):
    options = {"cost_scaler": "none", "cost_ema": 0.5, "cost_margin": 0, "pid_ki": 0.1}
    config = dppo.Config(env="a", cost_limit=2, multiplier=kind, **options)
    stream, averages = constraint_for(config, 0, Reducer(World(), 2)), []
    shards = [SimpleNamespace(metrics=MetricAccumulator()) for _ in range(2)]
    for first, second in (([], []), ([1, 1, 1], [13]), ([], []), ([], [24])):
        stream.observe(shards, [rollout_with(first), rollout_with(second)])
        averages.append(stream.average)
    assert averages == [None, 4, 4, 14]
    assert stream.weight == pytest.approx(-multiplier)


def test_the_objective_is_reward_less_multiplier_times_cost_over_one_plus_multiplier():
    options = {
        "cost_limit": 1,
        "multiplier": "fixed",
        "multiplier_init": 3,
        "reward_scaler": "none",
        "cost_scaler": "none",
    }
    rig = Rig(toy("Counter"), **options, reward_scale=10, cost_scale=0.5)
    terms = rig.objectives()
    assert [(term.weight, term.signals[0][0, 0]) for term in terms] == [(0.25, 10), (-0.75, 1)]
    rig = Rig(toy("Counter"), **options, cost_critic=False)
    (term,) = rig.objectives()
    assert (term.weight, term.signals[0][0, 0], list(rig.model.critics)) == (1, (1 - 3 * 2) / 4, ["reward"])


@pytest.mark.slow
@pytest.mark.parametrize(("env", "cost"), [("SixValues", 1.5), ("ToySixValues-v0", 1.0), ("Counter", 6)])
def test_costs_come_from_info_or_a_six_value_step_and_are_logged(tmp_path, env, cost):
    train_tiny(toy(env), tmp_path, cost_limit=1.2, steps=40, multiplier="pid")
    (row,) = rows(tmp_path)
    assert (row["episode/cost_mean"], row["cost/ema"], row["cost/violation_mean"]) == (cost, cost, cost > 1.2)
    assert row["cost/multiplier"] == pytest.approx(max(0, row["cost/p"] + row["cost/i"] + row["cost/d"]))


def test_a_missing_cost_fails_by_name_before_anything_is_written(tmp_path):
    with pytest.raises(dppo.InputError, match=r"no number 'cots'.*Did you mean cost\?"):
        train_tiny(toy("Counter"), tmp_path / "run", cost_limit=1, cost_keys="cots")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_there_is_no_best_checkpoint_when_none_meets_the_limit(tmp_path, capsys):
    info = train_tiny(toy("Counter"), tmp_path, cost_limit=5, validate_every=80)
    assert info.best is None and "no policy was shown to keep the cost limits" in capsys.readouterr().err
    with pytest.raises(dppo.InputError, match="no validation was shown to keep the cost limits"):
        dppo.load_policy(tmp_path, "best")
    with pytest.warns(UserWarning, match="no policy .* is known to keep the cost limits"):
        result = score(dppo.load_policy(tmp_path), 3)
    assert (result["cost_mean"], result["violation_rate"], result["meets_limits"]) == (6, 1, False)


@pytest.mark.slow
def test_the_best_checkpoint_is_the_best_within_the_limit(tmp_path):
    info = train_tiny(
        toy("Budget"),
        tmp_path,
        cost_limit=6,
        multiplier="fixed",
        multiplier_init=0,
        lr=0.02,
        steps=2000,
        validate_every=80,
    )
    validations = [
        (row["validation/return_mean"], row["validation/cost_mean"])
        for row in rows(tmp_path)
        if "validation/episodes" in row
    ]
    assert max(validations)[1] > 6
    assert info.best["return_mean"] == max(earned for earned, cost in validations if cost <= 6)
    assert dppo.load_policy(tmp_path, "best").steps == info.best["steps"]


LONGER = {"steps": 600_000, "shards": 1}  # two multipliers swing for longer than one


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "limits", "options"),
    mostly_full(
        [(1, [3], {}), (100, [3], {}), (1, [3, 6], LONGER), (1, [0], {}), (1, [3], {"cost_critic": False})]
    ),
)
def test_the_policy_ends_at_the_known_constrained_optimum(tmp_path, unit, limits, options):
    keys = ["cost", "fuel"][: len(limits)]
    costs = {
        "cost_limit": [limit * unit for limit in limits],
        "cost_keys": keys,
        "env_kwargs": {"cost_unit": unit},
    }
    size = {
        "steps": 250_000,
        "num_envs": 50,
        "rollout_steps": 10,
        "epochs": 2,
        "minibatches": 1,
        "hidden": [16],
    }
    dppo.train(toy("Budget"), out=tmp_path, log_std=-1.5, **QUIET | costs | size | options)
    result = score(dppo.load_policy(tmp_path), 100)
    spent = [result[name] / unit for name in ("cost_mean", "cost/fuel_mean")[: len(limits)]]
    assert spent == pytest.approx(limits, abs=0.3)
    optimum = sum(d - d**2 / 40 for d in [*limits, 10][:2])
    assert result["return_mean"] == pytest.approx(optimum, abs=0.4)
