import contextlib
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest

from tests.cluster.jobs import DPPO, ROOT, wait_until
from tests.cluster.training import ARGUMENTS, TRAIN, Run, train_on

pytestmark = pytest.mark.slow


def sbatch(slurm, folder, script, options, *arguments):
    command = ["sbatch", "--parsable", "--output=log-%j", *options.split(), ROOT / "launch" / script]
    return slurm.run(*command, *ARGUMENTS, *arguments, cwd=folder, DPPO_PYTHON=sys.executable)


def two_nodes(slurm, run):
    run.slow_down()
    job = sbatch(slurm, run.home, "slurm_cpu.sbatch", "--ntasks-per-node=1", "--out=run")
    wait_until(run.is_training, "training")
    return job


def test_a_job_on_two_nodes_is_signalled_requeues_and_matches(slurm, tmp_path, mpi, uninterrupted):
    name = "a run #'\"$(touch hacked) 100%j"
    run = Run(tmp_path, name)
    run.slow_down()
    submit = [*DPPO, "submit", "--nodes=2", "--time=10", "--", *ARGUMENTS, "--out", name]
    job = re.search(r"job (\d+)", slurm.run(*mpi.selected(), *submit, cwd=tmp_path))[1]
    assert slurm.field(job, "Name") == name
    wait_until(run.is_training, "training")
    assert json.loads((run.folder.path / "lock").read_text())["host"] == slurm.hosts.names[0]
    assert slurm.field(job, "NumNodes") == "2"

    slurm.run("scancel", "--batch", "--signal=USR1", job)  # what --signal=B:USR1 sends, without the wait
    wait_until(lambda: slurm.field(job, "RestartCnt") == "1", "the requeue", pause=0.2)
    run.assert_stopped_by("SIGUSR1")
    run.heal()
    assert slurm.wait_for_end(job) == "COMPLETED"
    assert run.outcome == uninterrupted
    log = (tmp_path / f"{name}.slurm-{job}.out").read_text()
    assert re.search(rf"Training .* 2 ranks.*requeueing job {job}.*Resuming .* 2 ranks", log, re.DOTALL)
    assert not (tmp_path / "hacked").exists()


def test_scancel_saves_the_run_and_does_not_requeue(slurm, run):
    job = two_nodes(slurm, run)
    slurm.run("scancel", job)
    assert (slurm.wait_for_end(job), slurm.field(job, "RestartCnt")) == ("CANCELLED", "0")
    run.assert_stopped_by("SIGTERM")


def test_the_stop_file_ends_the_job_for_good(slurm, run):
    job = two_nodes(slurm, run)
    run.folder.stop_file.touch()
    assert (slurm.wait_for_end(job), slurm.field(job, "RestartCnt")) == ("FAILED", "0")
    assert "ExitCode=75:0" in slurm.run("scontrol", "show", "job", job)
    run.assert_stopped_by("the stop file")


def test_a_killed_rank_frees_both_nodes_at_once(slurm, run):
    job = two_nodes(slurm, run)
    os.kill(run.pid(1), signal.SIGKILL)
    began = time.monotonic()
    assert slurm.wait_for_end(job) == "FAILED"
    assert time.monotonic() - began < 15
    assert (
        f"rank 1 on {slurm.hosts.names[1]} (pid {run.pid(1)}) died" in (run.home / f"log-{job}").read_text()
    )


def test_an_array_trains_each_seed_and_stop_after_steps_does_not_loop(slurm, tmp_path):
    options = "--array=3,5 --ntasks-per-node=1"
    job = sbatch(slurm, tmp_path, "slurm_seeds.sbatch", options, "--stop-after-steps=64")
    assert slurm.wait_for_end(job).split() == ["FAILED", "FAILED"]
    infos = [Run(tmp_path, f"runs/Walk-ppo-seed{seed}").info for seed in (3, 5)]
    assert [(info.seed, info.steps, info.launches) for info in infos] == [(3, 64, 1), (5, 64, 1)]
    assert infos[0].weights_sha256 != infos[1].weights_sha256


def test_a_task_of_an_array_requeues_itself_alone(slurm, tmp_path):
    runs = {seed: Run(tmp_path, f"runs/Walk-ppo-seed{seed}") for seed in (3, 5)}
    runs[3].slow_down()
    job = sbatch(slurm, tmp_path, "slurm_seeds.sbatch", "--array=3,5 --ntasks-per-node=1")
    wait_until(lambda: all(run.is_training() for run in runs.values()), "training")
    assert slurm.field(f"{job}_5", "JobID") == job  # the task whose id is the whole array's
    slurm.run("scancel", "--batch", "--signal=USR1", f"{job}_5")
    wait_until(lambda: slurm.field(f"{job}_5", "RestartCnt") == "1", "the requeue", pause=0.2)
    runs[3].heal()
    assert slurm.wait_for_end(job).split() == ["COMPLETED", "COMPLETED"]
    assert (runs[3].info.launches, runs[5].info.launches) == (1, 2)


