"""Models, names, overrides, and what a user is told of a mistake."""

import shutil
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

import dppo
from dppo import robots
from dppo.robots import Cost, Event, JointPosition, Metric, Observation, Reward, find_arm, find_legs
from dppo.robots.joystick import Joystick
from dppo.robots.library import events, observations, rewards
from dppo.robots.model.names import find
from dppo.robots.models import ARM, QUADRUPED
from dppo.robots.reach import Reach
from tests.robot_toys import PENDULUM, Pole, refusal, started, still

FEET = [f"{end}_{side}_foot" for end in ("front", "hind") for side in ("left", "right")]


def test_names_are_exact_or_patterns_and_keep_the_order_asked_for():
    known = ["hip.l", "hip_l", "hip_r", "knee(l)"]
    found = [
        find(known, names, "joint") for names in ("hip.l", "hip_.", "*_r", ["knee(l)", "hip_*", "hip_l"])
    ]
    assert found == [[0], [1, 2], [2], [3, 1, 2]]
    assert refusal(find, known, "Hip_left", "joint").startswith(
        "there is no joint 'Hip_left'. The nearest are hip_l"
    )


def write_to_qpos(sim):
    sim.qpos[:] = 0


@pytest.mark.parametrize(
    ("group", "term", "message"),
    [
        (
            "rewards",
            Reward(observations.joint_position),
            "rewards.bad gave the shape (11, 1). It must give an array of the shape (11,)",
        ),
        ("rewards", Reward(lambda sim: 1.0), "rewards.bad gave a float"),
        ("observations", Observation(lambda sim: sim.qpos.T), "observations.bad gave the shape (1, 11)"),
        ("observations", Observation(lambda sim: None), "observations.bad gave a NoneType"),
        (
            "rewards",
            Reward(rewards.pose_error, joints="hing"),
            "rewards.bad: there is no hinge or slide joint 'hing'. The nearest is hinge",
        ),
        (
            "observations",
            Observation(observations.sensor, names="angel"),
            "no sensor 'angel'. The nearest is angle",
        ),
        (
            "observations",
            Observation(observations.position, names="paint", kind="geom"),
            "paint collides with nothing",
        ),
        ("observations", Observation(observations.command, name="go"), "there is no command 'go'"),
        ("observations", Observation(observations.gravity_direction), "the model has no base"),
        (
            "observations",
            Observation(observations.gait_clock),
            "missing 1 required positional argument: 'frequency'",
        ),
        (
            "observations",
            Observation(lambda sim: sim.data("cfrc_ext")),
            "doesn't compute cfrc_ext; use sim.contact_force",
        ),
        ("observations", Observation(lambda sim: sim.data("site_pos")), "The nearest are site_xpos"),
        (
            "observations",
            Observation(observations.last_action, noise=-1),
            "observations.bad: noise must be at least 0",
        ),
        (
            "observations",
            Observation(observations.last_action, history=1e9),
            "history must be a whole number",
        ),
        (
            "rewards",
            Reward(lambda sim: 1 / 0),
            "rewards.bad raised ZeroDivisionError: division by zero (" + __file__,
        ),
        ("rewards", Reward(lambda sim: sim.write("qvel", 0.0)), "only an event may write"),
        ("rewards", rewards.alive, "rewards.bad: it must be a dppo.robots.Reward"),
        ("events", Event(write_to_qpos), "an event uses sim.write"),
        ("events", Event(events.randomize, field="body_mas", factor=2), "The nearest are body_mass"),
        ("events", Event(events.randomize_mass, factor=(2, 1)), "factor must be a number or a pair"),
        ("events", Event(events.reset_joints, every=0), "every must be above 0"),
        ("events", Event(events.push, every=100), "events.bad: the model has no base"),
        ("actions", JointPosition(), "actions.bad: another action drives hinge already"),
        ("actions", JointPosition(delay=20), "delay is in seconds"),
    ],
)
def test_a_faulty_term_is_named_when_the_task_is_built(group, term, message):
    assert message in refusal(Pole, terms={group: {"bad": term}})


@pytest.mark.parametrize(
    ("group", "kind"), [("rewards", Reward), ("critic_observations", Observation), ("metrics", Metric)]
)
def test_a_term_that_turns_nan_is_named(group, kind):
    env = started(Pole(terms={group: {"root": kind(lambda sim: np.where(sim.time > 0.05, np.nan, 0))}}))[0]
    message = refusal(lambda: [env.step(still(env)) for _ in range(5)], error=dppo.TrainingError)
    assert message == f"the term {group}.root gave nan, 0.06 s into an episode"


