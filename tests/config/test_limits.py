import subprocess
import sys
from pathlib import Path

import pytest

import dppo
from dppo.cli import main

DEEP = 5000


@pytest.mark.parametrize(
    ("flag", "value", "limit"),
    [
        ("--frames", "1e9", "10,000"),
        ("--validation-episodes", "1e9", "1,000,000"),
        ("--hidden", "1e6", "100,000"),
    ],
)
def test_a_huge_size_is_refused_with_its_limit(capsys, flag, value, limit):
    assert main(["train", "CartPole-v1", flag, value]) == 2
    assert f"{flag}: must be at most {limit}," in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize(
    "line",
    [
        f"hidden = {'[' * DEEP}{']' * DEEP}",
        f"env_kwargs = {'{a = ' * DEEP}1{'}' * DEEP}",
        f"[env_kwargs{'.a' * 900}]",
        f"hidden: {'(' * DEEP}{')' * DEEP}",
    ],
    ids=["lists", "tables", "dots", "tuples"],
)
def test_a_deeply_nested_file_is_refused(capsys, command, line):
    Path("deep.toml").write_text(line)
    assert main([command, "CartPole-v1", "--config", "deep.toml"]) == 2
    assert "deep.toml: lists and tables may be nested at most 32 deep" in capsys.readouterr().err


def test_deep_nesting_in_a_flag_or_in_python_is_refused(capsys):
    assert main(["train", "CartPole-v1", "--env-kwargs", f"a={'[' * DEEP}{']' * DEEP}"]) == 2
    assert "nested at most 32 deep" in capsys.readouterr().err
    endless = {}
    endless["a"] = endless
    with pytest.raises(dppo.InputError, match="nested at most 32 deep"):
        dppo.train("CartPole-v1", env_kwargs=endless)


def test_a_sweeps_file_may_end_in_capitals(capsys):
    Path("RATES.TOML").write_text('env = "CartPole-v1"\n[grid]\nlr = [0.1, 0.2]')
    assert main(["sweep", "RATES.TOML", "--dry-run"]) == 0
    assert "lr=0.2" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_that_fits_the_host_but_not_the_process_limit_is_refused():
    command = [sys.executable, "-m", "dppo", "train", "CartPole-v1", "--hidden", "4000", "4000"]
    job = subprocess.run(["prlimit", f"--data={2**30}", *command], capture_output=True, text=True)
    assert job.returncode == 2 and "its limit (ulimit) leaves" in job.stderr, job.stderr
