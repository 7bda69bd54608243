"""Robot files as their makers ship them."""

import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh

from dppo.robots import find_arm, find_legs, load_model
from dppo.robots.joystick import Joystick
from dppo.robots.models import QUADRUPED
from dppo.robots.reach import Reach
from tests.robot_toys import arm_urdf, legged_xml, link, refusal, revolute, started, written

BOX = trimesh.creation.box((0.06, 0.04, 0.3))


def with_mesh(name, more=""):
    return arm_urdf(upper=f'<mesh filename="{name}" {more}/>')


def extent_of_upper(spec):
    model = spec.compile()
    mesh = model.mesh(model.geom_dataid[model.body("upper").geomadr[0]])
    return sorted(np.ptp(model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]], axis=0))


def is_the_box(spec):
    return extent_of_upper(spec) == pytest.approx([0.04, 0.06, 0.3], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("package://arm_description/meshes/upper.stl", "ws/arm_description/meshes/upper.stl"),
        ("package://its_old_name/meshes/upper.stl", "ws/arm_description/meshes/upper.stl"),
        ("package://parts/meshes/upper.stl", "ws/parts/meshes/upper.stl"),
        ("package://meshes/upper.stl", "ws/arm_description/urdf/meshes/upper.stl"),
        ("../meshes/upper.stl", "ws/arm_description/meshes/upper.stl"),
        ("..\\meshes\\UPPER.STL", "ws/arm_description/meshes/upper.stl"),
        ("file:///home/maker/src/arm_description/meshes/upper.stl", "ws/arm_description/meshes/upper.stl"),
    ],
)
def test_a_mesh_is_found_however_the_urdf_names_it(name, place):
    written(place, BOX.export(file_type="stl"))
    written("ws/arm_description/meshes/visual/upper.stl", trimesh.creation.box().export(file_type="stl"))
    assert is_the_box(load_model(written("ws/arm_description/urdf/arm.urdf", with_mesh(name))))


def test_a_package_elsewhere_is_asked_for_and_then_found(monkeypatch):
    written("far/away/parts/meshes/upper.stl", BOX.export(file_type="stl"))
    file = written("a/b/c/d/arm.urdf", with_mesh("package://parts/meshes/upper.stl"))
    message = refusal(Reach, model=file)
    assert "the mesh upper of the link upper" in message
    assert "packages=FOLDER" in message and "skip_meshes=upper" in message
    for packages in ("far/away", ["far/away/parts"], {"parts": "far/away/parts"}):
        assert is_the_box(load_model(file, packages))
    assert "no folder 'near'" in refusal(Reach, model=file, packages="near")
    assert "left out the meshes upper" in Reach(model=file, skip_meshes="upper").notes[0]
    monkeypatch.setenv("ROS_PACKAGE_PATH", str(Path("far/away").resolve()))
    assert is_the_box(load_model(file))


def test_meshes_that_mujoco_cannot_read_are_converted_in_their_own_units():
    in_inches = BOX.copy().apply_scale(1 / 0.0254).export(file_type="dae")
    start, end = in_inches.index(b"<asset>"), in_inches.index(b"</asset>")
    unit = b'<asset><unit meter="0.0254" name="inch"/><up_axis>Y_UP</up_axis>'
    files = {
        "upper.dae": in_inches[:start] + unit + in_inches[end:],
        "upper.stl": BOX.export(file_type="stl_ascii"),
        "upper.ply": BOX.export(file_type="ply"),
    }
    for name, content in files.items():
        written(name, content)
        assert is_the_box(load_model(written("arm.urdf", with_mesh(name)))), name


def test_a_torn_mesh_and_one_in_millimetres_are_named():
    written("upper.dae", "<COLLADA")
    assert "upper.dae can't be read" in refusal(Reach, model=written("arm.urdf", with_mesh("upper.dae")))
    written("upper.stl", BOX.copy().apply_scale(1000).export(file_type="stl"))
    assert "If it is in millimetres" in refusal(Reach, model=written("arm.urdf", with_mesh("upper.stl")))
    assert is_the_box(load_model(written("arm.urdf", with_mesh("upper.stl", 'scale="0.001 0.001 0.001"'))))


