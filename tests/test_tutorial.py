"""Runs the commands and the code of the tutorials as they stand there, but for the number of steps."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

SMALL = "--steps 2k --video-seconds 0.2"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )


def run_block(language, code):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    runner = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}[language]
    job = subprocess.run([*runner, code], env=variables, capture_output=True, text=True)
    assert job.returncode == 0, f"{code}\n{job.stdout}\n{job.stderr}"
    return job.stdout


@pytest.mark.full
def test_the_tutorial_works_as_written(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    page, shortened = re.subn(r"--steps \w+", SMALL, (ROOT / "docs" / "tutorial.md").read_text())
    assert shortened == 1
    printed = [
        run_block(*found) for found in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    ]

    assert len(list(tmp_path.glob("runs/puck/*/run.json"))) == 6
    for name in ("puck-report/index.html", "puck.gif"):
        assert (tmp_path / "runs" / name).stat().st_size > 1000
    by_dppo, by_onnx, means = (
        [float(x) for x in re.findall(r"-?\d+\.\d*(?:e-\d+)?", text)] for text in printed[-3:]
    )
    assert len(by_dppo) == 2 and by_onnx == pytest.approx(by_dppo, abs=1e-5)
    assert means[0] > 0 and means[1] == pytest.approx(means[0], abs=2e-4)


def test_the_robot_tutorial_shows_the_whole_task():
    shown, task = "".join(blocks("robot-tutorial.md", "python")), (ROOT / "examples/balancer.py").read_text()
    assert set(shown.splitlines()) == set(task[task.index("import mujoco") :].splitlines())
    assert len(task.splitlines()) < 60


@pytest.mark.full
def test_the_robot_tutorials_commands_work(tmp_path):
    for folder in ("examples", "dppo/robots/models"):
        shutil.copytree(ROOT / folder, tmp_path / "clone" / folder)
    commands = re.sub(r"--steps \w+", SMALL, "".join(blocks("robot-tutorial.md", "sh")))
    printed = run_block("sh", f"cd clone\n{commands}")
    assert "final_info/fell" in printed and "velocity_error" in printed
    for name in ("trial.mp4", "walker.onnx", "runs/balancer.onnx"):
        assert (tmp_path / "clone" / name).stat().st_size > 1000
    assert list(tmp_path.glob("clone/runs/balancer/videos/*.mp4"))


@pytest.mark.full
def test_the_first_algorithm_has_the_same_weights_on_one_and_two_ranks(tmp_path):
    (tmp_path / "small.py").write_text(blocks("own-algorithm.md", "python")[0])
    commands = re.sub(r"--steps \w+", "--steps 2k --no-video", "".join(blocks("own-algorithm.md", "sh")))
    one, two = re.findall(r"weights_sha256\W+(\w{64})", run_block("sh", commands))
    assert one == two


@pytest.mark.full
def test_the_multi_agent_page_plays_an_episode():
    train = re.search("dppo train mpe2.*", (ROOT / "docs" / "multi-agent.md").read_text())[0]
    run_block("sh", f"{train} {SMALL}")
    (loop,) = blocks("multi-agent.md", "python")
    assert run_block("python", f"{loop}print(sorted(rewards))") == "['agent_0', 'agent_1', 'agent_2']\n"
