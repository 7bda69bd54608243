"""The library's terms run in C where they can, and give what they give in NumPy."""

import functools

import numpy as np
import pytest

from dppo.kernels import library
from dppo.robots import Reward
from dppo.robots.joystick import Joystick
from dppo.robots.library import rewards, tracking
from dppo.robots.lift import Lift
from dppo.robots.reach import Reach
from dppo.robots.track import Track
from tests.robot_toys import started, still
from tests.robots.test_terms import Library

ENVS = 35


def in_numpy(env):
    labels = {*env.terminations, *env.rewards, *env.costs, *env.metrics, *env.observation_terms}
    labels -= {*env.compiled_numbers.results, *env.compiled_observations.results}
    return {label.partition(".")[2] for label in labels}


def played(task):
    """All that a batch gives in some steps, of which the last follow the loading of an earlier state."""
    env, rng, given = started(task, ENVS)[0], np.random.default_rng(0), []
    for t in range(30):
        if t == 10:
            saved = env.state_dict()
        if t == 20:
            env.load_state_dict(saved)
        step = env.step(rng.uniform(-0.7, 0.7, still(env).shape))
        obs, _ = env.reset(step.terminated | step.truncated, rng.integers(1000, size=ENVS))
        given += [step.reward, *step.info.values(), *step.obs.values(), *obs.values()]
    return env, given


LEFT_OF_THE_LIBRARY = {"alive", "terminated", "air_time", "depth_image", "model_field", "lift"}


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (lambda: Joystick(cost="power", **{"commands.velocity.every": 0.1}), set()),
        (lambda: Joystick(terrain="stairs"), set()),
        (lambda: Joystick(model="humanoid"), {"alive"}),
        (Lift, set()),
        (Reach, set()),
        (Track, None),
        (lambda: Library(terrain="flat"), LEFT_OF_THE_LIBRARY),
        (Library, LEFT_OF_THE_LIBRARY),
    ],
    ids=[
        "quadruped",
        "stairs",
        "humanoid",
        "Lift",
        "Reach",
        "Track",
        "all terms",
        "all terms on rough ground",
    ],
)
def test_compiled_terms_give_numpys_bits(make, left, monkeypatch):
    env, compiled = played(task := make())
    assert env.compiled_numbers.results and (left is None or in_numpy(env) == left)
    monkeypatch.setattr(library, "is_available", lambda: False)
    env, plain = played(task)
    assert not env.compiled_numbers.results
    for ours, theirs in zip(compiled, plain, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_users_function_is_called_at_every_step_also_within_or_under_the_name_of_a_librarys():
    factor = [1.0]

    @functools.wraps(rewards.action_size)
    def scaled(sim, clip=None):
        return factor[0] * sim.action[:, 0]

    class Wrapped(Reach):
        def setup(self, spec):
            super().setup(spec)
            self.rewards["scaled"] = Reward(scaled, 1.0)
            self.rewards["close"] = Reward(tracking.closeness, 1.0, error=scaled, clip=None, width=1.0)

    env, _ = started(Wrapped())
    for factor[0] in (1.0, 3.0):
        info = env.step(still(env) + 1).info
        assert (info["reward/scaled"] == factor[0]).all()
        assert info["reward/close"] == pytest.approx(np.exp(-(factor[0] ** 2)))