def test_scancel_spares_an_envs_processes_until_the_run_is_saved(slurm, run):
    run.slow_down()
    script = [ROOT / "launch/slurm_cpu.sbatch", *train_on("Served")[len(DPPO) + 1 :]]
    job = slurm.run(
        "sbatch", "--parsable", "--ntasks-per-node=1", *script, cwd=run.home, DPPO_PYTHON=sys.executable
    )
    wait_until(run.is_training, "training")
    slurm.run("scancel", job)
    assert slurm.wait_for_end(job) == "CANCELLED"
    run.assert_stopped_by("SIGTERM")


@pytest.mark.parametrize("plugin", ["none", "pmi2"])
def test_dppo_runs_in_the_shell_of_srun_pty(slurm, tmp_path, plugin):
    ways = {
        "alone": "{train}",
        "ranks": "{train} --ranks 2",
        "nested": "srun --overlap --mpi=pmi2 -n 2 {train}",
    }
    train = shlex.join([*TRAIN[:-2], "--steps", "32"])
    typed = "".join(f"{way.format(train=train)} --out {name}\n" for name, way in ways.items())
    terminal, other_end = pty.openpty()
    command = [*slurm.hosts.on(0), "srun", "-N2", "-n2", f"--mpi={plugin}", "--pty", "bash", "--norc"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
    with subprocess.Popen(command, env=os.environ | slurm.variables, cwd=tmp_path, **streams):
        os.close(other_end)
        (tmp_path / "typed").write_text(typed)
        os.write(terminal, b"source typed > log 2>&1 < /dev/null; exit\n")
        with contextlib.suppress(OSError):
            while os.read(terminal, 4096):
                pass
    os.close(terminal)
    log = (tmp_path / "log").read_text()
    assert log.count("Finished") == 3, log
    assert [Run(tmp_path, name).info.ranks for name in ways] == [1, 2, 2]


def test_the_gpu_script_reaches_the_choice_of_device(slurm, start, run):
    """The cluster has no GPUs to grant, so the script's body runs in an allocation without them."""
    script = ROOT / "launch/slurm_gpu.sbatch"
    command = [*slurm.hosts.on(0), "salloc", "--nodes=2", "bash", script, *ARGUMENTS, "--out=run"]
    job = start(*command, **slurm.variables, DPPO_PYTHON=sys.executable, CUDA_VISIBLE_DEVICES="")
    assert f"torch sees no GPU on {slurm.hosts.names[0]}" in job.ends_with(2)


@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_srun_with_the_wrong_plugin_is_refused_before_anything_is_written(slurm, start, run, plugin):
    srun = [*slurm.hosts.on(0), "srun", "--nodes=2", f"--mpi={plugin}"]
    output = start(*srun, *TRAIN, **slurm.variables).ends_with(2)
    assert output.count("srun --mpi=pmi2") == 1
    assert not run.folder.path.exists()


def test_mpich_starts_under_srun_whatever_lies_on_the_heap(slurm):
    program = """if True:
        import os
        from dppo.parallel.connect import connect, mpi_library
        mpi_library()
        litter = [os.urandom(size) for size in (600, 1100, 3000, 9000) * 1000][::3]
        print(connect().allgather(1))
    """
    srun = ["timeout", "60", "srun", "--nodes=2", "--ntasks=4", "--mpi=pmi2"]
    assert slurm.run(*srun, sys.executable, "-c", program).count("[1, 1, 1, 1]") == 4


def test_doctor_reports_both_hosts(slurm):
    output = slurm.run("srun", "--nodes=2", "--mpi=pmi2", *DPPO, "doctor", "--json")
    found = {finding["topic"]: finding["text"] for finding in json.loads(output)}
    assert found["hosts"] == ", ".join(f"{name} (1 rank)" for name in slurm.hosts.names)
    assert found["all-reduce"].endswith("microseconds over 2 ranks")


def test_slurms_refusal_is_passed_on(slurm, start):
    job = start(*slurm.hosts.on(0), *DPPO, "submit", "CartPole-v1", "-p", "absent", **slurm.variables)
    assert "invalid partition" in job.ends_with(2)
