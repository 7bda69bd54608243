"""Robot tasks on MuJoCo Warp's CPU back end. The first of these tests waits for its kernels to compile."""

import itertools
import json
from unittest import mock

import numpy as np
import pytest

import dppo
from benchmarks import operations
from dppo.cli import main
from dppo.device.graphs import Graphed
from dppo.envs.adapters.tensors import TensorAdapter
from dppo.envs.definition import WarpSettings
from dppo.robots import Command, Event, JointPosition, Observation, Reward, warp_env
from dppo.robots.joystick import Joystick
from dppo.robots.library import commands, events, observations, rewards, terminations
from dppo.robots.lift import Lift
from dppo.robots.reach import Reach
from dppo.robots.track import Track
from dppo.runs import treefile
from dppo.runs.folder import RunFolder
from tests.fake_graphs import fake_graphs
from tests.robot_toys import Everything, Looking, Pole
from tests.support import ROOT, TINY, Rig, python, rows, train_tiny

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800), pytest.mark.xdist_group("warp")]
COUNT = 4


class Rest(Joystick):
    """With the terms of the library that the other tasks lack, matrices, and a floor that moves."""

    def setup(self, spec):
        super().setup(spec)
        self.critic_observations |= {
            "torque": Observation(observations.joint_torque, scale=0.01),
            "mass": Observation(observations.model_field, field="body_mass", index=[1]),
            "axes": Observation(lambda sim: sim.data("xmat")[:, 1]),
            "noise": Observation(lambda sim: sim.normal(2)),
            "scan": Observation(observations.height_scan),
        }
        self.rewards |= {
            name: Reward(getattr(rewards, name), 0.01, **params)
            for name, params in {
                "alive": {},
                "joint_limits": {},
                "contacts": {"names": ".*shank"},
                "height_error": {"height": 0.3},
            }.items()
        }
        self.rewards["touched"] = Reward(terminations.touched, names="trunk")
        floor = Event(events.randomize, field="geom_pos", names="floor", column=2, add=(-0.1, 0.1))
        self.events = {"floor": floor} | self.events


class Newer(Joystick):
    """A biped, with each kind of action, delay, schedule and ray."""

    model = "humanoid"

    def setup(self, spec):
        super().setup(spec)
        self.actions["joints"].smoothing, self.actions["joints"].max_speed = 0.02, 20.0
        self.actions["arms"] = JointPosition(".*elbow", scale=0.1, relative=True)
        self.commands["velocity"] = Command(commands.heading, every="step")
        self.observations["gyro"].delay, self.observations["gyro"].bias = (0.0, 0.06), 0.1
        self.observations["depth"] = Observation(observations.depth_image, name="pelvis", rows=2, columns=3)
        self.rewards["guide"].weight = [(8, -1.0), (30, 0.0)]


def on_warp(task, as_on_a_gpu=False, **settings):
    env = task.make_on_warp(COUNT, WarpSettings("cpu", **settings))
    env.simulation.reads_freely = not as_on_a_gpu
    return env


def play(env, steps, first=0):
    """Each step's observations, reward and ending, `[steps, envs, numbers]`."""
    env, table = TensorAdapter(env) if hasattr(env, "device") else env, []
    if not first:
        env.reset(np.ones(COUNT, bool), np.arange(COUNT))
    for t in range(first, first + steps):
        step = env.step(
            np.random.default_rng(t).uniform(-0.5, 0.5, (COUNT, *env.action_space.shape)).astype("f")
        )
        table.append(np.column_stack([*step.obs.values(), step.reward, step.terminated, step.truncated]))
        env.reset(step.terminated | step.truncated | (np.arange(COUNT) == t), 10 * t + np.arange(COUNT))
    return np.array(table)


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (Joystick, 2e-4),
        (Lift, 5e-3),
        (Track, 0.03),
        (Newer, 5e-3),
        (Rest, 1e-3),
        (lambda: Reach(sparse=True), 1e-4),
        (Everything, 0.03),
    ],
)
def test_a_task_matches_the_c_library_over_a_short_horizon(make, tolerance, caplog):
    """`Everything` observes contact forces of up to 100 N, and Track light ankles at 10 rad/s."""
    task = make()
    np.testing.assert_allclose(play(on_warp(task), 10), play(task.make(COUNT), 10), atol=tolerance, rtol=1e-4)
    assert "wait for the device" not in caplog.text


