"""dppo tries the robot: it takes back a choice of its own that fails, and refuses a file that is at fault."""

import re

import av
import mujoco
import numpy as np
import pytest

from dppo import cli
from dppo.robots import JointPosition, Observation, Reward, Termination, load_model
from dppo.robots.joystick import Joystick
from dppo.robots.library import observations, rewards, terminations
from dppo.robots.models import ARM, QUADRUPED
from dppo.robots.reach import Reach
from tests.robot_toys import PENDULUM, Pole, refusal, started, still, written

WELD = '<equality><weld name="grip" body1="m" body2="tool"/></equality>'
CALM = {f"events.{name}": False for name in ("base", "joints", "push")}


def quadruped(old="<default>", new="<default>"):
    return written("dog.xml", QUADRUPED.read_text().replace(old, new, 1))


def joystick_with(terms, **settings):
    class WithTerms(Joystick):
        def setup(self, spec):
            super().setup(spec)
            del self.terminations["fell"]
            for group, added in terms.items():
                getattr(self, group).update(added)

    return WithTerms(**settings)


@pytest.mark.parametrize("fast_physics", [True, False])
def test_a_model_that_was_tuned_for_mjx_stands_still(fast_physics):
    option = '<option timestep="0.004" iterations="1" ls_iterations="5"><flag eulerdamp="disable"/></option>'
    task = Joystick(model=quadruped(new=f"{option}<default>"), fast_physics=fast_physics, **CALM)
    env = started(task)[0]
    for _ in range(100):
        assert not env.step(still(env)).terminated.any()
        assert abs(env.state().base_height - 0.29).max() < 0.03
    assert not task.warnings


def test_the_models_own_physics_keeps_its_integrator_where_that_is_stable():
    option = Joystick(fast_physics=False)._scene.model.opt
    assert (option.integrator, option.timestep) == (mujoco.mjtIntegrator.mjINT_EULER, 0.002)


def test_a_servo_too_stiff_for_the_fast_physics_gets_shorter_steps():
    task = Joystick(actions={"joints": {"kp": 1000, "kd": 10, "armature": 0.002}})
    assert task._scene.model.opt.timestep < 0.005 and not task.warnings
    assert any("fast physics takes" in note or "used after all" in note for note in task.notes)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "0 0.3 1.3 0 0.6 0",
            "0 20 70 0 30 0",
            "puts shoulder at 20, outside its range -1.8 to 1.8. Keyframes are in",
        ),
        ('<compiler angle="radian"/>', "", 'add <compiler angle="radian"/>'),
        (
            'name="elbow" range',
            'name="elbow" actuatorfrcrange="-.1 .1" range',
            "elbow at the torque limit of 0.1",
        ),
        ("</worldbody>", '<body name="m" mocap="true"/></worldbody>' + WELD, "The equality grip ties it"),
        ('name="turret" class', 'name="turret" frictionloss="900" class', "the action hardly moves turret"),
    ],
)
def test_an_arm_whose_file_is_at_fault_is_refused_with_the_cause(old, new, cause):
    assert cause in refusal(Reach, model=written("arm.xml", ARM.read_text().replace(old, new)))


def test_ranges_in_radians_that_are_read_as_degrees_are_refused():
    text = PENDULUM.replace("-170 170", "-2.1 2.1")
    assert "the range of hinge is 4.2 degrees" in refusal(Pole, model=written("pole.xml", text))
    assert Pole(model="pole.xml", trial=False).robot["joint_limits"] == [
        pytest.approx(np.radians([-2.1, 2.1]))
    ]


def test_a_robot_too_weak_to_stand_is_refused_unless_the_user_made_it_so():
    file = quadruped('damping="0.05"', 'damping="0.05" actuatorfrcrange="-1 1"')
    message = refusal(Joystick, model=file)
    assert "can't stand" in message and "Set actions.joints.max_torque" in message
    assert not Joystick(model=file, actions={"joints": {"max_torque": 20}}).warnings
    assert "can't stand" in Joystick(actions={"joints": {"max_torque": 1}}).warnings[0]


def test_guessed_gains_that_are_too_soft_are_raised():
    task = Joystick(actions={"joints": {"stiffness": 0.2}})
    assert any("4 times as stiff, since the robot can't stand" in note for note in task.notes)
    assert task.robot["kp"][0] == pytest.approx(0.8 * Joystick().robot["kp"][0])


