"""A launch finds at its start what would cost the run, and a resume says when it is not the same run."""

import json
import os
from pathlib import Path

import pytest

import dppo
from dppo.runs import fingerprints, treefile
from dppo.runs.folder import RunFolder
from tests.launch import changing_envs
from tests.support import TINY, cli, mostly_full, rows, toy, train_tiny

OWN = "tests.launch.changing_envs:"


@pytest.fixture
def now(monkeypatch):
    monkeypatch.setattr(changing_envs, "NOW", {})
    return changing_envs.NOW


def test_an_env_that_changes_the_working_directory_cant_move_the_run(now, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    now["folder"] = elsewhere
    for steps in (80, 160):
        info = train_tiny(OWN + "Wandering", "run", steps=steps, validate_every=80, tensorboard=True)
        assert (info.run, info.steps, Path.cwd()) == ("run", steps, tmp_path)
    assert list(elsewhere.iterdir()) == []
    assert RunFolder("run").read_manifest()["launches"][0]["folder"] == str(tmp_path)


def test_a_state_that_cant_be_saved_is_refused_before_the_first_step(now):
    now["from_age"] = 0
    with pytest.raises(dppo.InputError, match="can't save the deque at own/past/history"):
        train_tiny(OWN + "Hoarding", "run")
    with pytest.raises(dppo.InputError, match="the callback Odd: can't save the set at seen"):
        train_tiny(OWN + "Plain", "run", callbacks=[changing_envs.Odd()])
    assert not os.path.exists("run")


def test_a_state_that_turns_unsavable_costs_only_the_running_episodes(now, capsys):
    now["from_age"] = 2
    assert train_tiny(OWN + "Hoarding", "run", stop_after_steps=1).steps == 40
    assert "the checkpoint lacks the env's state" in capsys.readouterr().err
    assert train_tiny(OWN + "Hoarding", "run").status == "finished"
    assert "can't be restored in mid-episode: saving it raised" in capsys.readouterr().err


def test_an_env_that_fails_to_close_leaves_a_finished_run(capsys):
    assert train_tiny(OWN + "Clinging", "run").status == "finished"
    assert "closing the env raised OSError: the simulator is gone" in capsys.readouterr().err


@pytest.mark.slow
def test_a_callback_that_fails_on_the_last_row_loses_no_step():
    with pytest.raises(RuntimeError, match="the plot failed"):
        train_tiny("CartPole-v1", "run", callbacks=[changing_envs.Fragile()])
    assert (RunFolder("run").info().status, RunFolder("run").info().steps) == ("failed", 160)
    assert train_tiny("CartPole-v1", "run").status == "finished"
    assert rows("run") == rows(train_tiny("CartPole-v1", "calm").run)


@pytest.mark.slow
def test_options_that_a_validation_brought_about_outlast_a_stop_right_after_it():
    options = {"callbacks": [OWN + "Harder"], "validate_every": 40, "validation_episodes": 1}
    options["env_kwargs"] = {"terrain": "rough", "episode_seconds": 0.1}
    for _ in range(2):
        pieces = train_tiny("Joystick", "pieces", stop_after_steps=40, steps=80, **options)
    whole = train_tiny("Joystick", "whole", steps=80, **options)
    assert pieces.weights_sha256 == whole.weights_sha256 and rows("pieces")[-1]["info/level_mean"] > 0


@pytest.mark.parametrize(("env", "names"), [("Growing", "(Growing.course)"), ("Plain", None)])
def test_state_between_episodes_is_named(capsys, env, names):
    for options in ({"stop_after_steps": 1}, {}):
        train_tiny(OWN + env, "run", **options)
    printed = capsys.readouterr().err
    assert (
        f"keeps state between episodes that a replay doesn't restore {names}" in printed
        if names
        else not printed
    )


@pytest.mark.slow
def test_an_ordinary_third_party_env_resumes_without_a_warning(capsys):
    for options in ({"stop_after_steps": 80}, {}):
        train_tiny(
            "minigrid:MiniGrid-DoorKey-5x5-v0", "run", obs_keys=["image"], max_episode_steps=7, **options
        )
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_changed_spaces_and_networks_are_named(now, capsys):
    options = {"encoder": OWN + "Encoder", "stop_after_steps": 1}
    train_tiny(OWN + "Plain", "run", **options)
    for change, message in [
        (
            {"size": 3},
            r"observation space of \S+ changed from Box\(-9.0, 9.0, \(2,\).* to Box\(-9.0, 9.0, \(3,\)",
        ),
        ({"size": 2, "width": 5}, r"don't fit those that the run's code builds now.*size mismatch"),
    ]:
        now |= change
        with pytest.raises(dppo.InputError, match=message):
            train_tiny(OWN + "Plain", "run", **options)
    now |= {"width": 4, "high": 2}
    with pytest.raises(dppo.InputError, match="action space .* another experiment"):
        train_tiny(OWN + "Plain", "run", **options)
    assert train_tiny(OWN + "Plain", "run", **options, allow_code_changes=True).launches == 2
    assert (
        "action space of tests.launch.changing_envs:Plain changed from Box(-1.0, 1.0"
        in capsys.readouterr().err
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_from_the_first_release", [False, True])
def test_more_steps_leave_exploration_finished_and_name_the_jump_of_the_rate(
    capsys, is_from_the_first_release
):
    options = {"algo": "dqn", "warmup_steps": 0, "replay_batch": 8, "lr": 0.01, "lr_schedule": "linear"}
    train_tiny("CartPole-v1", "run", **options)
    if is_from_the_first_release:
        state = treefile.read(file := RunFolder("run").checkpoint(160) / "state.safetensors")
        del state["agents"][0]["exploration"]["planned_steps"]
        file.write_bytes(treefile.encode(state))
    for _ in range(2):
        train_tiny("CartPole-v1", "run", steps=16_000, stop_after_steps=1, log_every=1, **options)
    assert [row["exploration/epsilon"] for row in rows("run")[-3:]] == pytest.approx([0.05] * 3)
    printed = capsys.readouterr().err
    assert (
        printed.count("--steps changed from 160 to 16,000, so the learning rate goes from 0 to 0.0099") == 1
    )


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs a processor with AVX2")
@pytest.mark.parametrize(
    ("name", "value", "changed"),
    mostly_full(
        [("OPENBLAS_CORETYPE", "Nehalem", "blas"), ("ATEN_CPU_CAPABILITY", "default", "instructions")]
    ),
)
def test_another_kernel_on_the_same_processor_is_named(monkeypatch, name, value, changed):
    Path("run.toml").write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in TINY.items()))
    command = [
        "train",
        "Pendulum-v1",
        "--config",
        "run.toml",
        "--stop-after-steps",
        1,
        "--distribution",
        "beta",
    ]
    assert cli(*command).returncode == 75
    monkeypatch.setenv(name, value)
    assert f"warning: {changed} changed from" in cli(*command, cold=True).stderr


