"""The ways in which users' envs are named and found, and the presets that come with a name."""

import importlib.util
import json
import tomllib

import pytest

import dppo
from dppo.config.algorithms import ATARI, preset_tables
from dppo.config.env_arguments import with_paths_from
from dppo.config.resolve import new_config
from dppo.envs.checks.probe import probe
from dppo.envs.factory import EnvFactory
from tests.envs.reading import answer, env, printed
from tests.support import ROOT, cli, rows, train_tiny


def dry_run(capsys, *arguments):
    text = printed(capsys, "train", *arguments, "--dry-run")
    return tomllib.loads(text), text


@pytest.mark.slow
def test_an_id_with_additional_wrappers_is_made_as_gymnasium_makes_it(capsys):
    assert "actions Box(-inf, inf" in answer(capsys, "check", env("Clipped-v0"))["spaces"]["text"]


@pytest.mark.slow
@pytest.mark.parametrize("package", ["my_lab", "json", "my-lab"])
@pytest.mark.parametrize("has_init", [True, False])
def test_a_file_in_a_package_may_import_its_neighbours(tmp_path, package, has_init):
    (folder := tmp_path / package / "envs").mkdir(parents=True)
    for package in (folder, folder.parent) if has_init else ():
        (package / "__init__.py").touch()
    (folder.parent / "settings.py").write_text("NAME = 'CartPole-v1'")
    (folder / "task.py").write_text(
        "import gymnasium\nfrom ..settings import NAME\ndef make(): return gymnasium.make(NAME)"
    )
    job = cli("check", f"{folder}/task.py:make", "--steps", 20, cwd="/")
    assert job.returncode == 0, job.stderr


def test_a_path_that_the_env_completes_starts_there_too(tmp_path):
    (tmp_path / "levels").mkdir()
    arguments = {"level": "levels/first", "game": "ALE/Pong-v5", "version": "1.5"}
    assert with_paths_from(tmp_path, arguments) == arguments | {"level": f"{tmp_path}/levels/first"}


@pytest.mark.slow
def test_relative_paths_in_arguments_start_where_the_run_began(tmp_path, capsys, monkeypatch):
    for folder, pay in (("project", 2), ("elsewhere", 3)):
        (tmp_path / folder / "levels").mkdir(parents=True)
        (tmp_path / folder / "levels" / "pay.txt").write_text(str(pay))
    run, arguments = tmp_path / "run", {"table": {"file": "levels/pay.txt"}, "style": "levels"}
    monkeypatch.chdir(tmp_path / "project")
    train_tiny(env("FromFile"), run, env_kwargs=arguments, stop_after_steps=40)
    monkeypatch.chdir(tmp_path / "elsewhere")
    train_tiny(env("FromFile"), run)
    assert {row["episode/return_mean"] for row in rows(run)} == {16}
    assert answer(capsys, "eval", run)["return_mean"] == 16
    assert (
        answer(capsys, "eval", run, "--env-kwargs", "table={'file': 'levels/pay.txt'}")["return_mean"] == 24
    )


def test_an_error_in_an_installed_env_shows_where_it_was_raised(tmp_path, capsys, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_env.py").write_text("def make():\n    return {}['key']")
    monkeypatch.syspath_prepend(folder)
    assert "installed_env.py, line 2" in printed(capsys, "check", "installed_env:make", code=2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("SafetyPointGoal1-v0", "can't be installed beside dppo"),
        ("safety_gymnasium:SafetyPointGoal1-v0", "can't be installed beside dppo"),
        ("Meta-World/MT1", "pip install metaworld"),
    ],
)
def test_a_suite_that_is_missing_or_unsupported_is_named(capsys, name, message):
    assert message in printed(capsys, "check", name, code=2)


def test_without_batched_physics_in_mujoco_envs_step_singly_and_say_why(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "mujoco.batch" and find_spec(name))
    probe(factory := EnvFactory(dppo.Config(env="Hopper-v5")))
    assert factory.steps_singly and "has no batched physics" in factory.path


def test_the_packages_presets_are_for_registered_ids_alone(capsys):
    for file in (ROOT / "dppo/config/presets").glob("*.toml"):
        assert not [name for name in preset_tables(file.stem) if name.isidentifier() and name != "default"]
    values, text = dry_run(capsys, env("Maze"))
    assert values["gamma"] == 0.995 and "General preset" in text and "Preset" not in text
    assert (
        dry_run(capsys, f"{ROOT}/benchmarks/tasks.py:Maze", "--curiosity", "rnd")[0]["curiosity_lr"] == 3e-3
    )


@pytest.mark.slow
def test_the_start_says_what_a_preset_set(tmp_path, capsys):
    assert dry_run(capsys, env("Tuned"), "--algo", "a2c")[0]["gamma"] == 0.25
    flags = ["--steps", 1, "--no-video", "--out"]
    assert "Preset Tuned (--no-preset leaves it out): --gamma 0.5\n" in printed(
        capsys, "train", env("Tuned"), *flags, tmp_path / "a"
    )
    lines = dry_run(capsys, "Ant-v5", "--lr", 0.1)[1].splitlines()
    line = next(text for text in lines if "Preset Ant-v5" in text)
    assert "--gamma 0.98" in line and "--lr" not in line


def test_atari_gets_its_preprocessing_unless_the_user_brings_one():
    for given in (
        {},
        {"algo": "dqn"},
        {"env": "ale_py:PongNoFrameskip-v4"},
        {"wrappers": ("X",), "atari": True},
    ):
        config = new_config({"env": "ALE/Pong-v5"} | given)
        assert (config.atari, config.frames, config.reward_clip) == (True, 4, 1)
    for given in (
        {"wrappers": ("X",)},
        {"env_kwargs": {"obs_type": "ram"}},
        {"atari": False},
        {"preset": False},
    ):
        config = new_config({"env": "ALE/Pong-v5"} | given)
        assert (config.atari, config.frames, config.reward_clip) == (False, 1, None)
    assert new_config({"env": "ALE/Pong-v5"}).clip == preset_tables("ppo")[ATARI]["clip"]
    assert new_config({"envs": ("ALE/Pong-v5", "ALE/Breakout-v5")}).atari


@pytest.mark.slow
def test_atari_reports_the_games_own_points(tmp_path):
    small = ["--num-envs", 2, "--steps", 512, "--epochs", 1, "--cnn-channels", 4, "--cnn-features", 8]
    small += ["--video-seconds", 0.2, "--validation-episodes", 1]
    job = cli("train", "ALE/SpaceInvaders-v5", *small, "--max-episode-steps", 200, "--out", tmp_path, ranks=2)
    assert job.returncode == 0 and not job.stderr, job.stderr
    assert dppo.load_policy(tmp_path).observation_space.shape == (84, 84)
    scores = json.loads(cli("eval", tmp_path, "--episodes", 3, "--json").stdout)
    assert max(scores["lengths"]) == 200
    assert sum(scores["returns"]) > 0 and all(points % 5 == 0 for points in scores["returns"])
    assert max(row["reward/step_max"] for row in rows(tmp_path)) >= 5 and list(
        (tmp_path / "videos").iterdir()
    )


def test_a_factory_knows_how_its_envs_step_before_it_is_asked_for_one():
    assert EnvFactory(dppo.Config(env="CartPole-v1")).steps_singly
    assert EnvFactory(dppo.Config(env="tests.toys:Drift")).why_not_independent is None
