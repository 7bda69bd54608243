"""The default multiplier, and the gauge that it reads."""

import numpy as np
import pytest

import dppo
from dppo.streams.adaptive import Adaptive
from dppo.streams.gauge import Gauge, Sums


def gauge_for(**options):
    return Gauge(
        dppo.Config(env="any", **{"cost_limit": 10, "num_envs": 16, "rollout_steps": 128} | options), 0
    )


def sums_of(costs, limit=10, length=64):
    """Of an iteration that holds these episodes whole."""
    costs, steps = np.asarray(costs, float), len(costs) * length
    excess = costs - limit
    return Sums(costs.sum(), steps, len(costs), costs.sum(), steps, excess.sum(), np.square(excess).sum())


def test_the_gauge_follows_the_latest_steps_while_no_episode_ends():
    gauge = gauge_for()
    gauge.update(sums_of([32] * 32), pace=1)
    gauge.update(Sums(256, 2048, 0, 0, 0, 0, 0), pace=1)
    assert gauge.state.cost == 256 / 2048 * 64


def test_the_gauge_gives_a_rare_cost_its_full_weight_and_smooths_it():
    gauge, rng, estimates = gauge_for(cost_limit=0.02), np.random.default_rng(0), []
    for _ in range(5000):
        gauge.update(sums_of(rng.random(32) < 0.02, limit=0.02), pace=1)
        estimates.append(gauge.state.cost)
    assert np.mean(estimates) == pytest.approx(0.02, rel=0.05)
    assert np.std(estimates) < 0.4 * np.sqrt(0.02 / 32)


@pytest.mark.parametrize(
    ("spread", "options", "target"),
    [(0, {}, 9.9), (8, {}, 10 - 4.5 * 8 / 25), (1000, {}, 5), (8, {"cost_margin": 0.25}, 7.5)],
)
def test_the_margin_follows_the_spread_between_episodes(spread, options, target):
    gauge = gauge_for(steps=8 * 64 * 625, **options)
    gauge.update(sums_of([20 - spread, 20 + spread]), pace=1)
    assert (gauge.spread, gauge.target) == pytest.approx((spread, target))


def test_worked_numbers():
    """With a steady cost, an error of 1 is 30% of the target."""
    gauge, controller, seen = gauge_for(cost_margin=0), Adaptive(first=1, most=100), []
    for cost in (13, 100, 10, 0):
        gauge.state.cost = cost
        controller.update(gauge, progress=1)
        seen += [controller.state.level, controller.state.multiplier]
    assert seen == pytest.approx([1.05, 4.2, 1.155, 10.395, 1.155, 1.155, 1.155 * 0.95, 0])


def test_the_target_comes_down_from_the_highest_cost_so_far():
    gauge, controller, targets = gauge_for(cost_margin=0), Adaptive(first=1, most=100), []
    gauge.update(sums_of([50]), pace=1)
    for progress in (0, 0.15, 0.3, 1):
        controller.update(gauge, progress)
        targets.append(controller.state.target)
    assert targets == pytest.approx([50, 20, 10, 10])


@pytest.mark.parametrize("limit", [0, 5])
def test_the_multiplier_doesnt_depend_on_the_costs_units(limit):
    def multipliers(unit):
        gauge, controller = gauge_for(cost_limit=limit * unit), Adaptive(first=0.5, most=100)
        for progress, costs in zip(
            np.linspace(0, 1, 30), np.random.default_rng(0).poisson(6, (30, 8)), strict=True
        ):
            gauge.update(sums_of(costs * unit, limit * unit), pace=1 - progress)
            controller.update(gauge, progress)
            yield controller.state.multiplier

    assert list(multipliers(1000)) == pytest.approx(usual := list(multipliers(1)))
    assert len(set(usual)) > 20


@pytest.mark.parametrize(
    ("options", "kind"),
    [({}, "adaptive"), ({"pid_kp": 1}, "pid"), ({"cost_ema": 0.9}, "pid"), ({"algo": "sac"}, "pid")],
)
def test_the_method_follows_the_options(options, kind):
    assert dppo.Config(env="any", cost_limit=1, **options).multiplier == (kind,)


def test_a_short_run_aims_near_the_limit_from_the_start():
    gauge, controller = gauge_for(cost_margin=0), Adaptive(first=1, most=100, iterations=48)
    gauge.update(sums_of([110]), pace=1)
    controller.update(gauge, progress=0)
    assert controller.state.target == pytest.approx(11)


def test_under_a_limit_of_0_the_multiplier_doesnt_rise_while_nothing_costs():
    gauge, controller, levels = gauge_for(cost_limit=0), Adaptive(first=1, most=100), []
    for cost in (5, 50, *[0] * 30):
        gauge.update(sums_of([cost] * 32, limit=0), pace=0.1)
        controller.update(gauge, progress=0.9)
        levels.append(controller.state.level)
    assert gauge.state.cost > controller.state.target and max(levels) == levels[1]
