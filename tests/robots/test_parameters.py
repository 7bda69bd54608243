"""A library term with a wrong parameter is refused as the task is built, by the parameter's name."""

import math

import numpy as np
import pytest

from dppo.robots import Command, Event, Metric, Observation, Termination
from dppo.robots.joystick import Joystick
from dppo.robots.library import commands, events, observations, rewards, terminations
from tests.robot_toys import refusal, started, still
from tests.robots.test_terms import FEET, GAIT


def with_terms(**terms):
    """By group."""

    class Extended(Joystick):
        trial = False

        def setup(self, spec):
            super().setup(spec)
            self.commands["one"] = Command(commands.uniform, low=[0], high=[1])
            for group, term in terms.items():
                getattr(self, group)["added"] = term

    return Extended()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        *(
            (Metric(rewards.track_yaw, width=width), "width must be a finite number above 0")
            for width in (0, -1, math.nan, math.inf, "0.5", True, 1j, None, [0.5])
        ),
        (Metric(rewards.torque, unit=np.ones(12)), "unit must be a finite number above 0"),
        (Metric(rewards.joint_limits, margin=np.full(12, math.nan)), "margin must be finite numbers"),
        (Metric(rewards.pose_error, joints=[]), "the list of hinge or slide joint names is empty"),
        (Metric(rewards.pose_error, joints={"a", "b"}), "expected the name of a hinge or slide joint"),
        (Metric(rewards.gait_contact, **GAIT | {"phases": [0]}), "phases must be 4 numbers"),
        (Metric(rewards.stride_error, **GAIT | {"phases": [0]}), "phases must be 4 numbers"),
        (Metric(rewards.gait_contact, **GAIT | {"phases": [0, math.nan, 0, 0]}), "phases must be finite"),
        (Metric(rewards.feet_too_close, feet=FEET, least=0.1), "feet must be two, and are 4"),
        (Metric(rewards.track_velocity, command="one"), "it needs 2 numbers, and the command 'one' has 1"),
        (Metric(rewards.distance_to_target, site="imu", command="one"), "it needs 3 numbers"),
        (Termination(terminations.fell, max_tilt=60), "max_tilt must be an angle in radians"),
        (Termination(terminations.fell, min_height=math.nan), "min_height must be a number"),
        (Observation(observations.height_scan, rows=2.5), "rows must be a whole number above 0"),
        (Command(commands.velocity, standing=10), "standing must be a chance from 0 to 1"),
        (Command(commands.uniform, low=[0], high=[1, 1]), "low has 1 numbers, and high has 2"),
        (Event(events.push, speed=-1), "speed must be a number of at least 0"),
    ],
)
def test_a_wrong_parameter_is_named(term, message):
    group = f"{type(term).__name__.lower()}s"
    assert f"{group}.added: {message}" in refusal(with_terms, **{group: term})


def test_arrays_serve_as_lists():
    def played(kind):
        task = with_terms(
            commands=Command(commands.velocity, forward=kind([1.0, 2.0])),
            metrics=Metric(rewards.joint_limits, joints=kind(["hind_left_knee", "front.*knee"]), margin=2.0),
        )
        env, _ = started(task)
        return env.step(still(env)).info["added"].tolist(), env.state().command("added").tolist()

    assert played(np.array) == played(list)


def test_an_event_at_every_step_leaves_the_envs_independent():
    assert with_terms(events=Event(events.push, every="step", speed=0.05)).why_not_independent() is None
