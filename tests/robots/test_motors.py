"""The physics is the file's, whatever kind of actuator it has; and what each kind of action does."""

from dataclasses import dataclass

import mujoco
import numpy as np
import pytest

from dppo.robots import ActuatorControl, JointPosition, JointTorque, JointVelocity, find_legs
from dppo.robots.joystick import Joystick
from dppo.robots.reach import Reach
from tests.robot_toys import Pole, legged_xml, refusal, started, written


def one_joint(actuators, more=""):
    return mujoco.MjSpec.from_string(
        f"""<mujoco><compiler angle="radian"/><option gravity="0 0 0"/><worldbody><body>
        <joint name="hinge" axis="0 1 0" range="-2 2"/><geom type="capsule" fromto="0 0 0 .3 0 0" size=".02" mass="1"/>
        </body></worldbody>{more}<actuator>{actuators}</actuator></mujoco>"""
    )


def driving(spec, action):
    return Pole(model=spec, terms={"actions": {"hinge": action}}, episode_seconds=100)


def angles(task, steps, action=1.0):
    env, seen = started(task, 1)[0], []
    for _ in range(steps):
        env.step(np.full((1, *env.action_space.shape), action))
        seen.append(env.state().joint_position("hinge")[0, 0])
    return np.array(seen)


def inertia_and_damping(model):
    data = mujoco.MjData(model)
    data.qvel[:] = 2
    mujoco.mj_forward(model, data)
    return data.M[0], data.qfrc_passive[0]


TENDON = '<tendon><fixed name="t"><joint joint="hinge" coef="-2"/></fixed></tendon>'


@pytest.mark.parametrize(
    ("actuators", "gains"),
    [
        ('<position joint="hinge" kp="50" kv="2"/>', (50, 2)),
        ('<position joint="hinge" kp="50"/><velocity joint="hinge" kv="2"/>', (50, 2)),
        (
            '<velocity joint="hinge" kv=".5" gear="2" armature=".01"/><position joint="hinge" kp="50"/>',
            (50, 2),
        ),
        (
            '<position joint="hinge" kp="2" kv=".1" gear="5" armature=".001" damping=".004 .002 0"/>',
            (50, 2.5),
        ),
        ('<position joint="hinge" kp="50" kv="2" timeconst=".05"/>', (50, 2)),
        ('<position joint="hinge" kp="50" kv="2" forcerange="-1 4"/>', (50, 2)),
        ('<position joint="hinge" kp="50" kv="2" ctrlrange="-.3 .3"/>', (50, 2)),
        ('<position tendon="t" kp="10" kv=".5" armature=".01"/>', (40, 2)),
        ('<pid joint="hinge" kp="50" kv="2"/>', (50, 2)),
        ('<pid joint="hinge" kp="10" kv=".5" ki="20" imax=".1" slewmax="3" gear="2"/>', (40, 2)),
    ],
)
def test_a_position_action_moves_the_joint_as_the_files_own_servos_do(actuators, gains):
    spec = one_joint(actuators, TENDON)
    task, model = driving(spec, JointPosition()), spec.compile()
    assert [*task.robot["kp"], *task.robot["kd"]] == pytest.approx(gains)
    assert inertia_and_damping(task._scene.model) == pytest.approx(inertia_and_damping(model))
    data, expected = mujoco.MjData(model), []
    servo = int(np.flatnonzero(model.actuator_biasprm[:, 1])[0])
    data.ctrl[model.actuator_ctrladr[servo]] = (
        0.5 * model.actuator(servo).gear[0] * (-2 if '"t"' in actuators else 1)
    )
    for _ in range(40):
        mujoco.mj_step(model, data, 10)
        expected.append(data.qpos[0])
    np.testing.assert_allclose(angles(task, 40), expected, atol=1e-9)


