"""Noise, history, actions, commands, events, curricula and saved state."""

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

import dppo
from dppo.robots import (
    ActuatorControl,
    Command,
    Cost,
    Curriculum,
    Event,
    JointPosition,
    JointTorque,
    JointVelocity,
    Observation,
    Reward,
    Termination,
)
from dppo.robots.joystick import Joystick
from dppo.robots.library import commands, curricula, events, observations, rewards
from dppo.robots.reach import Reach
from dppo.robots.terms import randomness
from dppo.runs import treefile
from tests.robot_toys import PENDULUM, Everything, Pole, started, still
from tests.support import train_tiny


def clock(sim):
    return sim.time / sim.dt


def play(env, steps, seeds):
    """Each env's actions and later seeds follow from its entry of `seeds`."""
    record = []
    for _ in range(steps):
        wave = np.sin(np.add.outer(seeds + env.episodes.steps, np.arange(12)))
        step = env.step(wave)
        record.append(np.column_stack([*step.obs.values(), step.reward, *step.info.values()]))
        if (ended := step.terminated | step.truncated).any():
            record.append(env.reset(ended, seeds + 100)[0]["actor"] * ended[:, None])
    return record


def test_random_numbers_are_uniform_and_independent():
    keys = randomness.episode_keys(np.arange(4000))
    draws = [
        randomness.unit_uniform(randomness.step_keys(keys, np.full(4000, step)), purpose, 3)
        for step, purpose in ((0, "a"), (1, "a"), (0, "b"))
    ]
    table = np.column_stack([*draws, np.roll(draws[0], 1, 0)])
    assert table.min() >= 0 and table.max() < 1 and stats.kstest(np.ravel(draws), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(table.T) - np.eye(12)).max() < 0.06
    assert stats.kstest(started(Pole(), 2000)[0].state().normal(2).ravel(), "norm").pvalue > 0.01


def test_an_episode_does_not_depend_on_the_envs_beside_it_or_on_threads():
    task, seeds = Everything(), np.array([5, 6, 7, 8, 9])
    together = play(started(task, 5, seeds, threads=2)[0], 30, seeds)
    apart = play(started(task, 2, seeds[[3, 1]])[0], 30, seeds[[3, 1]])
    assert len(apart) == 32 and all(map(np.array_equal, (rows[[3, 1]] for rows in together), apart))


def test_an_episode_does_not_depend_on_the_one_before():
    seeds, task = np.array([1, 2]), Everything(level=1)
    used = started(task, 2)[0]
    play(used, 7, seeds + 50)
    used.reset(np.ones(2, bool), seeds)
    assert all(map(np.array_equal, play(used, 15, seeds), play(started(task, 2, seeds)[0], 15, seeds)))


@pytest.mark.slow
def test_a_restored_batch_goes_on_bit_for_bit():
    task, seeds = Everything(), np.arange(3)
    env = started(task)[0]
    play(env, 17, seeds)
    restored = started(Everything(), seeds=[0, 0, 0])[0]
    restored.load_state_dict(treefile.decode(treefile.encode(env.state_dict())))
    assert all(map(np.array_equal, play(env, 25, seeds), play(restored, 25, seeds)))
    with pytest.raises(dppo.InputError, match="not the task that this run began with.*time of events.push"):
        started(Everything(**{"events.push": False}))[0].load_state_dict(env.state_dict())


def test_history_scale_and_noise():
    terms = {
        "clock": Observation(clock, history=3, scale=2.0),
        "noisy": Observation(clock, noise=0.25, scale=4.0, history=2),
    }
    env, obs = started(Pole(terms={"observations": terms}), 500)
    seen = [obs["actor"], *(env.step(still(env)).obs["actor"] for _ in range(3))]
    assert [row[0, 1:4].tolist() for row in seen] == [[0, 0, 0], [0, 0, 2], [0, 2, 4], [2, 4, 6]]
    noise = seen[3][:, 5] / 4 - 3
    assert -0.25 <= noise.min() < -0.24 and 0.24 < noise.max() <= 0.25
    assert np.array_equal(seen[3][:, 4], seen[2][:, 5])  # a measurement keeps its noise as it ages
    again = env.reset(np.arange(500) == 0, np.zeros(500, int))[0]["actor"]
    assert again[:2, 1:4].tolist() == [[0, 0, 0], [2, 4, 6]]