@pytest.mark.parametrize(
    ("env", "options", "warns"),
    [("CartPole-v1", {}, False), ("CartPole-v1", {"curiosity": "rnd"}, True), (toy("Counter"), {}, True)],
)
def test_another_processor_is_named_only_where_it_may_round_otherwise(capsys, env, options, warns):
    train_tiny(env, "run", stop_after_steps=1, **options)
    manifest = (folder := RunFolder("run")).read_manifest()
    manifest["launches"][0]["processor"] = "Another"
    folder.manifest_file.write_text(json.dumps(manifest))
    train_tiny(env, "run", **options)
    assert ("processor changed from Another" in capsys.readouterr().err) == warns


def test_a_change_is_measured_from_the_launch_that_wrote_the_checkpoint(capsys):
    train_tiny("CartPole-v1", "run", stop_after_steps=1)
    manifest = (folder := RunFolder("run")).read_manifest()
    manifest["launches"] = [manifest["launches"][0] | {"gpu": "NVIDIA A100"}, manifest["launches"][0]]
    folder.manifest_file.write_text(json.dumps(manifest))
    train_tiny("CartPole-v1", "run")
    assert "gpu changed from NVIDIA A100 to None" in capsys.readouterr().err


def test_a_best_policy_is_never_deleted():
    train_tiny("CartPole-v1", "run", validate_every=80)
    best = (folder := RunFolder("run")).best_policy.read_bytes()
    for checkpoint in folder.checkpoints_newest_first():
        checkpoint.rename(checkpoint.name)
    train_tiny("CartPole-v1", "run", validate_every=0)
    assert (folder.checkpoints / "earlier-best.safetensors").read_bytes() == best


def test_an_env_whose_close_always_raises_is_trained_and_validated(tmp_path, capsys):
    assert train_tiny(toy("Unclosable"), tmp_path, validate_every=80).validation["return_mean"] == 3
    assert "closing the env raised RuntimeError: the viewer is gone" in capsys.readouterr().err


def test_a_package_from_pip_install_target_is_not_the_users_code(tmp_path):
    for name in ("simulator/core.py", "mine.py", "simulator-1.0.dist-info/RECORD"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("simulator/core.py,sha256=0,0\n")
    assert [fingerprints._is_local(tmp_path / name) for name in ("simulator/core.py", "mine.py")] == [
        False,
        True,
    ]
