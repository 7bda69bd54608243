"""Ranks and interruptions change the speed, not the experiment. Set DPPO_TEST_DEVICE=cuda to test a GPU."""

import json
import os
import re

import numpy as np
import pytest

from dppo.runs.folder import RunFolder
from tests import equal_weights_cases
from tests.support import cli, python, rows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
DEVICE = os.environ.get("DPPO_TEST_DEVICE", "cpu")
FEW_ON_THE_FAKE_GPU = ("batched-mujoco", "tensor-path", "tensor-path-sac")


def each_case():
    for device in [DEVICE, "fake"] if DEVICE == "cpu" else [DEVICE]:
        for case in equal_weights_cases.CASES:
            is_full = device == "fake" and case not in FEW_ON_THE_FAKE_GPU
            yield pytest.param(
                device, case, marks=[pytest.mark.xdist_group(device), *[pytest.mark.full] * is_full]
            )


@pytest.fixture(scope="module")
def runs(tmp_path_factory, request):
    """Each case straight through on one rank, and in pieces: on 2 ranks, with --all then on 3, and last on 1.

    The second piece has env workers.
    """
    folder = tmp_path_factory.mktemp("equal")
    np.savez(folder / "expert.npz", obs=np.eye(3), actions=[[-1], [0], [2]])
    is_full, is_fake = request.config.getoption("--all"), request.param == "fake"
    only = f"^({'|'.join(FEW_ON_THE_FAKE_GPU)})$" if is_fake and not is_full else ""
    stopped = [
        ("pieces", ranks, {"stop_after_steps": 1}) for ranks in ([2, 3] if is_full and not is_fake else [2])
    ]
    launches = [("whole", None, {}), *stopped, ("pieces", None, {})]
    launches[2][2]["with_workers"] = True
    for name, ranks, options in launches:
        job = python(
            equal_weights_cases.__file__,
            folder / name,
            json.dumps(options | {"device": request.param, "only": only}),
            ranks=ranks,
            cold=DEVICE != "cpu",
        )
        assert job.returncode == 0, job.stderr
        assert not [
            line
            for line in job.stderr.splitlines()
            if "warning" in line
            and not re.search("diverged|unstable|is not met|Picky.loss runs in torch", line)
        ]
    return folder, len(stopped) + 1


@pytest.mark.parametrize(("runs", "case"), list(each_case()), indirect=["runs"], scope="module")
def test_resuming_on_other_ranks_gives_the_same_weights_and_rows(runs, case):
    folder, launches = runs
    whole, pieces = (RunFolder(folder / name / case).info() for name in ("whole", "pieces"))
    assert (whole.status, whole.launches) == ("finished", 1)
    assert (pieces.status, pieces.launches) == ("finished", launches)
    assert pieces.weights_sha256 == whole.weights_sha256
    assert rows(pieces.run) == rows(whole.run)
    assert pieces.best == whole.best


@pytest.mark.full
def test_four_shards_give_one_hash_on_one_four_and_five_ranks(tmp_path):
    hashes = set()
    for ranks in (1, 4, 5):
        options = ["--shards", 4, "--num-envs", 10, "--steps", 2000, "--no-video", "--device", DEVICE]
        job = cli(
            "train",
            "HalfCheetah-v5",
            *options,
            "--validate-every",
            0,
            "--out",
            tmp_path / str(ranks),
            ranks=ranks,
        )
        assert job.returncode == 0, job.stderr
        assert ("1 of the 5 ranks idle" in job.stderr) == (ranks == 5)
        hashes.add(RunFolder(tmp_path / str(ranks)).info().weights_sha256)
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("options", "shards"),
    [(["HalfCheetah-v5"], 8), pytest.param(["CartPole-v1", "--algo", "dqn"], 4, marks=pytest.mark.full)],
)
def test_the_same_command_gives_the_same_weights_on_any_ranks_and_can_grow(tmp_path, options, shards):
    command = ["train", *options, "--steps", 4096, "--no-video", "--device", "cpu", "--out"]
    assert cli(*command, tmp_path / "a", "--stop-after-steps", 1).returncode == 75
    assert cli(*command, tmp_path / "a", ranks=3).returncode == 0
    assert cli(*command, tmp_path / "b", "--ranks", 2).returncode == 0
    a, b = RunFolder(tmp_path / "a").info(), RunFolder(tmp_path / "b").info()
    assert (a.shards, a.ranks, a.weights_sha256, rows(a.run)) == (shards, 3, b.weights_sha256, rows(b.run))


def test_drifted_ranks_warn_and_take_rank_zeros_weights(tmp_path):
    script = tmp_path / "drift.py"
    script.write_text(
        "import dppo, dppo.training.trainer as t\n"
        "iterate = t.Trainer.iterate\n"
        "def drifting(self):\n"
        "    iterate(self)\n"
        "    if self.iteration == 1 and self.world.rank == 1: self.team.agents[0].learner.weights.add_(1e-3)\n"
        "t.Trainer.iterate = drifting\n"
        "dppo.train('CartPole-v1', steps=600, num_envs=4, rollout_steps=32, checkpoint_every=0, video=False)\n"
    )
    job = python(script, ranks=2, cwd=tmp_path)
    assert job.returncode == 0
    assert job.stderr.count("drifted apart") == 1
