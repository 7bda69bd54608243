"""Joystick on two legs, Lift and Track."""

import mujoco
import numpy as np
import pytest

import dppo
from dppo.robots import find_gripper, load_model
from dppo.robots.joystick import Joystick
from dppo.robots.library import rewards, tracking
from dppo.robots.lift import Lift
from dppo.robots.models import ARM, GRIPPER_ARM, HUMANOID, HUMANOID_CLIP
from dppo.robots.terms.calls import call
from dppo.robots.track import Track
from tests.robot_toys import arm_urdf, link, refusal, revolute, started, still, written
from tests.support import train_tiny

ROWS = np.loadtxt(HUMANOID_CLIP, delimiter=",")[:61]


def test_a_biped_drives_its_legs_and_sees_only_what_a_robot_can_sense():
    task = Joystick(model="humanoid")
    assert len(task.robot["joint_names"]) == 12 and task.robot["held"]["joint_names"][0] == "waist"
    seen = {term["function"] for term in task.robot["observations"]["actor"]}
    assert not seen & {"base_linear_velocity", "base_height", "foot_contact"} and task.is_symmetric
    assert len(Joystick(model="humanoid", upper_body="driven").robot["joint_names"]) == 19
    assert "guide" not in Joystick(model="humanoid", biped=False).rewards
    assert "this one has 4" in refusal(Joystick, biped=True)


@pytest.mark.slow
def test_a_biped_gets_its_own_preset_which_gives_way_to_the_users_options():
    assert Joystick.preset_for() == Joystick.preset_for(model="quadruped") == Joystick.preset
    for options, symmetry in (({}, True), ({"memory": "gru"}, False)):
        train_tiny(
            "Joystick", out := f"run-{symmetry}", env_kwargs={"model": "humanoid"}, preset=True, **options
        )
        config = dppo.load_policy(out).config
        assert (config.symmetry, config.layer_norm) == (symmetry, True)


def test_the_step_pattern_lifts_a_level_foot_straight_up():
    task = Joystick(model="humanoid")
    pattern, model, data = task.rewards["guide"].params["pattern"], task._scene.model, task._scene.home_data
    before = data.geom("left_foot").xpos.copy()
    for joint, angle in zip(pattern.joints, pattern.moves[2], strict=True):
        data.joint(joint).qpos += angle
    mujoco.mj_kinematics(model, data)
    assert data.geom("left_foot").xpos - before == pytest.approx([0, 0, 0.12 * 0.712], abs=0.005)
    assert data.geom("left_foot").xmat == pytest.approx(np.eye(3).ravel(), abs=0.02)


def test_a_biped_that_should_stand_is_paid_for_a_step_only_while_it_stumbles():
    env = started(Joystick(model="humanoid", events={"base": False, "joints": False}), 4)[0]
    qpos, qvel = env.simulation.physics.qpos, env.simulation.physics.qvel
    qpos[:, 2] -= 0.002
    qpos[:3, env.scene.model.joint("left_hip_roll").qposadr[0]] = 0.4
    qvel[:, 0] = [0.24, 0.26, 0.26, 0.26]
    env.episodes.commands["velocity"][:] = [[0, 0, 0], [0, 0, 0], [0, 0, 1], [0, 0, 0]]
    env.simulation.batch.forward()
    sim, gait = env.state(), env.task.rewards["gait"]
    assert sim.foot_contact(env.task.feet).sum(-1).tolist() == [1, 1, 1, 2]
    bonus = gait.function(sim, **gait.params) - rewards.gait_contact(sim, **gait.params)
    assert bonus.tolist() == [-1, 1, 0, 0]


def test_a_standing_biped_gets_every_shove_and_a_walking_one_half_of_them():
    env = started(Joystick(model="humanoid"), 400)[0]
    env.episodes.commands["velocity"][:] = (np.arange(400) >= 100)[:, None]
    before, sim = env.state().qvel, env.state(np.arange(400))
    call("shove", env.task.events["shove"], sim)
    change = abs(sim.qvel - before).max(1)
    assert change[:100].all() and 120 < np.count_nonzero(change[100:]) < 180 and 0.5 < change.max() <= 0.55


