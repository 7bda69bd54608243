import json
import os
import subprocess
import sys

import pytest

from dppo.cli import main
from dppo.cluster import sbatch
from dppo.config import Config
from dppo.runs.folder import RunFolder

HOSTILE = 'it\'s "$(touch hacked)" `touch hacked`; #\n#SBATCH --nodes=99'


@pytest.fixture(autouse=True)
def no_slurm(tmp_path, monkeypatch):
    """Nothing here may reach a real sbatch."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.fixture
def script(capsys, tmp_path):
    def script(*arguments):
        assert main(["submit", "--dry-run", *arguments]) == 0
        assert not (tmp_path / "runs").exists()
        return capsys.readouterr().out

    return script


def srun_arguments(text, folder, **variables):
    """Runs the script with an srun that prints what it was given."""
    (folder / "bin").mkdir()
    (folder / "bin/srun").write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    (folder / "bin/srun").chmod(0o755)
    environment = {"PATH": f"{folder / 'bin'}:{os.defpath}", **variables}
    return json.loads(subprocess.check_output(["bash", "-c", text], env=environment))


def test_slurm_options_become_directives_wherever_they_stand(script):
    lines = script(
        "-N2", "CartPole-v1", "--time", "90m", "--steps", "1M", "--ranks", "8", "--sbatch", "exclusive"
    )
    wanted = ["nodes=2", "time=1:30:00", "ntasks=8", "exclusive", "signal=B:USR1@120", "requeue"]
    assert {f"#SBATCH --{option}" for option in wanted} <= set(lines.splitlines())
    assert lines.endswith("dppo train CartPole-v1 --steps 1M\n")


def test_underscores_stand_for_dashes_so_a_dry_run_submits_nothing(capsys):
    assert main(["submit", "CartPole-v1", "--dry_run", "--ntasks_per_node", "2"]) == 0
    text = capsys.readouterr().out
    assert "#SBATCH --ntasks-per-node=2\n" in text and text.endswith("dppo train CartPole-v1\n")


def test_seeds_may_be_listed_as_for_a_sweep(script):
    text = script("--seeds", "0", "1,", "5-7", "CartPole-v1", "--hidden", "8", "8")
    assert "#SBATCH --array=0,1,5-7\n" in text and "train CartPole-v1 --hidden 8 8 --seed" in text


def test_train_arguments_reach_the_ranks_unchanged(script, tmp_path):
    arguments = ["CartPole-v1", "--action-mask", HOSTILE, "--log-std", "-1e-3"]
    assert srun_arguments(script("--", *arguments), tmp_path)[-5:] == arguments
    assert not (tmp_path / "hacked").exists()


def test_each_seed_of_an_array_gets_its_own_folder(script, tmp_path):
    text = script("CartPole-v1", "--seeds", "0-9%2", "--out", "my study")
    assert "#SBATCH --array=0-9%2\n" in text
    given = srun_arguments(text, tmp_path, SLURM_ARRAY_TASK_ID="7")
    assert given[-4:] == ["--seed", "7", "--out", str(tmp_path / "my study/seed7")]


def test_a_bare_grace_is_minutes_and_says_so(capsys):
    assert main(["submit", "--dry-run", "CartPole-v1", "--grace", "120"]) == 0
    printed = capsys.readouterr()
    assert "B:USR1@7200" in printed.out and "--grace 120 is in minutes" in printed.err
    assert main(["submit", "--dry-run", "CartPole-v1", "--grace", "120s"]) == 0
    assert "warning" not in capsys.readouterr().err


def test_the_plugin_is_named_only_for_an_mpi_wheel(script, monkeypatch):
    assert "srun --mpi=pmi2 " in script("CartPole-v1")
    assert "--mpi" not in script("CartPole-v1", "--setup", "module load cray-mpich")
    monkeypatch.setenv("MPI4PY_LIBMPI", "/opt/site/libmpi.so")
    assert "--mpi" not in script("CartPole-v1")
    assert "srun --mpi=cray_shasta " in script("CartPole-v1", "--mpi", "cray_shasta")


def test_directives_are_quoted():
    assert sbatch.directive("comment", 'a "b" \\ #c') == r'#SBATCH --comment="a \"b\" \\ #c"'


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 5400), ("2h", 7200), ("1:30:05", 5405), ("2-12", 216000), ("1-0:1:1", 86461)]
)
def test_times_are_read_as_sbatch_reads_them_or_with_units(text, seconds):
    assert sbatch.seconds(text, "--time") == seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPole-v1", "--stepz", "5"], "Did you mean --steps?"),
        (["CartPol-v1"], "Did you mean CartPole-v1?"),
        (["CartPole-v1", "--algo", "dqm"], "Did you mean dqn?"),
        (["CartPole-v1", "--gamma", "2"], "at most 1"),
        (["CartPole-v1", "-N", "4", "--ntasks-per-node", "4", "--num-envs", "8"], "--num-envs 16"),
        (["CartPole-v1", "--ranks", "auto"], "--ranks: expected a whole number"),
        (["CartPole-v1", "--time", "3"], "leaves no time to train"),
        (["CartPole-v1", "--time", "3h", "--grace", "120"], "--grace 120 (2:00:00) takes most of --time 3h"),
        (["CartPole-v1", "--time", "1:30"], "could be hours or minutes"),
        (["CartPole-v1", "--seeds", "4-1"], "such as 0-4"),
        (["CartPole-v1", "--seeds", "0-4", "--seed", "1"], "not both"),
        (["CartPole-v1", "--job-name", HOSTILE], "line break"),
        (["CartPole-v1", "--sbatch", "a b=c"], "not the long name"),
        (["CartPole-v1", "--sbatch", "signal=TERM"], "dppo sets this itself"),
        (["CartPole-v1"], "sbatch is not on PATH"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, capsys, tmp_path):
    assert main(["submit", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_changed_config_is_refused_before_the_wait_in_the_queue(capsys):
    run = RunFolder("run")
    run.write_manifest(Config(env="CartPole-v1", shards=1, gamma=0.9), [{}])
    run.checkpoint(64).mkdir(parents=True)
    assert main(["submit", "--dry-run", "CartPole-v1", "--out", "run", "--gamma", "0.5"]) == 2
    assert "gamma: 0.9 -> 0.5" in capsys.readouterr().err


def test_it_says_which_run_the_job_means_and_warns_of_idle_ranks(capsys):
    command = ["submit", "--dry-run", "CartPole-v1", "--out", "run", "--ranks", "16"]
    assert main(command) == 0
    said = capsys.readouterr().err
    assert "starts a new run in run, on 16 ranks" in said and "--shards 16 gives them anywhere" in said
    run = RunFolder("run")
    run.write_manifest(Config(env="CartPole-v1", shards=4), [{}])
    run.checkpoint(64).mkdir(parents=True)
    assert main(command) == 0
    said = capsys.readouterr().err
    assert "resumes run" in said and "has 4 shards, so 12 of the 16 ranks idle" in said


@pytest.mark.parametrize(
    "arguments",
    [
        "mine.py:Env",
        "CartPole-v1 --algo mine.py:Algorithm",
        "CartPole-v1 --wrappers mine.py:Wrapper(size=2)",
        "other.envs:Env --callbacks mine.py:Callback",
    ],
)
def test_a_missing_file_is_warned_of_and_none_is_imported(arguments, capsys, tmp_path):
    file = tmp_path / "mine.py"
    for is_there in (False, True):
        assert main(["submit", "--dry-run", *arguments.split()]) == 0
        assert (f"there is no file {file} here" in capsys.readouterr().err) != is_there
        file.write_text("raise SystemExit(9)")


def test_ranks_with_gpus_of_their_own_still_see_their_neighbours(script):
    assert "--gpu-bind=none" in script("CartPole-v1", "--gpus-per-task", "1")
    assert "--gpu-bind" not in script("CartPole-v1")
