"""Runs that earlier releases stored keep opening. tests/stored_runs has one for each format, stopped halfway."""

import shutil

import pytest

import dppo
from dppo.job.scoring import score
from dppo.runs.folder import FORMAT, RunFolder
from tests.support import ROOT, rows


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_evaluates_and_resumes(tmp_path, version):
    run = shutil.copytree(ROOT / "tests" / "stored_runs" / f"format-{version}", tmp_path / "run")
    stored, policy, earlier = RunFolder(run).info(), dppo.load_policy(run), rows(run)
    assert (stored.status, stored.steps, policy.model.sha256()) == ("stopped", 16, stored.weights_sha256)
    assert score(dppo.load_policy(run, "best"), {}, 2, 0, None, None)["length_mean"] == 6

    resumed = dppo.train(out=run, device="cpu")
    assert (resumed.status, resumed.steps) == ("finished", 32)
    assert rows(run)[:2] == earlier
    # These episodes of six steps began before the stop.
    assert rows(run)[2]["episode/length_min"] == 6


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_with_bodies_and_replays_opens_and_resumes(tmp_path, version):
    run = shutil.copytree(ROOT / "tests" / "stored_runs" / f"format-{version}-bodies", tmp_path / "run")
    assert score(dppo.load_policy(run, "best", "Acrobot-v1"), {}, 2, 0, None, None)["return_mean"] == -6
    resumed = dppo.train(out=run, device="cpu")
    assert (resumed.status, resumed.steps) == ("finished", 64)
    assert [row["body/CartPole-v1/update/count"] for row in rows(run)] == [1, 2, 3, 4]