@pytest.mark.parametrize("make", [Everything, Rest, Newer, Lift, Track])
def test_masked_resets_and_a_saved_state_change_no_bit(make):
    task = make()
    whole, first, second = play(on_warp(task), 16), on_warp(task, as_on_a_gpu=True), on_warp(task)
    start = play(first, 6)
    second.load_state_dict(treefile.copied(first.state_dict()))
    assert np.array_equal(np.concatenate([start, play(second, 10, first=6)]), whole)


@pytest.mark.parametrize("make", [Everything, Newer, Lift, Track])
def test_a_step_and_a_reset_read_nothing(make):
    env = on_warp(make(), as_on_a_gpu=True)
    env.check_faults = lambda: None
    reads = env.simulation.storage.reads
    play(env, 12)
    assert env.simulation.storage.reads == reads


def test_a_term_that_reads_is_named_and_so_is_one_that_gives_a_nan(caplog):
    terms = {
        "median": Reward(lambda sim: np.median(sim.qpos, axis=1)),
        "late": Reward(lambda sim: np.sqrt(0.05 - sim.time)),
    }
    with pytest.raises(dppo.TrainingError, match=r"rewards\.late gave a NaN"):
        play(on_warp(Pole(terms={"rewards": terms})), 4)
    assert "rewards.median must wait for the device" in caplog.text


def test_diverged_physics_ends_that_episode_alone(caplog):
    env = on_warp(Joystick())
    play(env, 1)
    env.simulation.state["qvel"][1] = 1e30
    step = TensorAdapter(env).step(np.zeros((COUNT, 12), np.float32))
    assert step.terminated.tolist() == step.info["diverged"].tolist() == [False, True, False, False]
    assert step.reward[1] == 0 and np.isfinite(step.obs["actor"]).all() and "diverged" in caplog.text


@pytest.mark.parametrize(("name", "room"), [("contacts", 1), ("constraints", 4)])
def test_room_grows_when_a_step_lacks_it_and_a_checkpoint_keeps_it(name, room, caplog):
    task = Joystick()
    env, restored = (on_warp(task, **{f"max_{name}": room}) for _ in range(2))
    assert play(env, 12)[:, :, -2].any() and f"--max-{name}" in caplog.text
    restored.load_state_dict(treefile.copied(env.state_dict()))
    assert getattr(restored.simulation.worlds.room, name) > room
    later = play(env, 4, first=12)
    assert np.array_equal(later, play(restored, 4, first=12)) and not later[:, :, -2].any()


def test_a_humanoid_that_falls_with_all_its_collisions_has_room_from_the_start(caplog):
    env = on_warp(Joystick(model="humanoid", fast_physics=False, **{"terminations.fell": None}))
    play(env, 70)
    assert env.simulation.worlds.room.constraints > 64 and "more room" not in caplog.text


@pytest.mark.parametrize("make", [Everything, Rest, Newer, Lift, Track])
def test_replayed_graphs_give_the_bits_of_the_terms(make, caplog):
    task = make()
    with fake_graphs():
        env = on_warp(task, as_on_a_gpu=True)
        replayed = play(env, 12)
    assert [graph.is_replayed for graph in env.graphed.values()] == [True, True], caplog.text
    assert np.array_equal(replayed, play(on_warp(task), 12))


def test_an_action_that_reads_positions_resumes_exactly():
    env, restored = on_warp(Looking()), on_warp(Looking())
    play(env, 5)
    restored.load_state_dict(treefile.copied(env.state_dict()))
    assert np.array_equal(play(env, 2, first=5), play(restored, 2, first=5))