def test_a_term_that_asks_about_a_contact_gets_it_under_the_fast_physics():
    terms = {
        "rewards": {"trunk": Reward(rewards.contacts, -1.0, names="trunk")},
        "terminations": {"trunk": Termination(terminations.touched, names="trunk")},
    }
    task = joystick_with(terms, actions={"joints": {"max_torque": 0.01}})
    env = started(task)[0]
    steps = [env.step(still(env)) for _ in range(60)]
    assert steps[-1].terminated.all() and (steps[-1].info["reward/trunk"] == -1).all()
    assert (
        env.state().base_height == pytest.approx(0.048, abs=0.005) and env.scene.model.opt.timestep == 0.005
    )


def test_the_models_own_touch_sensor_gets_its_contacts_too():
    spec = load_model(QUADRUPED)
    spec.body("trunk").add_site(name="skin", type=mujoco.mjtGeom.mjGEOM_BOX, size=(0.3, 0.1, 0.06))
    spec.add_sensor(
        name="skin", type=mujoco.mjtSensor.mjSENS_TOUCH, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="skin"
    )
    terms = {"critic_observations": {"skin": Observation(observations.sensor, names="skin")}}
    env = started(joystick_with(terms, model=spec, actions={"joints": {"max_torque": 0.01}}))[0]
    assert ([env.step(still(env)) for _ in range(60)][-1].obs["critic"][:, -1] > 30).all()


@pytest.mark.parametrize("token", ["", '<geom type="sphere" size="0.001"/>'])
def test_a_term_on_a_link_that_can_touch_nothing_is_refused(token):
    file = quadruped('<site name="imu"', f'<body name="frame">{token}</body><site name="imu"')
    message = refusal(
        joystick_with, {"rewards": {"x": Reward(rewards.contacts, -1, names="frame")}}, model=file
    )
    assert "rewards.x can never fire: frame has no shape" in message and message.endswith("shapes: trunk.")


def test_a_term_that_always_fires_is_refused_and_one_that_never_does_is_named():
    always = {"terminations": {"low": Termination(terminations.fell, min_height=1.0)}}
    assert "ends on its first step, by low" in refusal(joystick_with, always)
    never = {"terminations": {"high": Termination(lambda sim: sim.base_height > 50)}}
    assert any(note.endswith("flailed: terminations.high") for note in joystick_with(never).notes)


def test_held_joints_are_rigid_in_the_fast_physics_unless_a_term_reads_them():
    own, fast = (Joystick(model="humanoid", fast_physics=each)._scene for each in (False, True))
    assert (own.model.nv, fast.model.nv) == (25, 18) and fast.model.nbody < own.model.nbody
    for quantity in (
        lambda scene: scene.model.body_subtreemass[1],
        lambda scene: scene.home_data.subtree_com[1],
    ):
        assert quantity(fast) == pytest.approx(quantity(own))
    waist = {"observations": {"waist": Observation(observations.joint_position, joints="waist")}}
    assert joystick_with(waist, model="humanoid")._scene.model.nv == 19
    whole = {"observations": {"all": Observation(lambda sim: sim.qpos)}}
    assert joystick_with(whole, model="humanoid")._scene.model.nv == 25
    waving = {"actions": {"arm": JointPosition("left_elbow")}}
    assert joystick_with(waving, model="humanoid")._scene.model.nv == 19


@pytest.mark.slow
def test_check_films_the_trial_with_its_guesses_marked(capsys):
    assert cli.main(["check", "Reach", "--steps", "5", "--video", "--save-model", "arm.xml"]) == 0
    assert "trial passed" in capsys.readouterr().out and mujoco.MjModel.from_xml_path("arm.xml").nu == 6
    with av.open("trial.mp4") as film:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in film.decode(video=0)]
    red, green, blue = frames[0][100:].transpose(2, 0, 1)
    assert len(frames) == 22 + 6 * 9 and frames[0].shape == (360, 960, 3)
    assert ((blue > red + 80) & (blue > green + 50)).sum() > 50
    assert cli.main(["check", "CartPole-v1", "--video"]) == 2


def test_a_guessed_stance_is_put_under_the_centre_of_mass_and_a_given_one_that_tips_is_refused():
    text = QUADRUPED.read_text().replace(
        '0.25 0 0.02" size="0.04 0.055 0.036" mass="0.4"', '0.55 0 0.02" size="0.04 0.055 0.036" mass="8"'
    )
    message = refusal(Joystick, model=written("kept.xml", text))
    assert "it tips over by" in message and "home=" in message
    task = Joystick(
        model=written("guessed.xml", re.sub("<keyframe>.*</keyframe>", "", text, flags=re.DOTALL))
    )
    assert any("the robot stands" in note for note in task.notes) and not task.warnings