@pytest.mark.parametrize("model", ["quadruped", "humanoid"])
def test_under_a_zero_command_it_pays_most_to_keep_all_feet_down(model):
    calm = {name: False for name in ("base", "joints")}
    task = Joystick(model=model, events=calm, commands={"velocity": {"standing": 1.0}})
    env = started(task)[0]
    info = [env.step(still(env)) for _ in range(8)][-1].info
    assert (info["reward/gait"] == task.rewards["gait"].weight).all()
    assert (info["reward/foot_lift"] > 0.9 * task.rewards["foot_lift"].weight).all()


def test_feet_that_cross_or_tilt_are_charged_by_how_much():
    task = Joystick(model="humanoid", events={"joints": False})
    env = started(task, 2)[0]
    qpos, column = (
        env.simulation.writable("qpos", np.arange(2), True),
        env.scene.model.joint("left_hip_roll").qposadr,
    )
    qpos[1, column] = -0.25
    least = task.rewards["crossing"].params["least"]
    depth = task.robot["base_pose"][2] - 0.06 - 0.014  # from the hip down to the sole's middle
    gap = 0.22 - depth * np.sin(0.25) * np.cos(0.3) - 0.01
    assert rewards.feet_too_close(env.state(), task.feet, least) == pytest.approx(
        [0, 1 - gap / least], abs=0.1
    )
    assert rewards.foot_tilt(env.state(), task.feet) == pytest.approx(
        [0, (np.sin(0.25) * np.cos(0.3)) ** 2], abs=0.01
    )


def test_one_number_opens_and_closes_both_fingers():
    task = Lift(events={"joints": False})
    env, action = started(task, 2)[0], np.zeros((2, 7))
    action[:, -1] = -1, 1
    for _ in range(15):
        env.step(action)
    np.testing.assert_allclose(env.state().joint_position(".*finger"), [[0.04, 0.04], [0, 0]], atol=1e-3)
    assert env.state().rotation("site", "gripper#grasp")[0, 0, 2, 2] < -0.99


def test_a_scripted_arm_lifts_the_cube_to_its_target_and_is_paid_for_each_stage():
    task = Lift()
    env, model = started(task, 1)[0], task._scene.model
    data, jacobian, infos = mujoco.MjData(model), np.zeros((6, model.nv)), []
    for step in range(100):
        sim = env.state()
        data.qpos[:] = sim.qpos[0]
        mujoco.mj_forward(model, data)
        site, cube = data.site("gripper#grasp"), data.body("cube").xpos
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site.id)
        way = (
            cube + np.array([0, 0, 0.05 * (step < 20)]) - site.xpos
            if step < 50
            else sim.command("target")[0] - cube
        )
        wanted = np.concatenate([5 * way, 3 * np.cross(site.xmat[2::3], (0, 0, -1))])
        speeds = np.linalg.lstsq(jacobian[:, :6], wanted, rcond=0.02)[0]
        infos.append(env.step(np.array([[*speeds / max(1, abs(speeds).max()), 1 if step > 38 else -1]])).info)
    assert [(infos[at]["grasped"][0], infos[at]["success"][0]) for at in (30, 49, 99)] == [
        (0, 0),
        (1, 0),
        (1, 1),
    ]


def hinged_jaw(pad):
    box = '<collision><origin xyz="{}"/><geometry><box size="{}"/></geometry></collision></link>'
    hand = link("hand", None, 0.1, (1e-4,) * 3).replace("</link>", box.format("-0.01 0 0.04", pad))
    jaw = (
        link("jaw", None, 0.02, (1e-5,) * 3)
        .replace("0.15", "0.04")
        .replace("</link>", box.format("0 0 0.04", "0.01 0.02 0.08"))
    )
    hinge = (
        revolute("jaw", "hand")
        .replace("0 0 0.3", "0.02 0 0")
        .replace('lower="-2" upper="2"', 'lower="-0.25" upper="1"')
    )
    return written("arm.urdf", arm_urdf(hand + revolute("hand", "fore", "wrist") + jaw + hinge))


def test_a_single_hinged_jaw_closes_on_the_hand():
    gripper = find_gripper(load_model(hinged_jaw("0.01 0.02 0.08")))
    assert (
        gripper.sides == [["jaw"], ["hand"]]
        and gripper.closed == {"jaw": -0.25}
        and gripper.opened["jaw"] > 0.7
    )


def test_an_arm_without_a_gripper_or_with_too_weak_a_one_is_refused():
    assert "found no gripper" in refusal(Lift, model=ARM)
    assert "raise actions.gripper.force or lower cube_mass" in refusal(Lift, model=GRIPPER_ARM, cube_mass=1.5)
    assert "fills the room between the fingers" in refusal(Lift, model=with_a_web_between_the_fingers())