@pytest.mark.parametrize(
    ("action", "torque"),
    [
        (JointPosition(kp=5, kd=0.5, scale=0.4), 5 * (0.3 + 0.4 * 0.5 - 0.1) - 0.5 * 2),
        (JointPosition(kp={"hin.*": 50}, kd=0, max_torque=3), 3),
        (JointVelocity(kd=0.5, scale=10), 0.5 * (10 * 0.5 - 2)),
        (JointTorque(max_torque=8), 4),
    ],
)
def test_actions_give_the_torques_of_their_formulas(action, torque):
    seen = {"torque": Observation(observations.joint_torque)}
    task = Pole(
        terms={"actions": {"hinge": action}, "observations": seen}, home={"hinge": 0.3}, control_period=0.005
    )
    env = started(task, 1)[0]
    env.simulation.batch.qpos, env.simulation.batch.qvel = 0.1, 2.0
    assert env.step(np.array([[0.5]])).obs["actor"][0, 1] == pytest.approx(torque)


@pytest.mark.parametrize(
    ("actuator", "action", "expected"),
    [
        ('<position joint="hinge" kp="7" kv="2" forcerange="-4 4"/>', JointPosition(), (7, 2, 4)),
        ('<position joint="hinge" kp="7" kv="2" gear="3" forcerange="-4 4"/>', JointPosition(), (63, 18, 12)),
        ('<motor joint="hinge" gear="20" ctrlrange="-0.5 0.5"/>', JointPosition(kp=3, kd=1), (3, 1, 10)),
        ('<position joint="hinge" kp="7" ctrlrange="-1 1" forcerange="-4 4"/>', JointTorque(), (0, 0, 4)),
    ],
)
def test_gains_and_limits_come_from_the_models_actuators(actuator, action, expected):
    spec = mujoco.MjSpec.from_string(
        PENDULUM.replace("</mujoco>", f"<actuator>{actuator}</actuator></mujoco>")
    )
    task = Pole(model=spec, terms={"actions": {"hinge": action}})
    (kp, kd, limit), model = expected, task.visual_model()
    assert [task.robot[key][0] for key in ("kp", "kd", "max_torque")] == [kp, kd, limit]
    assert model.nu == 1 and model.actuator_biasprm[0, :3].tolist() == [0, -kp, -kd]
    assert (model.actuator_gear[0, 0], model.actuator_forcerange[0, 1]) == (1, limit)


def test_a_models_own_actuator_spans_its_range():
    thruster = (
        '<actuator><motor name="fan" site="top" gear="1 0 0 0 0 0" ctrlrange="0 6"/></actuator></mujoco>'
    )
    spec = mujoco.MjSpec.from_string(PENDULUM.replace("</mujoco>", thruster))
    env = started(Pole(model=spec, terms={"actions": {"hinge": ActuatorControl("fan")}}))[0]
    env.step(np.array([[-1], [0], [7]]))
    assert env.simulation.batch.ctrl.ravel().tolist() == [0, 3, 6]


def test_each_episode_draws_its_delay_and_holds_the_home_pose_until_then():
    action = JointPosition(kp=5, kd=0.5, delay=(0.01, 0.05))
    env = started(Pole(terms={"actions": {"hinge": action}}, home={"hinge": 1.0}, control_period=0.005), 200)[
        0
    ]
    moving = np.array([env.step(still(env) + 1).obs["actor"][:, 0] != 0 for _ in range(12)])
    delays = env.state().model_field("actuator_delay")[:, 0]
    assert np.array_equal(moving.argmax(0), np.ceil(delays / 0.005)) and set(moving.argmax(0)) == set(
        range(3, 11)
    )


def test_commands_are_redrawn_within_their_interval_and_before_they_are_observed():
    command = Command(commands.uniform, every=(0.1, 0.2), low=(1,), high=(2,))
    terms = {
        "commands": {"goal": command},
        "observations": {"goal": Observation(observations.command, name="goal")},
        "rewards": {"goal": Reward(lambda sim: sim.command("goal")[:, 0])},
    }
    env, obs = started(Pole(terms=terms), 100)
    steps = [env.step(still(env)) for _ in range(45)]
    seen = np.array([obs["actor"][:, 1], *(step.obs["actor"][:, 1] for step in steps)])
    gaps = np.concatenate([np.diff(np.flatnonzero(np.diff(column)), prepend=-1) for column in seen.T])
    assert set(gaps) == set(range(5, 11)) and 1 <= seen.min() < seen.max() < 2
    np.testing.assert_allclose([step.info["reward/goal"] for step in steps], seen[:-1], 1e-6)