def test_a_field_that_is_first_read_late_is_refused_and_not_read_as_zeros():
    late = Reward(lambda sim: sim.position("site", "top")[:, 0, 2] if sim.time[0] > 0.05 else sim.time)
    env = started(Pole(terms={"rewards": {"late": late}}))[0]
    assert "rewards.late: it uses site_xpos now" in refusal(lambda: [env.step(still(env)) for _ in range(5)])


def test_info_keys_may_not_clash():
    terms = {"costs": {"x": Cost(rewards.alive)}, "metrics": {"x": Metric(rewards.alive)}}
    assert "'x' would be in info twice" in refusal(Pole, terms=terms)


def test_only_what_terms_use_is_simulated_and_it_moves_as_the_whole_model_does():
    task = Pole(terms={"observations": {"angle": Observation(observations.sensor, names="angle")}})
    env, whole = started(task, 1)[0], task.visual_model()
    assert (env.scene.model.nsensor, env.scene.model.ngeom, whole.nsensor, whole.ngeom) == (1, 1, 2, 2)
    data = mujoco.MjData(whole)
    data.ctrl = 1
    mujoco.mj_step(whole, data, 4)
    assert env.step(np.ones((1, 1))).obs["actor"][0, 0] == np.float32(data.sensor("angle").data[0]) != 0


def test_overrides_reach_settings_weights_parameters_and_actions():
    tables = {
        "rewards": {"yaw": {"weight": 9, "width": 0.1}, "pose": False},
        "actions": {"joints": {"kp": {".*knee": 50}}},
    }
    task = Joystick(
        **{"rewards.yaw.weight": 2, "commands.velocity.forward": [0, 2]}, **tables, episode_seconds=1
    )
    assert (task.rewards["yaw"].weight, task.rewards["yaw"].params) == (
        2,
        {"width": 0.1},
    )  # a flag beats a table
    assert "pose" not in task.rewards and task.robot["kp"][1:3] == [pytest.approx(35.6, abs=0.1), 50]
    env = started(task, 100)[0]
    assert env.max_episode_steps == 50 and 0 <= env.state().command("velocity")[:, 0].min() < 0.1
    assert Joystick().rewards["yaw"].weight == 1


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("terain", "rough", "no setting 'terain'. The nearest are terrain"),
        ("reward.yaw.weight", 1, "has no setting 'reward.yaw.weight'"),
        ("terrain", "hilly", "flat, rough, stairs or slopes"),
        ("rewards.yam.weight", 1, "no term 'yam' in rewards. The nearest is yaw"),
        ("rewards.yaw.wieght", 1, "no 'wieght'. The nearest are weight"),
        ("rewards.yaw", 0.5, "as in rewards.yaw.weight"),
        ("rewards", 0.5, "write GROUP.TERM.NAME=VALUE"),
        ("rewards.yaw.weight", "1,5", "takes numbers"),
        ("rewards.yaw.weight", (1, 5), "weight must be a finite number"),
        ("rewards.yaw.weight", float("inf"), "weight must be a finite number"),
        ("fast_physics", "no", "must be true or false"),
        ("level", 3, "from 0 to 1"),
        ("control_period", 50, "Is it in seconds?"),
        ("gait_frequency", "fast", "gait_frequency must be a finite number"),
        ("feet", "front_left_fot", "The nearest are front_left_foot"),
        ("base", "front_left_hip", "needs a base that moves freely"),
        ("home", "sit", "no keyframe 'sit'"),
        ("home", {".*knee": 1}, "outside its range"),
        ("model", 3, "must be a path"),
        ("model", ARM, "hardly a legged robot"),
    ],
)
def test_a_bad_override_is_refused_with_its_cause(key, value, message):
    assert message in refusal(Joystick, **{key: value})


def test_a_broken_model_gives_mujocos_message_and_the_file(tmp_path):
    files = {
        "torn.xml": (PENDULUM[:200], "XML"),
        "typo.xml": (PENDULUM.replace("axis", "axes"), "axes"),
    }
    for name, (text, cause) in files.items():
        (tmp_path / name).write_text(text)
        message = refusal(Pole, model=name)
        assert message.startswith(f"MuJoCo can't load {tmp_path / name}: ") and cause in message
    assert f"there is no model file {tmp_path / 'lost.xml'}" in refusal(Pole, model="lost.xml")


