"""What the task layer offers beyond the first terms: schedules, delays, objects, rays, terrains and quaternions."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from dppo.robots import (
    Command,
    Cost,
    Event,
    Metric,
    Observation,
    Reward,
    add_floor,
    add_object,
    quaternions,
)
from dppo.robots.joystick import Joystick
from dppo.robots.library import commands, events, observations, rewards
from tests.robot_toys import Pole, refusal, started, still


def test_quaternions_agree_with_scipy():
    rng = np.random.default_rng(0)
    one, other, vectors = Rotation.random(50, rng=rng), Rotation.random(50, rng=rng), rng.normal(size=(50, 3))
    p, q = (each.as_quat(scalar_first=True) for each in (one, other))
    pairs = [
        (quaternions.matrices(quaternions.product(p, q)), (one * other).as_matrix()),
        (quaternions.rotate(p, vectors), one.apply(vectors)),
        (quaternions.unrotate(p, vectors), one.inv().apply(vectors)),
        (quaternions.angle_between(p, -q), (one.inv() * other).magnitude()),
        (quaternions.yaw(p), one.as_euler("ZYX")[:, 0]),
        (quaternions.from_angle(np.array([0, 1, 0]), np.array([0.6]))[0], [np.cos(0.3), 0, np.sin(0.3), 0]),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_weight_follows_its_schedule_by_the_steps_of_the_whole_run_and_ends_there_in_evaluation():
    schedule = [(20, 1.0), (60, 3.0)]
    task = Pole(
        terms={
            "rewards": {"x": Reward(rewards.alive, schedule)},
            "costs": {"y": Cost(rewards.alive, schedule)},
        }
    )
    env, seen = started(task, 2, run_envs=10)[0], []
    for step in range(7):
        seen.append((info := env.step(still(env)).info)["reward/x"][0])
        assert info["y"][1] == seen[-1]
        env.reset(np.array([step == 2, False]), np.arange(2))
    assert seen == [1, 1, 1.5, 2, 2.5, 3, 3]
    env = started(task, evaluation=True)[0]
    assert env.step(still(env)).info["reward/x"][0] == 3
    assert "must rise" in refusal(Pole, rewards={"pose": {"weight": [[5, 1], [5, 2]]}})


def clock(sim):
    return sim.time / sim.dt


def test_an_observation_is_delayed_and_biased_by_what_its_episode_drew():
    terms = {
        "angle": Observation(clock, delay=(0.0, 0.06), history=2),
        "prompt": Observation(clock),
        "biased": Observation(clock, bias=0.5),
    }
    env, first = started(Pole(terms={"observations": terms}), 200)
    seen = np.array([first["actor"], *(env.step(still(env)).obs["actor"] for _ in range(6))])
    lags = 6 - seen[-1, :, 1]
    assert np.bincount(lags.astype(int)).min() > 30 and lags.max() == 3
    for step, (older, newer, prompt, biased) in enumerate(seen.transpose(0, 2, 1)):
        np.testing.assert_array_equal([older, newer], np.maximum([step - lags - 1, step - lags], 0))
        assert (prompt == step).all()
        np.testing.assert_allclose(biased - step, seen[0, :, 3], atol=1e-6)
    assert seen[0, :, 3].min() < -0.45 and 0.45 < seen[0, :, 3].max() <= 0.5


def test_a_heading_command_changes_at_each_step_and_turns_the_robot_towards_one_heading():
    class Heading(Joystick):
        def setup(self, spec):
            super().setup(spec)
            self.commands["velocity"] = Command(commands.heading, every="step", most=9)

    env, headings = started(Heading(), 20)[0], []
    for action in np.random.default_rng(0).uniform(-1, 1, (5, 20, 12)):
        env.step(action)
        sim = env.state()
        headings.append(
            np.exp(1j * (quaternions.yaw(sim.base_orientation) + sim.command("velocity")[:, 2] / 0.5))
        )
    np.testing.assert_allclose(headings, [headings[0]] * 5, atol=1e-9)


def test_a_lasting_memory_outlives_a_reset():
    def count(sim, lasting):
        sim.remember("n", total := sim.recall("n", 1, lasting) + 1, lasting)
        return total[:, 0]

    env = started(
        Pole(terms={"metrics": {str(each): Metric(count, lasting=each) for each in (False, True)}})
    )[0]
    env.step(still(env))
    env.reset(np.ones(3, bool), np.arange(3))
    info = env.step(still(env)).info
    assert (info["False"][0], info["True"][0]) == (1, 2)


class Stack(Pole):
    """A ball on a box on the floor, beside the pole."""

    def setup(self, spec):
        super().setup(spec)
        spec.option.gravity = 0, 0, -10
        add_floor(spec)
        add_object(spec, "box", "box", (0.2, 0.2, 0.1), 2.0, (1, 0, 0.1))
        add_object(spec, "ball", "sphere", 0.1, 0.5, (1, 0, 0.3))
        self.observations |= {
            "touch": Observation(lambda sim: sim.touching("body", ["box", "ball"], other="floor")),
            "force": Observation(lambda sim: sim.contact_force("body", "box", other="ball")),
            "turn": Observation(observations.orientation, bodies="box"),
        }


def test_objects_rest_and_contacts_between_two_named_parts_are_told_from_the_rest():
    task = Stack()
    env = started(task)[0]
    obs = [env.step(still(env)) for _ in range(30)][-1].obs["actor"][0]
    assert obs[1:] == pytest.approx([1, 0, 0, 0, -5, 1, 0, 0, 0], abs=1e-3) and task.robot["base"] is None


def test_an_object_is_reset_within_its_spread_and_upright():
    env = started(
        Stack(terms={"events": {"box": Event(events.reset_object, name="box", spread=0.3, yaw=1)}}), 200
    )[0]
    pose = env.state().qpos[:, 1:8]
    assert abs(pose[:, :3] - (1, 0, 0.1)).max(0) == pytest.approx([0.3, 0.3, 0], abs=0.02)
    assert abs(quaternions.yaw(pose[:, 3:])).max() == pytest.approx(1, abs=0.05) and not pose[:, 4:6].any()


def test_a_depth_image_shows_the_floor_and_objects_at_their_depths():
    def image(**params):
        term = Observation(observations.depth_image, name="pole", rows=3, columns=3, fov=np.pi / 2, **params)
        return started(Stack(terms={"observations": {"angle": term}}))[1]["actor"][0, :9].reshape(3, 3)

    np.testing.assert_allclose(image(pitch=np.pi / 2), 1.0, atol=1e-6)  # straight down from 1 m
    level = image(pitch=0.0, far=5)
    assert (level[:2] == 5).all() and level[2, [0, 2]] == pytest.approx(1.5) and 0.9 < level[2, 1] < 1.0


@pytest.mark.parametrize("terrain", ["stairs", "slopes"])
def test_stairs_and_slopes_have_their_sizes_and_the_looked_up_height_is_the_physics(terrain):
    task = Joystick(terrain=terrain, level=1)
    env, height = started(task, 1)[0], task.robot["base_pose"][2]
    points = np.stack([np.linspace(-6, 6, 2401), np.full(2401, 0.31), np.full(2401, 3.0)], -1)[None]
    ground = env.state().ground_height(points)[0]
    np.testing.assert_allclose(
        3 - env.state().ray_distances(points, np.array([0, 0, -1.0]))[0], ground, atol=1e-5
    )
    field = task.visual_model().hfield(0)
    heights, cell = field.data * field.size[2], 2 * field.size[0] / (len(field.data) - 1)
    if terrain == "stairs":
        assert np.unique(heights.round(5)) == pytest.approx(np.arange(5) * 0.24 * height, abs=1e-4)
    else:
        assert np.diff(heights).max() / cell == pytest.approx(0.25, rel=1e-3)


def test_the_export_has_the_joints_limits():
    assert Joystick().robot["joint_limits"][:3] == [[-0.8, 0.8], [-1, 2.6], [-2.7, -0.4]]


def test_an_event_for_training_only_is_left_out_of_evaluation():
    task = Pole(terms={"events": {"turn": Event(lambda sim: sim.write("qpos", 0.5, 0), training_only=True)}})
    assert [started(task, evaluation=each)[1]["actor"][0, 0] for each in (False, True)] == [0.5, 0]


def test_an_event_waits_for_its_steps_of_the_run():
    turn = Event(lambda sim: sim.write("qvel", 9.0, 0), every="step", after_steps=30)
    env = started(Pole(terms={"events": {"turn": turn}}), run_envs=10)[0]
    assert [(env.step(still(env)), env.state().qvel[0, 0])[1] for _ in range(3)] == [0, 0, 9]