def test_a_geared_motor_keeps_its_rotor_and_its_limit():
    spec = one_joint('<motor joint="hinge" gear="10" armature="0.001" damping="0.005" ctrlrange="-2 2"/>')
    task = driving(spec, JointPosition(kp=20, kd=1))
    assert inertia_and_damping(task._scene.model) == pytest.approx(inertia_and_damping(spec.compile()))
    assert [*task.robot["armature"], *task.robot["max_torque"]] == pytest.approx([0.1, 20])
    lighter = driving(spec, JointPosition(kp=20, kd=1, armature=0.04))._scene.model
    assert inertia_and_damping(lighter)[0] == pytest.approx(inertia_and_damping(spec.compile())[0] - 0.06)


def test_a_dc_motor_at_full_torque_moves_as_it_does_at_full_voltage():
    spec = one_joint('<dcmotor joint="hinge" motorconst="0.5" resistance="10" gear="10" ctrlrange="-12 12"/>')
    task, model = driving(spec, JointTorque()), spec.compile()
    data, expected = mujoco.MjData(model), []
    data.ctrl = 12
    for _ in range(10):
        mujoco.mj_step(model, data, 10)
        expected.append(data.qpos[0])
    np.testing.assert_allclose(angles(task, 10), expected, atol=1e-9)


def test_a_torque_falls_in_a_straight_line_to_the_top_speed_and_brakes_no_harder_than_its_limit():
    env = started(driving(one_joint(""), JointTorque(max_torque=2, max_speed=10, armature=1e4)), 4)[0]
    env.simulation.writable("qvel", np.arange(4), False)[:, 0] = 0, 5, 10, -5
    env.simulation.usage.is_final = False
    torques = env.simulation.data("qfrc_actuator")
    env.step(np.ones((4, 1)))
    assert torques[:, 0] == pytest.approx([2, 1, 0, 2], abs=1e-3)


def test_an_inherited_range_is_the_actions():
    task = driving(
        one_joint('<position joint="hinge" kp="50" kv="2" inheritrange="0.5"/>'), ActuatorControl()
    )
    assert angles(task, 50)[-1] == pytest.approx(1.0, abs=1e-3)


def test_a_muscle_is_not_made_a_motor_unasked():
    spec = one_joint('<muscle joint="hinge" lengthrange="-2 2" ctrlrange="0 1"/>')
    assert "Drive it as it is with ActuatorControl" in refusal(driving, spec, JointPosition())
    assert angles(driving(spec, JointPosition(max_torque=5)), 100)[-1] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(("damping", "kd"), [(0, 2.5), (2, 0)])
def test_a_servo_without_any_damping_gets_some_and_the_gains_are_printed(damping, kd):
    spec = one_joint('<position joint="hinge" kp="100"/>')
    spec.joint("hinge").damping[0] = damping
    task = driving(spec, JointPosition())
    assert task.robot["kd"] == [kd] and "none of them added: kp 100" in task.notes[0]


def test_relative_and_smoothed_targets_are_those_of_their_formulas():
    def targets(action):
        env, seen = started(driving(one_joint(""), action), 1)[0], []
        for _ in range(5):
            before = env.state().joint_position()[0, 0]
            env.step(np.ones((1, 1)))
            seen.append((before, env.ctrl[0, 0]))
        return np.array(seen).T

    before, asked = targets(JointPosition(scale=0.1, relative=True))
    assert asked == pytest.approx(before + 0.1) and before[-1] > 0.05
    asked = targets(JointPosition(scale=0.4, smoothing=0.05))[1]
    assert asked == pytest.approx(0.4 * (1 - np.exp(-np.arange(1, 6) * 0.02 / 0.05)))


@dataclass
class Difference(JointVelocity):
    size: int = 2

    def targets(self, sim, action, joints):
        assert joints == ["hinge"]
        return action[:, :1] - 2 * action[:, 1:]


def test_an_action_of_the_users_own_gets_its_numbers_and_sets_its_targets():
    task = driving(one_joint(""), Difference())
    assert task.make(1).action_space.shape == (2,) and task.robot["action_is_custom"] == [True]
    assert angles(task, 50, action=0.5)[-1] == pytest.approx(-0.5, abs=0.02)
    assert "gave the shape (11, 0)" in refusal(driving, one_joint(""), Difference(size=1))