def with_a_web_between_the_fingers():
    spec = load_model(GRIPPER_ARM)
    spec.body("tool").add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=(0, 0, 0.06), size=(0.01, 0.01, 0.03))
    return spec


def clip_of(rows, name="clip.csv", **how):
    np.savetxt(name, rows, delimiter=",", **how)
    return name


def test_an_episode_starts_on_the_clip_and_a_zero_action_plays_it():
    quiet = {"events": {"start": {"noise": 0.0}, "push": False}}
    task = Track(clip_seconds=2, **quiet)
    env = started(task, evaluation=True)[0]
    np.testing.assert_allclose(env.state().qpos[0], ROWS[0, [0, 1, 2, 6, 3, 4, 5, *range(7, 26)]], atol=2e-3)
    for _ in range(25):
        env.step(still(env))
    np.testing.assert_allclose(env.ctrl[0], ROWS[15, 7:], atol=1e-6)  # both are half a second in
    assert len(task._clip) == 101


def test_training_episodes_start_shortly_before_their_envs_last_failure():
    task = Track()
    env = started(task, 400)[0]
    first = tracking.frame(env.state(), task._clip)
    assert np.histogram(first, 5, (0, 500))[0].min() > 55
    env.episodes.memory["lasting: frame of the last failure"][:] = 300
    env.reset(np.ones(400, bool), np.arange(400))
    again = tracking.frame(env.state(), task._clip)
    assert np.mean((again >= 200) & (again < 285)) == pytest.approx(0.6 + 0.4 * 0.16, abs=0.06)


def test_the_end_of_the_clip_truncates_and_straying_terminates():
    env = started(Track(clip_seconds=0.2), evaluation=True)[0]
    env.simulation.writable("qpos", np.arange(3), False)[2, 2] += 1
    steps = [env.step(still(env)) for _ in range(10)]
    assert steps[0].terminated.tolist() == [False, False, True]
    assert [step.truncated[0] for step in steps] == [False] * 9 + [True] and steps[-1].info["finished"][0]


def changed(columns, change):
    rows = ROWS.copy()
    rows[:, columns] = change(rows[:, columns])
    return rows


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS[:, :-2], "has 24 columns, and this robot's 19 joints need 26"),
        (changed(slice(3, 7), lambda q: np.roll(q, 1, 1)), "seem to have w first"),
        (changed(slice(3, 7), lambda q: 0 * q), "the quaternion has the length 0"),
        (changed(slice(7, None), np.degrees), "puts left_hip_pitch (column 8) at -"),
        (changed(slice(0, 3), lambda metres: 100 * metres), "not in metres"),
        (changed(2, lambda height: height + 0.3), "0.30 m above the floor"),
        (changed(20, lambda angle: angle - 2.1 * (np.arange(61) == 3)), "left_shoulder_pitch jumps"),
        (changed(9, lambda angle: np.where(np.arange(61) == 4, np.nan, angle)), "line 5 of the clip"),
        (changed(0, lambda x: x + 5 * (np.arange(61) > 8)), "the base jumps by 5 m"),
        (ROWS[:1], "fewer than two frames"),
    ],
)
def test_a_clip_that_does_not_fit_is_refused_with_the_reason(rows, cause):
    assert cause in refusal(Track, clip=clip_of(rows))


def test_a_clip_from_a_spreadsheet_reads_like_a_clean_one():
    header = ",".join(f"column {index}" for index in range(26))
    saved = clip_of(ROWS, "saved.csv", header=header, comments="", newline=",\r\n\r\n", encoding="utf-8-sig")
    assert Track(clip=saved).model_record == Track(clip=clip_of(ROWS)).model_record != Track().model_record
    assert "commas between them" in refusal(Track, clip=written("german.csv", "0,1;0,2;0,3\n" * 5))
    assert "too short for this clip_start" in refusal(Track, clip="clip.csv", clip_start=5)


def test_the_built_in_clip_serves_a_copy_of_the_humanoid_and_no_other_robot():
    copy = Track(model=written("mine.xml", HUMANOID.read_text()), clip_seconds=1)
    assert copy.model_record["checksums"]["clip"] == Track(clip_seconds=1).model_record["checksums"]["clip"]
    assert "Name one for this robot" in refusal(Track, model="quadruped")