@pytest.mark.parametrize(
    ("stated", "mended"),
    [
        (
            (0, 0, 0),
            [(0.1**2 + 0.2**2) / 6, (0.1**2 + 0.3**2) / 6, (0.2**2 + 0.3**2) / 6],
        ),  # its box, of 2 kg
        ((0.01, 0.01, 0.03), [0.015, 0.015, 0.03]),
        ((-0.01, 0.02, 0.03), [0.01, 0.02, 0.03]),
        ((0.02, 0.02, 0.03), [0.02, 0.02, 0.03]),
    ],
)
def test_an_impossible_inertia_is_mended_and_reported(stated, mended):
    part = link("load", '<box size="0.1 0.2 0.3"/>', mass=2, moments=stated) + revolute(
        "load", "fore", kind="fixed"
    )
    task = Reach(model=written("arm.urdf", arm_urdf(part)))
    assert sorted(task.visual_model().body("load").inertia) == pytest.approx(mended, rel=2e-4)
    assert task.notes[0].endswith(" load") == (list(stated) != mended)


def test_a_link_without_an_inertial_weighs_nothing_unless_it_must_move():
    parts = link("cover", mass=None) + revolute("cover", "fore", kind="fixed")
    parts += link("gimbal", None, mass=None) + revolute("gimbal", "fore")
    model = load_model(written("arm.urdf", arm_urdf(parts))).compile()
    assert (model.body("cover").mass, model.body("gimbal").mass) == (0, 0.001)


XACRO = """<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:arg name="length" default="0.25"/>
  <xacro:include filename="$(find arm_description)/urdf/hand.xacro"/>
  <xacro:hand length="${2 * $(arg length)}"/>
"""
HAND = """<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:macro name="hand" params="length"><link name="tcp"/>
<joint name="tcp" type="fixed"><parent link="fore"/><child link="tcp"/><origin xyz="0 0 ${length}"/></joint>
</xacro:macro></robot>"""


@pytest.mark.parametrize("name", ["arm.urdf.xacro", "arm.urdf"])
def test_xacro_is_expanded_whatever_the_file_is_called(name, monkeypatch):
    file = written(f"arm_description/urdf/{name}", arm_urdf().replace('<robot name="arm">', XACRO))
    assert "hand.xacro, which is missing" in refusal(load_model, file)
    macros = written("arm_description/urdf/hand.xacro", HAND)
    assert load_model(file).body("tcp").pos[2] == 0.5
    assert load_model(file, xacro_arguments={"length": 0.1}).body("tcp").pos[2] == 0.2
    assert "has no argument 'lenght'" in refusal(load_model, file, xacro_arguments={"lenght": 0.1})
    assert "name the file that calls them" in refusal(load_model, macros)
    monkeypatch.setitem(sys.modules, "xacrodoc", None)
    assert "pip install 'dppo[xacro]'" in refusal(load_model, file)


def test_a_macro_that_is_not_defined_is_refused_and_one_in_a_comment_is_not():
    text = arm_urdf('<xacro:hand parent="fore"/>').replace("<robot", '<robot xmlns:xacro="xacro"')
    assert "unknown macro name: xacro:hand" in refusal(load_model, written("arm.urdf", text))
    assert load_model(written("arm.urdf", arm_urdf("<!-- <xacro:hand/> -- ${x} -->"))).body("fore")


def test_a_mimic_joint_gets_no_action_and_follows_from_the_reset_on():
    text = arm_urdf(elbow='<mimic joint="lift" multiplier="-1" offset="0.1"/>')
    task = Reach(model=written("arm.urdf", text))
    assert task.robot["joint_names"] == ["pan", "lift"]
    env = started(task)[0]
    for _ in range(2):
        lift, elbow = env.state().joint_position(["lift", "elbow"]).T
        np.testing.assert_allclose(elbow, 0.1 - lift, atol=2e-3)
        for _ in range(10):
            env.step(np.full((3, 2), 0.5))
    # The forearm keeps its direction, so every target is one upper arm from a circle.
    points = task.commands["target"].params["points"]
    radius, height = np.hypot(*points[:, :2].T), points[:, 2] - 0.6 - 0.3 * np.cos(0.1)
    misses = [abs(np.hypot(radius + side * 0.3 * np.sin(0.1), height) - 0.3) for side in (-1, 1)]
    assert np.minimum(*misses).max() < 1e-4


@pytest.mark.parametrize(
    ("more", "tip", "held"),
    [
        ({"tool0": "fixed", "jaw": "revolute"}, "tool0", ["jaw"]),
        ({"camera": "fixed", "ee_link": "fixed"}, "ee_link", []),
        ({"camera": "fixed"}, "fore", []),
        ({"left_finger": "prismatic", "right_finger": "prismatic"}, "fore", ["left_finger", "right_finger"]),
    ],
)
def test_the_tip_is_a_tool_frame_and_neither_a_jaw_nor_a_camera(more, tip, held):
    parts = (
        link(name, None, 0.1, (1e-4,) * 3) + revolute(name, "fore", kind=kind) for name, kind in more.items()
    )
    task = Reach(model=written("arm.urdf", arm_urdf("".join(parts))))
    assert (task.tip, task.robot["joint_names"]) == (f"{tip}#tip", ["pan", "lift", "elbow"])
    assert task.robot["held"]["joint_names"] == held
    assert task._scene.home_data.site(task.tip).xpos == pytest.approx([0, 0, 1.2])