def arm_with(servo, joint=""):
    return f"""<mujoco><default><joint range="-120 120" {joint}/><geom type="capsule" size="0.03"/></default><worldbody>
    <body pos="0 0 .3"><joint name="pan" axis="0 0 1"/><geom fromto="0 0 0 0 0 .1"/>
    <body pos="0 0 .1"><joint name="lift" axis="0 1 0"/><geom fromto="0 0 0 0 0 .3"/>
    <body pos="0 0 .3"><joint name="elbow" axis="0 1 0"/><geom fromto="0 0 0 0 0 .3"/><site name="tip" pos="0 0 .3"/>
    </body></body></body></worldbody>
    <actuator>{"".join(servo.format(name) for name in ("pan", "lift", "elbow"))}</actuator></mujoco>"""


@pytest.mark.parametrize("fast_physics", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        arm_with('<position joint="{}" kp="200" kv="10"/>'),
        arm_with('<position joint="{0}" kp="200"/><velocity joint="{0}" kv="10"/>'),
        arm_with('<position joint="{}" kp="1000" kv="3" forcerange="-8 8"/>', 'armature=".03" damping=".2"'),
    ],
)
def test_reach_drives_any_servo_at_the_speed_asked_for_without_chatter(text, fast_physics):
    task = Reach(model=written("arm.xml", text), fast_physics=fast_physics, events={"joints": False})
    env = started(task, 1)[0]
    for action in [1.0] * 5 + [0.1] * 20:
        env.step(np.full((1, 3), action))
        if env.episodes.steps[0] > 12:
            np.testing.assert_allclose(env.state().joint_velocity(), 0.15, rtol=0.07)
    assert not task.warnings


def test_motors_on_tendons_get_actions_too():
    knees = "".join(
        f'<fixed name="{leg}"><joint joint="{leg}_knee" coef="2"/></fixed>' for leg in ("fl", "fr", "hl")
    )
    knees += '<fixed name="hr"><joint joint="hr_knee" coef="1"/><joint joint="hr_hip" coef="0.2"/></fixed>'
    motors = '<motor joint="{0}_hip" ctrlrange="-20 20"/><motor tendon="{0}" ctrlrange="-20 20"/>'
    task = Joystick(model=written("legs.xml", legged_xml(motors, f"<tendon>{knees}</tendon>")))
    assert task.robot["max_torque"] == [20, 40] * 3 + [20, 20] and task.robot["tendon_names"][-1] == "hr"
    assert len(task.robot["observed_joints"]) == 8 and "trial passed: the robot stands" in task.notes[-1]


def test_a_guessed_pose_and_each_reset_keep_closed_chains_closed():
    crank = """<body><joint name="{0}_crank"/><geom fromto="0 0 0 .05 0 0"/><body name="{0}_rod" pos=".05 0 0">
    <joint name="{0}_rod"/><geom fromto="0 0 0 0 0 -.2"/></body></body>"""
    loops = "".join(
        f'<connect body1="{n}_rod" body2="{n}_shin" anchor="0 0 -.2" solimp=".99 .999"/>'
        for n in ("fl", "fr", "hl", "hr")
    )
    motors = '<motor joint="{0}_hip" ctrlrange="-20 20"/><motor joint="{0}_crank" ctrlrange="-20 20"/>'
    file = written("legs.xml", legged_xml(motors, f"<equality>{loops}</equality>", crank))
    model, legs = mujoco.MjModel.from_xml_path(file), find_legs(mujoco.MjSpec.from_file(file))

    def widest_gap(qpos):
        data = mujoco.MjData(model)
        data.qpos[:] = qpos
        mujoco.mj_forward(model, data)
        return abs(data.efc_pos[: data.ne]).max()

    assert legs.height < 0.405 and widest_gap(legs.home) < 1e-5 and len(legs.joints) == 8
    assert max(map(widest_gap, started(Joystick(model=file), 8)[0].state().qpos)) < 1e-3
