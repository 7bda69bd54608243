"""Tasks through the commands: training, resuming, eval, export and sweeps."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest

import dppo
from dppo.cli import main
from dppo.config.resolve import default_folder
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from dppo.robots.joystick import Joystick
from dppo.robots.models import QUADRUPED
from dppo.sweep.axes import read_axes
from examples.plain_robot import Controller
from tests.policies import answer, lively_state, refusal, replay, save
from tests.support import ROOT, Rig, cli, rows, toy, train_tiny

SHORT = {"episode_seconds": 0.3}
ANT = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets" / "ant.xml"
POLE = f"{ROOT}/tests/robot_toys.py:Pole"


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


@pytest.mark.slow
def test_a_tasks_preset_applies_to_its_subclasses_and_gives_way_to_flags(capsys):
    text = printed(capsys, "train", f"{ROOT}/tests/robot_toys.py:Everything", "--epochs", 7, "--dry-run")
    assert {"steps = 3000000", "epochs = 7", 'activation = "relu"'} <= set(text.splitlines())
    assert "# path: batched MuJoCo physics" in text and "#   physics changed for speed: timestep" in text
    assert 'activation = "tanh"' in printed(capsys, "train", "Joystick", "--no-preset", "--dry-run")


def test_each_robot_and_variant_gets_a_folder_of_its_own():
    given = {"env": "Joystick", "env_kwargs": {"model": "/robots/go1.xml", "terrain": "rough"}}
    assert default_folder(given).name == "Joystick-go1-rough-ppo-seed0"
    assert default_folder(given | {"env": "mine.py:Joystick"}).name == "Joystick-ppo-seed0"


def test_the_actor_is_kept_from_the_critics_group_on_the_kernels():
    rigs = [Rig("Joystick", kernels=path, optimizer_eps=1e-3) for path in (True, False)]
    assert {name: field.shape for name, field in rigs[0].interface.observations.fields.items()} == {
        "vector": (47,),
        "critic_vector": (8,),
    }
    assert [rig.ran_compiled() for rig in rigs] == [True, False]
    assert Rig("Joystick", obs_keys=["actor", "critic"]).interface.observations.fields["vector"].shape == (
        55,
    )


@pytest.mark.parametrize("first", [True, False])
def test_a_privileged_critic_learns_alike_by_hand_and_by_autograd(first):
    env = toy(f"Privileged(first={first})")
    rigs = [Rig(env, kernels=path, optimizer_eps=1e-3, critic_keys="secret") for path in (True, False)]
    for rig in rigs:
        rig.iterate(2)
    by_hand, by_autograd = (rig.algorithm.learner.weights.numpy() for rig in rigs)
    assert rigs[0].ran_compiled() and by_hand == pytest.approx(by_autograd, abs=2e-5)


@pytest.mark.slow
def test_a_run_logs_each_term_finds_its_model_from_anywhere_and_names_a_change(tmp_path, monkeypatch, capsys):
    model = Path(shutil.copy(QUADRUPED, tmp_path / "dog.xml"))
    options = {"env_kwargs": SHORT | {"model": "dog.xml"}}
    train_tiny("Joystick", tmp_path / "run", **options, log_level="info")
    assert re.match(
        r"Training ppo on Joystick .*; batched MuJoCo physics\n  base trunk", capsys.readouterr().out
    )
    logged = set().union(*rows(tmp_path / "run"))
    assert {"info/reward/gait_mean", "info/velocity_error_mean", "final_info/fell_mean"} <= logged

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    result = answer(capsys, "eval", "../run", "--episodes", 9)
    total = sum(mean for key, mean in result["info"].items() if key.startswith("reward/"))
    assert result["final_info"]["fell"] == 0 and total * 15 == pytest.approx(result["return_mean"], rel=0.1)
    played = replay(dppo.load_policy("../run"), Joystick(**SHORT).make_gymnasium(), result["seeds"][8], True)
    assert played == pytest.approx(result["returns"][8], rel=1e-12)

    model.write_text(model.read_text().replace("0.93 0.55", "0.1 0.1"))  # only a colour
    assert train_tiny("Joystick", "../run", steps=200).steps == 200
    model.write_text(model.read_text().replace('mass="5.6"', 'mass="6"'))
    with pytest.raises(
        dppo.InputError, match=f"the model {model} has changed since the run began, in its masses"
    ):
        train_tiny("Joystick", "../run", steps=240)
    assert main(["eval", "../run", "--episodes", "1"]) == 0
    assert "differs from the one in training, in its masses" in capsys.readouterr().err
    model.unlink()
    assert f"there is no model file {model}" in refusal(capsys, "eval", "../run")
    shutil.copy(QUADRUPED, "dog.xml")
    assert train_tiny("Joystick", "../run", steps=240, **options).steps == 240


def test_eval_gives_the_means_of_info_over_all_steps_and_over_last_steps(tmp_path, capsys):
    file = save(lively_state(f"{ROOT}/tests/robot_toys.py:Clock"), tmp_path / "policy.safetensors")
    result = answer(capsys, "eval", file, "--trust-code", "--episodes", 11)
    lengths = np.array(result["lengths"])
    assert len(set(lengths)) > 2 and result["final_info"]["step"] == pytest.approx(lengths.mean())
    assert result["info"]["step"] == pytest.approx((lengths * (lengths + 1) / 2).sum() / lengths.sum())


@pytest.mark.slow
def test_terms_are_overridden_from_toml_flags_and_sweeps(tmp_path):
    (tmp_path / "sub").mkdir()
    shutil.copy(QUADRUPED, tmp_path / "sub" / "dog.xml")
    text = 'env = "Joystick"\n[env_kwargs]\nmodel = "dog.xml"\n[env_kwargs.rewards.yaw]\nweight = 3\nwidth = 0.2\n'
    (tmp_path / "sub" / "run.toml").write_text(text)
    run = train_tiny(None, "run", config="sub/run.toml", env_kwargs=["rewards.yaw.weight=4"], steps=40).run
    again = train_tiny(None, "again", config=Path(run, "config.toml"), steps=40).run
    for folder in (run, again):
        yaw = EnvFactory(dppo.load_policy(folder).config).definition.rewards["yaw"]
        assert (yaw.weight, yaw.params) == (4, {"width": 0.2})
    (axis,) = read_axes(
        {"env_kwargs": {"rewards": {"yaw": {"weight": [1, 2]}}}}, "grid", tmp_path, False
    ).values()
    assert list(axis.values()) == [{"env_kwargs": {"rewards.yaw.weight": weight}} for weight in (1, 2)]


def test_a_task_refuses_wrappers_and_takes_a_time_limit():
    with pytest.raises(dppo.InputError, match="takes no --wrappers"):
        EnvFactory(dppo.Config(env=POLE, wrappers=["ClipAction"]))
    assert EnvFactory(dppo.Config(env=POLE, max_episode_steps=7)).batched(2).max_episode_steps == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        (["Ant-v5", "--env-kwargs", "xml_file=./ant.xml"], "batched MuJoCo physics"),
        (["Hopper-v5", "--wrappers", "ClipAction"], "envs step one at a time, because of --wrappers"),
        (["Hopper-v5", "--no-batched-physics"], "envs step one at a time, because of --no-batched-physics"),
        (["Hopper-v4"], "HopperEnv is not one of Gymnasium's own MuJoCo v5 classes"),
        (["Ant-v5", "--env-kwargs", "xml_file=./sleepy.xml"], "because its model enables sleep"),
        (["CartPole-v1"], "because it is an ordinary Gymnasium env"),
        ([toy("Cue")], "the env's own batched simulator"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_check_and_a_dry_run_say_which_path_an_env_takes(capsys, arguments, path):
    shutil.copy(ANT, "ant.xml")
    sleepy = '<option timestep="0.01"><flag sleep="enable"/></option>'
    Path("sleepy.xml").write_text(re.sub("<option[^>]*/>", sleepy, ANT.read_text()))
    assert path in answer(capsys, "check", *arguments, "--steps", 3)["path"]["text"]
    assert path in printed(capsys, "train", *arguments, "--dry-run").partition("# path: ")[2]


@pytest.mark.slow
def test_a_run_that_began_one_env_at_a_time_resumes_exactly_on_batched_physics(monkeypatch):
    Path("ant.xml").write_text(ANT.read_text().replace('density="5.0"', 'density="9.0"'))
    options = {"env_kwargs": {"xml_file": "./ant.xml"}, "max_episode_steps": 13}
    with monkeypatch.context() as patch:
        patch.setattr("dppo.envs.factory.difference", lambda env: "it is an earlier release")
        whole = train_tiny("Ant-v5", "whole", **options)
        train_tiny("Ant-v5", "pieces", **options, stop_after_steps=1)
    assert train_tiny("Ant-v5", "pieces", **options).weights_sha256 == whole.weights_sha256
    assert probe(EnvFactory(dppo.load_policy("pieces").config)).model_record["file"] == str(
        Path("ant.xml").resolve()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options", "fps"),
    [
        ("Joystick", {"env_kwargs": SHORT | {"terrain": "rough"}}, 25),
        ("Reach", {"env_kwargs": SHORT}, 25),
        (toy("FilmedCue"), {}, 4),
        (toy("native_cartpole"), {}, 25),
        (toy("sync_cartpole"), {}, 25),
    ],
)
def test_batched_simulators_get_video(tmp_path, env, options, fps):
    train_tiny(env, "run", **options, video=True, validate_every=160, validation_episodes=1)
    (file,) = (tmp_path / "run" / "videos").iterdir()
    with av.open(file) as container:
        frames = [frame.to_ndarray(format="gray").astype(int) for frame in container.decode(video=0)]
        assert container.streams.video[0].average_rate == fps
    assert len(frames) >= 4 and np.abs(frames[0] - frames[-1]).max() > 20


@pytest.mark.slow
def test_the_onnx_example_sees_and_acts_as_the_task_does(tmp_path, capsys):
    shutil.copy(QUADRUPED, "dog.xml")
    calm = {f"events.{name}": False for name in Joystick().events}
    calm |= {f"observations.{name}.noise": 0 for name in Joystick().observations}
    settings = calm | {"observations.gyro.history": 3, "observations.gravity.scale": 2, "model": "dog.xml"}
    train_tiny("Joystick", "run", env_kwargs=settings | {"fast_physics": False}, lr=0.02)
    answer(capsys, "export", "run", "--out", "dog.onnx")
    answer(capsys, "export", "run", "--out", "dog.safetensors")
    assert str(tmp_path).encode() not in Path("dog.safetensors").read_bytes() + Path("dog.onnx").read_bytes()
    assert answer(capsys, "eval", "dog.safetensors", "--trust-code", "--episodes", 1)["episodes"] == 1

    policy, controller = dppo.load_policy("dog.safetensors"), Controller("dog.onnx", "dog.xml")
    assert controller.robot == policy.robot == json.loads(json.dumps(policy.robot))
    assert (policy.robot["control_period"], policy.robot["default_pose"][:3]) == (0.02, [0, 0.8, -1.6])
    env = EnvFactory(dppo.load_policy("run").config).single()
    obs, _ = env.reset(seed=0)
    controller.reset()
    for _ in range(8):
        controller.step(env.batch.state().command("velocity")[0])
        np.testing.assert_allclose(controller.action, action := policy.act(obs), atol=0.02)
        obs = env.step(action)[0]
    assert np.abs(action).max() > 0.1
    np.testing.assert_allclose(controller.data.qpos, env.batch.state().qpos[0], atol=0.01)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_joystick_learns_to_follow_commands_and_does_so_in_plain_mujoco(tmp_path):
    job = cli("train", "Joystick", "--steps", "800k", "--no-video", "--validate-every", 0, ranks=2)
    assert job.returncode == 0, job.stderr
    assert cli("export", "runs/Joystick-ppo-seed0", "--out", "dog.onnx").returncode == 0
    script = "import runpy, sys; sys.modules['dppo'] = None; sys.argv.pop(0); "
    script += (
        "sys.path.append(sys.argv[0].rpartition('/')[0]); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    example = [ROOT / "examples" / "joystick_onnx.py", "dog.onnx", QUADRUPED, "--command", "0.6", "0", "0.6"]
    played = subprocess.run(
        [sys.executable, "-c", script, *example, "--seconds", "5"], capture_output=True, text=True
    )
    result = json.loads(played.stdout or "{}") or pytest.fail(played.stderr)
    assert result["velocity_error"] < 0.35 and result["yaw_error"] < 0.35  # standing still gives 0.6


@pytest.mark.slow
def test_a_model_that_was_renamed_resumes():
    shutil.copy(QUADRUPED, "dog.xml")
    train_tiny("Joystick", "run", env_kwargs={"model": "dog.xml"}, stop_after_steps=1)
    Path("dog.xml").rename("hound.xml")
    assert train_tiny("Joystick", "run", env_kwargs={"model": "hound.xml"}).status == "finished"