def test_joystick_randomizes_within_its_ranges_and_mujoco_uses_the_values():
    task = Joystick()
    env, model = started(task, 200)[0], task._scene.model
    sim, trunk = env.state(), model.body("trunk").id
    ratios = sim.model_field("body_mass")[:, 1:] / model.body_mass[1:]
    gains = sim.model_field("actuator_gainprm")[..., 0] / model.actuator_gainprm[:, 0]
    shifts = sim.model_field("body_ipos")[:, trunk] - model.body_ipos[trunk]
    friction = sim.model_field("geom_friction")[..., 0]
    for values, low, high in (
        (ratios, 0.85, 1.15),
        (gains, 0.9, 1.1),
        (shifts, -0.0212, 0.0212),
        (friction, 0.5, 1.25),
    ):
        np.testing.assert_allclose([values.min(), values.max()], [low, high], atol=(high - low) / 40)
    np.testing.assert_allclose(
        sim.model_field("body_inertia")[:, 1:], model.body_inertia[1:] * ratios[..., None]
    )
    np.testing.assert_allclose(
        sim.model_field("actuator_biasprm")[..., 1], -sim.model_field("actuator_gainprm")[..., 0]
    )
    assert np.ptp(np.arctan2(sim.base_rotation[:, 1, 0], sim.base_rotation[:, 0, 0])) > 6
    for _ in range(10):
        env.step(still(env))
    varied, data = env.simulation.batch.get_model(5), env.simulation.batch.get_data(5)
    mujoco.mj_forward(varied, data)
    assert (
        varied.body_subtreemass[trunk]
        == pytest.approx(varied.body_mass.sum())
        != model.body_subtreemass[trunk]
    )
    assert set(data.contact.friction[:, 0]) == {friction[5, 0]}


def test_a_push_changes_the_bases_velocity_once_in_its_interval():
    task = Joystick(**{"events.push.every": 0.1, "events.push.speed": 2.0})
    pushed, calm = started(task, 50)[0], started(Joystick(**{"events.push": False}), 50)[0]
    for _ in range(5):
        assert np.array_equal(pushed.state().qvel, calm.state().qvel)
        assert np.array_equal(pushed.step(still(pushed)).obs["actor"], calm.step(still(calm)).obs["actor"])
    change = pushed.state().qvel - calm.state().qvel
    assert 1.8 < np.abs(change[:, :2]).max() <= 2 and not change[:, 2:].any()


def test_events_build_on_each_other_at_a_reset_and_do_not_drift_later():
    def scaling(factor, **when):
        return Event(events.randomize, field="body_mass", names="pole", factor=factor, **when)

    env = started(Pole(terms={"events": {"a": scaling(2), "b": scaling(3), "c": scaling(5, every=0.04)}}), 1)[
        0
    ]
    masses = []
    for _ in range(6):
        env.step(still(env))
        masses.append(env.state().model_field("body_mass")[0, 1])
    env.reset(np.ones(1, bool), np.zeros(1, int))
    assert [*masses, env.state().model_field("body_mass")[0, 1]] == [6, 5, 5, 5, 5, 5, 6]


def test_a_reset_sees_the_kinematics_of_the_new_pose():
    terms = {
        "events": {"joints": Event(events.reset_joints, position=1.0)},
        "commands": {"here": Command(observations.position, names="top")},
    }
    env, obs = started(Pole(terms=terms))
    np.testing.assert_allclose(env.state().command("here")[:, 0], 0.5 * np.sin(obs["actor"][:, 0]), 1e-6)


def test_terminations_costs_and_the_floor_on_rewards():
    terms = {
        "terminations": {
            "over": Termination(lambda sim: (clock(sim) > 1.5) & (sim.action[:, 0] > 0)),
            "away": Termination(lambda sim: (clock(sim) > 1.5) & (sim.action[:, 0] < 0), truncates=True),
        },
        "rewards": {"pose": Reward(rewards.terminated, -5.0), "time": Reward(clock, 0.5)},
        "costs": {"a": Cost(clock, 2.0), "b": Cost(rewards.action_size)},
    }
    env = started(Pole(terms=terms, episode_seconds=0.06, min_reward=-1))[0]
    first, second, third = (env.step(np.array([[1.0], [-1.0], [0.0]])) for _ in range(3))
    assert not (first.terminated | first.truncated).any() and third.truncated.all()
    assert (second.terminated.tolist(), second.truncated.tolist()) == (
        [True, False, False],
        [False, True, False],
    )
    assert (second.reward.tolist(), second.info["reward/pose"].tolist()) == ([-1, 1, 1], [-5, 0, 0])
    assert (second.info["a"].tolist(), second.info["cost"].tolist()) == ([4, 4, 4], [5, 5, 4])