@pytest.mark.parametrize("name", ["my robot.XML", "robot.mjcf"])
def test_a_model_saved_on_windows_reads_like_a_clean_one(tmp_path, name):
    (tmp_path / name).write_bytes(QUADRUPED.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert Joystick(model=name).model_record["checksums"] == Joystick().model_record["checksums"]


def test_a_menagerie_name_is_read_from_a_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))
    (tmp_path / "unitree_go1").mkdir()
    shutil.copy(QUADRUPED, tmp_path / "unitree_go1" / "go1.xml")
    assert Joystick(model="unitree_go1").model_record["file"] == str(tmp_path / "unitree_go1" / "go1.xml")
    assert "Did you mean unitree_go1?" in refusal(Joystick, model="unitree_go_1")
    assert "MENAGERIE_ROOT" in refusal(Joystick, model="unitree_go2")


def bare_quadruped(knee_range):
    spec = robots.load_model(QUADRUPED)
    spec.delete(spec.keys[0])
    for joint in spec.joints:
        if "knee" in joint.name:
            joint.range = knee_range
    return spec


@pytest.mark.parametrize(("knee_range", "knee"), [((-2.7, -0.5), -1.6), ((0.0, 2.4), 1.2), ((0, 0), -1.4)])
def test_without_a_keyframe_the_knees_are_bent_and_the_feet_stay_under_the_hips(knee_range, knee):
    legs = find_legs(bare_quadruped(knee_range))
    np.testing.assert_allclose(legs.home[7:], np.tile([0, -knee / 2, knee], 4), atol=0.011)
    assert legs.height == pytest.approx(0.4 * np.cos(knee / 2) + 0.024, abs=1e-3)
    assert (legs.base, legs.feet, legs.soles, legs.phases) == ("trunk", FEET, FEET, [0.5, 0, 0, 0.5])


def test_each_guess_can_be_overridden():
    home = {".*pitch": 0.5, ".*knee": -1.0}
    legs = find_legs(
        bare_quadruped((-2.7, -0.5)), base="trunk", feet=["hind_*_shank", "hind_*_foot"], home=home
    )
    assert legs.feet == FEET[2:] and legs.height == pytest.approx(0.4 * np.cos(0.5) + 0.024)


def biped_urdf():
    def link(name, shape, place="0 0 0"):
        inertia = '<inertia ixx="0.02" iyy="0.02" izz="0.02" ixy="0" ixz="0" iyz="0"/>'
        solid = f'<collision><origin xyz="{place}"/><geometry><box size="{shape}"/></geometry></collision>'
        return f'<link name="{name}"><inertial><mass value="2"/>{inertia}</inertial>{solid}</link>'

    def joint(child, parent, place, low=-1.5):
        ends = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="{place}"/><axis xyz="0 1 0"/>'
        limit = f'<limit lower="{low}" upper="2" effort="40" velocity="9"/>'
        return f'<joint name="{child}" type="revolute">{ends}{limit}</joint>'

    parts = [
        link("pelvis", "0.1 0.3 0.1"),
        link("tail", "0.05 0.05 0.3"),
        joint("tail", "pelvis", "-0.1 0 0"),
    ]
    for side, y in (("left", 0.1), ("right", -0.1)):
        thigh, shin, foot = (f"{side}_{part}" for part in ("thigh", "shin", "foot"))
        parts += [link(thigh, "0.05 0.05 0.3", "0 0 -0.15"), link(shin, "0.05 0.05 0.2", "0 0 -0.1")]
        parts += [link(foot, "0.2 0.08 0.04"), joint(thigh, "pelvis", f"0 {y} 0")]
        parts += [joint(shin, thigh, "0 0 -0.3", low=0), joint(foot, shin, "0 0 -0.3")]
    return f'<robot name="biped">{"".join(parts)}</robot>'