def test_a_fixed_base_does_not_jam_the_first_link():
    text = arm_urdf(base='<box size="0.2 0.2 0.32"/>', turret='<box size="0.1 0.1 0.3"/>')
    env = started(Reach(model=written("arm.urdf", text), fast_physics=False, events={"joints": False}), 1)[0]
    for _ in range(25):
        env.step(np.array([[0.3, 0, 0]]))
    assert env.state().joint_position("pan")[0, 0] == pytest.approx(0.45, abs=0.02)


def test_an_arm_with_swapped_limits_keeps_them():
    spec = load_model(written("arm.urdf", arm_urdf().replace('lower="-2" upper="2"', 'lower="1" upper="-2"')))
    assert find_arm(spec).model.jnt_range.tolist() == [[-2, 1]] * 3


def test_a_robot_that_lies_on_its_side_in_the_file_is_stood_up():
    spec = load_model(QUADRUPED)
    trunk, turn = spec.body("trunk"), np.zeros(4)
    mujoco.mju_mat2Quat(turn, np.array([0.0, 1, 0, 0, 0, 1, 1, 0, 0]))  # its x goes to z, and its z to y
    parts, frame = [*trunk.bodies, *trunk.geoms], trunk.add_frame(quat=turn)
    for part in parts:
        part.set_frame(frame)
    legs, plain = find_legs(spec.copy()), find_legs(load_model(QUADRUPED))
    assert "its z axis is taken for forward and y for up" in legs.summary
    assert (legs.phases, legs.height) == (plain.phases, pytest.approx(plain.height))
    backwards = Joystick(model=spec, forward="-z", up="y")._scene.home_data
    assert backwards.geom("front_left_foot").xpos[:2] == pytest.approx([-0.19, -0.13])
    assert "at a right angle" in refusal(Joystick, forward="z", up="z")


def test_the_saved_model_loads_in_plain_mujoco_from_any_folder():
    written("arm/meshes/upper.stl", BOX.export(file_type="stl"))
    task = Reach(model=written("arm/urdf/arm.urdf", with_mesh("package://arm/meshes/upper.stl")))
    saved = mujoco.MjModel.from_xml_path(written("elsewhere/arm.xml", task.model_text()))
    assert saved.body_mass == pytest.approx(task.visual_model().body_mass)
    assert (saved.nu, saved.opt.timestep, saved.geom_contype.all()) == (3, 0.002, True)


def test_a_keyframe_in_which_the_robot_lies_down_is_not_taken_for_its_stance():
    folded = QUADRUPED.read_text().replace("0 0.8 -1.6", "0 1.35 -2.7")
    legs = find_legs(load_model(written("dog.xml", folded)))
    assert "since it lies down in its keyframe" in legs.summary and legs.height > 0.28


def test_legs_that_point_up_are_refused_and_wheels_get_a_warning():
    assert "point up" in refusal(
        Joystick, model=written("dog.xml", legged_xml("").replace("0 0 -.2", "0 0 .2"))
    )
    spec = load_model(QUADRUPED)
    for foot in [geom for geom in spec.geoms if geom.name.endswith("foot")]:
        wheel = foot.parent.add_body(pos=foot.pos, name=f"{foot.name} wheel")
        wheel.add_joint(name=wheel.name, axis=(0, 1, 0))
        wheel.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=(0.04, 0, 0))
    spec.delete(spec.keys[0])
    assert "its feet are wheels" in find_legs(spec).warnings[0]


def test_all_objects_of_a_urdfs_obj_mesh_count():
    halves = [trimesh.creation.box((0.06, 0.04, 0.15)).apply_translation((0, 0, z)) for z in (-0.075, 0.075)]
    written("upper.obj", trimesh.Scene(halves).export(file_type="obj"))
    spec = load_model(written("arm.urdf", with_mesh("upper.obj")))
    model = spec.compile()
    mesh = model.mesh(model.geom_dataid[model.body("upper").geomadr[0]])
    points, faces = model.mesh_vert[mesh.vertadr[0] :], model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
    assert is_the_box(spec) and trimesh.Trimesh(points, faces).volume == pytest.approx(BOX.volume, rel=1e-4)
