"""What earlier releases stored keeps opening, and what later ones store is refused.

tests/stored_runs has a run for each format, stopped halfway.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
import safetensors.numpy

import dppo
from dppo.cli import main
from dppo.config.files import read_config
from dppo.launch.folders import unrepeated_settings
from dppo.policy.files import EXPORT_FORMAT
from dppo.report import processes
from dppo.report.figures import Drawing
from dppo.runs import treefile
from dppo.runs.collection import collect
from dppo.runs.folder import FORMAT, RunFolder
from tests.policies import answer, refusal, save, score
from tests.support import ROOT, rows, train_tiny
from tests.written_runs import edit_config

STORED = ROOT / "tests" / "stored_runs"


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_evaluates_and_resumes(tmp_path, version):
    run = shutil.copytree(STORED / f"format-{version}", tmp_path / "run")
    stored, policy, earlier = RunFolder(run).info(), dppo.load_policy(run), rows(run)
    assert (stored.status, stored.steps, policy.model.sha256()) == ("stopped", 16, stored.weights_sha256)
    assert score(dppo.load_policy(run, "best"), 2)["length_mean"] == 6

    resumed = dppo.train(out=run, device="cpu")
    assert (resumed.status, resumed.steps) == ("finished", 32)
    assert rows(run)[:2] == earlier
    # These episodes of six steps began before the stop.
    assert rows(run)[2]["episode/length_min"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_with_bodies_and_replays_opens_and_resumes(tmp_path, version):
    run = shutil.copytree(STORED / f"format-{version}-bodies", tmp_path / "run")
    assert score(dppo.load_policy(run, "best", "Acrobot-v1"), 2)["return_mean"] == -6
    resumed = dppo.train(out=run, device="cpu")
    assert (resumed.status, resumed.steps) == ("finished", 64)
    assert [row["body/CartPole-v1/update/count"] for row in rows(run)] == [1, 2, 3, 4]


def test_each_format_has_a_stored_example_and_its_version_in_the_docs():
    def version_of(file):
        return json.loads(safetensors.numpy.load_file(file)["tree"].tobytes())["format"]

    stored = {version_of(file) for file in STORED.glob("*/checkpoints/*/state.safetensors")}
    assert stored == set(range(1, treefile.FORMAT + 1))
    page = (ROOT / "docs" / "stability.md").read_text()
    for name, version in (("Run folder", FORMAT), ("Checkpoint", treefile.FORMAT), ("Export", EXPORT_FORMAT)):
        assert f"| {name} | {version} |" in page


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_is_exported_and_starts_a_new_one(capsys, version):
    run = STORED / f"format-{version}"
    export = answer(capsys, "export", run)["file"]
    assert answer(capsys, "eval", export)["returns"] == answer(capsys, "eval", run)["returns"]
    donor = dppo.load_policy(run)
    networks = {name: getattr(donor.config, name) for name in ("hidden", "memory", "memory_size")}
    for name, source in (("of-run", run), ("of-export", export)):
        train_tiny(donor.config.env, name, init_from=source, lr=0, steps=40, chunk_steps=4, **networks)
        assert dppo.load_policy(name).model.policy_head.weight.equal(donor.model.policy_head.weight)


def test_the_stored_runs_are_listed_and_reported(capsys, monkeypatch):
    monkeypatch.setattr(Drawing, "render", lambda _: {"png": b""})  # it is slow, and reads nothing of a run
    monkeypatch.setattr(processes, "usable_cores", lambda: 1)
    runs = sorted(STORED.glob("format-*"))
    assert [run["status"] for run in answer(capsys, "info", STORED)] == ["stopped"] * len(runs)
    assert main(["report", str(STORED)]) == 0
    assert "Left out" not in capsys.readouterr().out
    assert all(run.name in Path("report/tables/runs.csv").read_text() for run in runs)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_sweep_takes_up_a_stored_run(capsys, version):
    shutil.copytree(STORED / f"format-{version}", "sweep/seed0")
    command = ["sweep", "Hopper-v5", "--seeds", "0", "--out", "sweep", "--dry-run"]
    assert main(command) == 2
    flags = re.search("was trained with (.*), which this sweep doesn't have", capsys.readouterr().err)[1]
    assert main([*command, *flags.split()]) == 0
    assert "to train  seed0\n" in capsys.readouterr().out


def raise_folder_format(run, monkeypatch):
    (run / "run.json").write_text(json.dumps({"format": FORMAT + 1, "laid out": "otherwise"}))
    return f"has format {FORMAT + 1}"


def raise_checkpoint_format(run, monkeypatch):
    trees = {file: treefile.read(file) for file in run.rglob("*.safetensors")}
    with monkeypatch.context() as patch:
        patch.setattr(treefile, "FORMAT", treefile.FORMAT + 1)
        for file, tree in trees.items():
            save(tree, file)
    return f"has format {treefile.FORMAT + 1}"


def add_an_option(run, monkeypatch):
    edit_config(RunFolder(run), wings=2)
    for file in run.rglob("policy.safetensors"):
        policy = treefile.read(file)
        save(policy | {"config": policy["config"] | {"wings": 2}}, file)
    return "doesn't know ('wings')"


READERS = {
    "train": "train --out sweep/seed0",
    "init-from": "train Hopper-v5 --init-from sweep/seed0 --out new",
    "eval": "eval sweep/seed0",
    "export": "export sweep/seed0",
    "dry-run": "train --out sweep/seed0 --dry-run",
    "submit": "submit --out sweep/seed0 --dry-run",
    "sweep": "sweep Hopper-v5 --seeds 0 --out sweep",
    "info": "info sweep/seed0",
    "report": "report sweep",
}
OF_CHECKPOINTS = ["train", "init-from", "eval", "export"]


@pytest.mark.parametrize(
    ("make_newer", "readers"),
    [
        (raise_folder_format, READERS),
        (raise_checkpoint_format, OF_CHECKPOINTS),
        (add_an_option, [*OF_CHECKPOINTS, "dry-run", "submit", "sweep"]),
    ],
    ids=["folder", "checkpoint", "option"],
)
def test_a_newer_run_is_refused_by_all_that_would_misread_it(capsys, monkeypatch, make_newer, readers):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    run = Path(shutil.copytree(STORED / f"format-{FORMAT}", "sweep/seed0"))
    cause, before = make_newer(run, monkeypatch), files()
    for name in readers:
        line = refusal(capsys, *READERS[name].split())
        assert cause in line and line.endswith("Upgrade dppo."), name
    with pytest.raises(dppo.InputError, match="Upgrade dppo"):
        dppo.load_policy(run)
    assert files() == before


def test_a_newer_run_hides_no_other_from_an_overview(capsys, monkeypatch):
    runs = [Path(shutil.copytree(STORED / "format-1", f"runs/{name}")) for name in "abc"]
    raise_folder_format(runs[1], monkeypatch)
    add_an_option(runs[2], monkeypatch)
    listed = answer(capsys, "info", "runs")
    assert [run["status"] for run in listed] == ["stopped", "unreadable", "stopped"]
    assert "Upgrade dppo" in listed[1]["reason"] and listed[2]["differs"] == {"wings": 2}


@pytest.mark.parametrize("command", ["eval", "export --out again", "train Pendulum-v1 --init-from"])
def test_a_newer_export_is_refused(tmp_path, capsys, command):
    export = save({"kind": "export", "format": EXPORT_FORMAT + 1}, tmp_path / "export")
    assert f"has format {EXPORT_FORMAT + 1}" in refusal(capsys, *command.split(), export)


def test_an_old_run_is_shown_with_the_options_that_it_was_trained_with():
    (entry,) = collect([STORED / "format-1"])
    assert (entry.settings["env_corrections"], entry.settings["physics"]) == (False, "cpu")
    assert entry.settings["stagger"] is False


def test_a_command_finds_its_run_from_before_a_preset_changed():
    of_the_preset = {"steps": 2_200_000, "log_std": -1, "epochs": 6, "lr": 8e-4, "cost_margin": 0.4}
    given = {"env": "Walker2d-v5", "cost_limit": (25.0,)}
    saved = dppo.Config(**given, **of_the_preset, multiplier="pid", shards=8).saved_values()
    assert unrepeated_settings({"config": saved, "launches": [{}]}, given) == []
    assert unrepeated_settings({"config": saved | {"epochs": 3}, "launches": [{}]}, given) == ["--epochs 3"]


def test_a_renamed_option_keeps_its_stored_value_and_is_refused_elsewhere(tmp_path, capsys):
    run = shutil.copytree(STORED / "format-1", tmp_path / "run")
    edit_config(RunFolder(run), numpy_path=False)
    config_file = run / "config.toml"
    config_file.write_text(config_file.read_text().replace("numpy_path = true", "numpy_path = false"))
    assert RunFolder(run).require_manifest()["config"]["kernels"] is False
    assert read_config(config_file)["kernels"] is False
    assert dppo.load_policy(run).config.kernels is True  # the policy's file was not edited

    own_file = shutil.copy(config_file, tmp_path / "own.toml")
    assert "Did you mean kernels?" in refusal(capsys, "train", "--config", own_file)
    assert "Did you mean --no-kernels?" in refusal(capsys, "train", "CartPole-v1", "--no-numpy-path")
