"""What mjlab and Isaac Lab need beyond rsl_rl's protocol."""

import json
from unittest import mock

import numpy as np
import pytest

import dppo
from dppo.envs import lookup
from dppo.envs.adapters import rsl_rl
from dppo.envs.factory import EnvFactory
from dppo.plugins import Reference
from dppo.runs.folder import RunFolder
from tests.envs.reading import answer, printed
from tests.support import ROOT, Rig, cli, rows, tensor_toy, train_tiny

STAGED = tensor_toy("Staged")


def test_the_actor_sees_every_group_but_the_privileged_ones(capsys):
    assert Rig(STAGED).interface.observations.actor_fields["vector"].shape == (5,)
    assert "the actor sees actor, camera; the critics also see critic" in printed(
        capsys, "train", STAGED, "--dry-run"
    )


def test_a_stored_run_keeps_the_groups_with_which_it_began(capsys):
    with mock.patch.object(rsl_rl, "_PRIVILEGED", rsl_rl.re.compile("critic|camera")):
        train_tiny(STAGED, "run", stop_after_steps=1)
    assert train_tiny(STAGED, "run").status == "finished" and answer(capsys, "eval", "run")["episodes"] == 10
    assert dppo.load_policy("run").interface.env_critic_keys == ("critic", "camera")


def test_a_curriculum_goes_on_after_a_resume_and_holds_in_validation(caplog):
    options = {"restore_limit": 0, "shards": 1, "validate_every": 80, "log_every": 40}
    train_tiny(STAGED, "run", stop_after_steps=80, **options)
    train_tiny(STAGED, "run", **options)
    assert [row["info/stage_max"] for row in rows("run")] == [8, 16, 24, 32]
    assert rows("run")[-1]["validation/final_info/stage_mean"] == 32 + 6


@pytest.mark.parametrize(("stagger", "phases"), [(False, 1), (True, 6)])
def test_episodes_are_staggered_through_their_lengths(stagger, phases):
    (rollout,) = Rig(STAGED, stagger=stagger, num_envs=64, rollout_steps=6).collect()
    assert len(np.unique(rollout.truncated.argmax(0))) == phases


def test_a_factory_whose_file_mentions_isaac_lab_is_called_once(tmp_path):
    (tmp_path / "task.py").write_text("def make(num_envs):\n    from isaaclab.app import AppLauncher")
    assert lookup.is_one_per_process(lookup.find(Reference.parse("task.py:make"), 1))
    assert not lookup.is_one_per_process(lookup.find(Reference.parse(STAGED), 1))


@pytest.mark.slow
def test_a_simulator_that_allows_no_second_one_trains_resumes_and_is_scored(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")  # which the toys import
    train = ["train", tensor_toy("OnlyOne"), "--num-envs", 6, "--rollout-steps", 8, "--steps", 192]
    train += ["--validate-every", 48, "--out"]
    for out, flags, code in (("whole", [], 0), ("pieces", ["--stop-after-steps", 90], 75), ("pieces", [], 0)):
        job = cli(*train, out, *flags, ranks=2, cwd=tmp_path)
        assert job.returncode == code and "warning" not in job.stderr, job.stderr
    whole, pieces = RunFolder("whole").info(), RunFolder("pieces").info()
    assert (whole.shards, whole.weights_sha256, whole.best) == (2, pieces.weights_sha256, pieces.best)
    assert whole.best["return_mean"] == max(row["episode/return_mean"] for row in rows("whole"))
    job = cli("eval", "whole", "--checkpoint", "best", "--episodes", 20, "--json", cwd=tmp_path)
    assert json.loads(job.stdout)["episodes"] == 20, job.stderr
    assert cli("check", tensor_toy("OnlyOne"), cwd=tmp_path).returncode == 0
    assert "needs a rank of its own" in cli(*train, "whole", "--steps", 999, cwd=tmp_path).stderr


def test_the_env_under_the_wrapper_is_filmed_if_the_factory_takes_a_render_mode(tmp_path):
    (tmp_path / "filmed.py").write_text(f"""
import types, numpy as np
from dppo import plugins

def make(num_envs, render_mode=None):
    env = plugins.load({STAGED!r})[0](num_envs)
    env.unwrapped = types.SimpleNamespace(render=lambda: render_mode and np.full((16, 16, 3), 200, np.uint8))
    return env
""")
    train_tiny("filmed.py:make", "run", video=True, validate_every=10**6)
    assert list((tmp_path / "run" / "videos").glob("*.mp4"))
    assert not EnvFactory(dppo.Config(env=STAGED)).can_render