def test_a_term_with_state_of_its_own_goes_without_graphs(caplog):
    counter = itertools.count()
    terms = {"counted": Reward(lambda sim: sim.time + next(counter))}
    with fake_graphs():
        play(env := on_warp(Pole(terms={"rewards": terms}), as_on_a_gpu=True), 6)
    assert not env.graphed["_step", 1].is_replayed and "without CUDA graphs" in caplog.text


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize(("every", "method"), [(None, ("_reset", 2)), (9.0, ("_step", 1))])
def test_so_does_an_event_that_is_not_due_when_the_graphs_are_checked(every, method, repeats):
    counter = itertools.count()
    event = Event(lambda sim: sim.write("qvel", sim.qvel * 0 + 0.001 * next(counter)), every=every)
    with fake_graphs():
        env = on_warp(Pole(terms={"events": {"counted": event}}), as_on_a_gpu=True)
        with mock.patch.object(warp_env, "Graphed", lambda *parts: Graphed(*parts[:3], repeats)):
            play(env, 6)
    assert [key for key, graph in env.graphed.items() if not graph.is_replayed] == [method]


def test_an_env_gives_no_sample_between_the_end_of_its_episode_and_the_next_reset():
    options = {"physics": "warp", "kernels": False, "rollout_steps": 30, "num_envs": 4, "log_std": 1}
    rig = Rig("Joystick", env_kwargs={"terminations.fell.max_tilt": 0.1}, **options)
    (rollout,) = rig.collect()
    ended, valid = rollout.ended, rollout.valid
    follows_a_reset = (30 - np.arange(1, 30)) % 4 == 0
    assert np.array_equal(valid[1:], (valid & ~ended)[:-1] | follows_a_reset[:, None]) and not valid.all()
    assert np.array_equal(rollout.starts[1:], ended | ~valid) and not rollout.signals[~valid].any()
    last_action = np.asarray(rollout.obs["vector"])[:-1, :, 0, 30:42]
    assert not last_action[rollout.starts[:-1] & valid].any()


def test_a_step_of_joystick_takes_fewer_than_400_operations():
    places, _ = operations.count("Joystick")
    assert sum(count for (part, _), count in places.items() if part != "policy") < 400 * operations.STEPS


def test_a_field_that_warp_shares_is_refused():
    task = Pole(terms={"events": {"ratio": Event(events.randomize, field="opt.impratio", between=(1, 2))}})
    with pytest.raises(dppo.InputError, match=r"share the model's opt\.impratio"):
        on_warp(task)


@pytest.mark.parametrize(("kernels", "seconds"), [(True, 0.2), (False, 0.2), (False, 2)])
def test_a_run_resumes_exactly_on_other_ranks(tmp_path, kernels, seconds):
    """In the longer episodes, resets wait for every fourth step."""
    options = {
        "physics": "warp",
        "shards": 2,
        "kernels": kernels,
        "env_kwargs": {"episode_seconds": seconds},
    }
    task = f"{ROOT}/tests/robot_toys.py:Everything"
    whole = train_tiny(task, "whole", **options)
    script = f"import dppo; dppo.train({task!r}, out='pieces', stop_after_steps=50, **{TINY | options})"
    job = python("-c", script, ranks=2, cwd=tmp_path)
    assert job.returncode == 0 and RunFolder("pieces").info().steps == 80, job.stderr
    pieces = train_tiny(task, "pieces", **options)
    assert pieces.weights_sha256 == whole.weights_sha256 and rows("pieces") == rows("whole")


@pytest.mark.parametrize("physics", ["cpu", "warp"])
def test_a_policy_plays_alike_on_either_physics(physics, capsys):
    train_tiny("Joystick", "run", physics=physics, env_kwargs={"episode_seconds": 0.3})
    returns = []
    for other in ("cpu", "warp"):
        capsys.readouterr()
        assert main(["eval", "run", "--physics", other, "--episodes", "3", "--json"]) == 0
        returns.append(json.loads(capsys.readouterr().out)["returns"])
    assert returns[0] == pytest.approx(returns[1], rel=1e-4) and returns[0] != returns[1]