def test_each_env_has_a_level_that_evaluation_and_callbacks_can_set():
    terms = {
        "rewards": {"effort": Reward(rewards.action_size, -3.0)},
        "curricula": {
            "up": Curriculum(curricula.by_reward, step=0.4, reward="effort", raise_above=0.5, lower_below=0.1)
        },
    }

    def levels(env, efforts):
        seen = []
        for effort in efforts:
            for _ in range(2):
                step = env.step(np.array([[effort], [0.5]]))
            seen.append(step.info["level"].round(6).tolist())
            env.reset(step.truncated, np.zeros(2, int))
        return seen

    def env(evaluation=False, **settings):
        return started(Pole(terms=terms, episode_seconds=0.04, **settings), 2, evaluation=evaluation)[0]

    assert levels(env(), [1, 1, 1, 0, 1]) == [[0, 0], [0.4, 0], [0.8, 0], [1, 0], [0.6, 0]]
    assert levels(env(True), [0, 0]) == [[1, 1]] * 2
    assert levels(env(True, evaluation_level=0.5), [1, 1]) == [[0.5, 0.5]] * 2
    assert levels(env(level=0.2), [1, 1]) == levels(env(True, level=0.2), [1, 1]) == [[0.2, 0.2]] * 2
    steered = env()
    steered.reset_options = {"level": 0.7}
    assert levels(steered, [1, 1]) == [[0, 0], [0.7, 0.7]]
    steered.reset_options = {"lvl": 1}
    with pytest.raises(dppo.InputError, match="only reset option is a level"):
        levels(steered, [1])


@pytest.mark.parametrize("level", [0, 0.5, 1])
def test_the_terrain_rises_with_the_level_and_robots_start_on_it(level):
    sim = started(Joystick(terrain="rough", level=level, **{"events.joints": False}), 40)[0].state(
        np.arange(40)
    )
    heights = sim.ground_height(np.random.default_rng(0).uniform(-9, 9, (40, 200, 2)))
    assert heights.max() == pytest.approx(0.121 * level, abs=0.02) and (level or not heights.any())
    np.testing.assert_allclose(observations.foot_height(sim, ".*foot").min(1), 0, atol=1e-9)


def test_diverged_physics_ends_the_episode_earns_nothing_and_is_told(caplog):
    env = started(Pole(terms={"rewards": {"time": Reward(clock)}}))[0]
    env.simulation.batch.qvel[1] = 1e12
    step = env.step(still(env))
    assert step.terminated.tolist() == step.info["diverged"].tolist() == [False, True, False]
    assert step.reward.tolist() == [1, 0, 1] and "Pole diverged" in caplog.text


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
def test_sparse_reach_has_gymnasiums_goal_interface():
    task = Reach(sparse=True, tolerance=0.35)
    check_env(env := task.make_gymnasium(), skip_render_check=True)
    assert list(env.observation_space) == ["observation", "achieved_goal", "desired_goal"]
    batch = started(task, 60)[0]
    step = batch.step(still(batch))
    achieved, desired = step.obs["achieved_goal"], step.obs["desired_goal"]
    assert np.array_equal(env.compute_reward(achieved, desired, {}), step.reward) and set(step.reward) == {
        -1,
        0,
    }
    assert np.array_equal(step.info["success"], step.reward + 1)
    assert (
        env.compute_reward(achieved[0], achieved[0], {}) == 0
        and not env.compute_terminated(achieved, desired, {}).any()
    )


@pytest.mark.parametrize("column", [0, 2, -1])
def test_randomize_changes_one_column_of_the_named_parts(column):
    event = Event(events.randomize, field="body_ipos", names="pole", column=column, add=(1, 2))
    env = started(Pole(terms={"events": {"shift": event}}), 3)[0]
    change = env.state().model_field("body_ipos") - env.state().model.body_ipos
    assert (change[:, 1, column] >= 1).all() and len(set(change[:, 1, column])) == np.count_nonzero(
        change
    ) == 3


def test_a_state_from_another_simulation_of_the_task_begins_new_episodes_and_keeps_the_run(
    capsys, monkeypatch
):
    options = {"env_kwargs": {"model": "gripper_arm"}}
    with monkeypatch.context() as earlier:
        earlier.setattr("dppo.robots.model.rigid.weldable", lambda *_: [])
        first = train_tiny("Reach", "run", **options)
    assert train_tiny("Reach", "run", steps=2 * first.steps, **options).steps == 2 * first.steps
    assert "simulates the robot with other joints" in "".join(capsys.readouterr())