def test_a_urdf_gets_a_free_base_a_floor_and_motors_and_stands_on_flat_feet(tmp_path):
    (tmp_path / "biped.urdf").write_text(biped_urdf())
    calm = {f"events.{name}": False for name in ("base", "joints", "center_of_mass")}
    task = Joystick(model="biped.urdf", **calm)
    pose = dict(zip(task.robot["joint_names"], task.robot["default_pose"], strict=True))
    assert [pose[f"left_{part}"] for part in ("thigh", "shin", "foot")] == pytest.approx(
        [-0.3, 0.6, -0.3], abs=0.011
    )
    assert (task.robot["base"], set(task.robot["max_torque"])) == ("pelvis", {40})
    assert task.rewards["gait"].params["phases"] == [0.5, 0]
    env = started(task)[0]
    steps = [env.step(still(env)) for _ in range(10)]
    assert not steps[-1].terminated.any() and steps[-1].obs["critic"][:, -2:].all()


def test_a_scene_keeps_its_own_floor_actuators_and_physics_when_asked(tmp_path):
    spec = robots.load_model(QUADRUPED)
    spec.worldbody.add_geom(name="ground", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    spec.option.cone, spec.option.timestep = mujoco.mjtCone.mjCONE_ELLIPTIC, 0.003
    for joint in reversed(spec.joints[1:]):
        spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(80, 2)
    fast, stock = Joystick(model=spec), Joystick(model=spec, fast_physics=False)
    assert "none of them added" in " ".join(fast.notes) and set(fast.robot["kp"]) == {80}
    assert "timestep 0.003 -> 0.005" in fast.notes[1] and "cone elliptic -> pyramidal" in fast.notes[1]
    assert [(t._scene.model.ngeom, t._scene.model.opt.cone) for t in (fast, stock)] == [(5, 0), (19, 1)]
    assert (
        stock.robot["timestep"] == pytest.approx(0.02 / 7)
        and "to divide the control period" in stock.notes[1]
    )
    env = started(Joystick(model=spec, **{"events.base": False, "events.joints": False}))[0]
    for _ in range(25):
        env.step(still(env))
    assert np.abs(observations.joint_position(env.state())).max() < 0.15  # each action reaches its own joint


def test_an_arms_tip_is_found_or_named_and_its_targets_are_in_reach():
    spec = robots.load_model(ARM)
    arm = find_arm(spec.copy())
    points = arm.reachable_points(spread=1.0)
    assert (arm.tip, len(arm.joints), arm.length) == ("tip", 6, pytest.approx(0.8))
    assert points[:, 2].min() > 0 and np.linalg.norm(points - (0, 0, 0.18), axis=1).max() <= 0.68
    assert find_arm(spec.copy(), tip="forearm").joints == ["turret", "shoulder", "elbow"]
    spec.delete(spec.site("tip"))
    assert find_arm(spec).tip == "tool#tip"
    assert "hinges and slides alone" in refusal(Reach, model=QUADRUPED)


def test_gymnasiums_own_models_whose_inertia_comes_from_their_geoms_load():
    assets = Path(gymnasium.__file__).parent / "envs/mujoco/assets"
    for task, file in ((Joystick, "ant.xml"), (Joystick, "humanoid.xml"), (Reach, "reacher.xml")):
        simulated = task(model=assets / file, fast_physics=False).make(1).scene.model
        assert simulated.body_mass == pytest.approx(
            mujoco.MjModel.from_xml_path(str(assets / file)).body_mass
        )


@pytest.mark.parametrize(
    ("group", "term", "message"),
    [
        (
            "termination",
            robots.Termination(lambda sim: sim.time > 1),
            "is no group. The nearest are terminations",
        ),
        ("terminations", robots.Termination(lambda sim: sim.time + 0.3), "must give true or false"),
        ("events", robots.Event(lambda sim: sim.qpos * 2), "an event returns nothing"),
        ("events", robots.Event(events.randomize_mass, factor=0), "factor must be above 0"),
        (
            "events",
            robots.Event(events.randomize, field="dof_frictionloss", factor=(1, 2)),
            "changes nothing",
        ),
        ("metrics", robots.Metric(lambda sim: (sim.recall("a", 2), sim.recall("a", 3))), "the size 2, not 3"),
    ],
)
def test_a_term_that_could_only_do_nothing_or_the_wrong_thing_is_refused(group, term, message):
    class Mistaken(Pole):
        def setup(self, spec):
            super().setup(spec)
            setattr(self, group, {"bad": term})

    assert message in refusal(Mistaken)


def test_a_commands_default_ranges_travel_with_the_policy():
    (command,) = Joystick(**{"commands.velocity.yaw": [-2, 2]}).robot["commands"]
    assert command["params"] == {"forward": [-1, 1], "sideways": [-0.5, 0.5], "yaw": [-2, 2], "standing": 0.1}
