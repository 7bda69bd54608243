"""Whatever happens to the disk or to the job, the run can be resumed, and by one job only."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from dppo.errors import InputError, TrainingError
from dppo.runs import lock
from dppo.runs.lock import RunLock
from tests.cluster.jobs import wait_until
from tests.cluster.training import TRAIN

SAVING_OFTEN = [*TRAIN, "--checkpoint-every", 0]


@pytest.mark.slow
def test_a_kill_in_mid_write_leaves_the_previous_checkpoint(start, run, uninterrupted):
    job = run.hold(start, *SAVING_OFTEN)
    job.wait_for(run.folder.checkpoints_newest_first, "a checkpoint")
    run.inject(0, "die_in_mid_write")
    job.ends_with(-signal.SIGKILL)
    assert (run.folder.checkpoints / ".partial/state.safetensors").stat().st_size == 100
    assert 0 < run.info.steps < run.info.logged_steps
    assert run.finish(start) == uninterrupted


@pytest.fixture
def small_disk(namespaces, run):
    run.folder.path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", run.folder.path], check=True)
    yield run.folder.path
    subprocess.run(["umount", "--lazy", run.folder.path], check=True)


@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_the_previous_checkpoint(small_disk, start, run, uninterrupted):
    job = run.hold(start, *SAVING_OFTEN, "--ranks", 2)
    job.wait_for(run.folder.checkpoints_newest_first, "a checkpoint")

    def fill_until_it_fails():
        with contextlib.suppress(OSError), open(small_disk / "filler", "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        return job.process.poll() is not None

    wait_until(fill_until_it_fails, "the job to fail")
    output = job.fails()
    assert "No space left on device" in output
    assert "Traceback" not in output
    assert run.info.steps > 0
    (small_disk / "filler").unlink()
    assert run.finish(start) == uninterrupted


@pytest.mark.slow
def test_a_damaged_newest_checkpoint_gives_way_to_the_previous(start, run, uninterrupted):
    start(*SAVING_OFTEN, "--stop-after-steps", 320).ends_with(75)
    newest, previous = run.folder.checkpoints_newest_first()
    data = bytearray((newest / "shard-0001.safetensors").read_bytes())
    data[-len(data) // 4] ^= 1
    (newest / "shard-0001.safetensors").write_bytes(data)
    output = start(*TRAIN).ends_with(0)
    assert "shard-0001.safetensors is damaged" in output
    assert f"resuming from {previous.name}" in output
    assert run.outcome == uninterrupted

    for checkpoint in run.folder.checkpoints_newest_first():
        os.truncate(checkpoint / "state.safetensors", 10)
    metrics = run.folder.metrics_file.read_bytes()
    assert "no checkpoint is intact" in start(*TRAIN).ends_with(2)
    assert run.folder.metrics_file.read_bytes() == metrics


@pytest.mark.slow
def test_a_live_job_keeps_others_out_and_a_dead_one_does_not(start, run, hosts, uninterrupted):
    first = run.hold(start, *hosts.on(0), *TRAIN, "--checkpoint-every", 1)
    holder = f"is in use by process {run.pid(0)} on {hosts.names[0]}"
    for intruder in [start(*hosts.on(host), *TRAIN) for host in (0, 1)]:
        assert holder in intruder.ends_with(2)
    assert first.process.poll() is None
    first.kill()
    assert json.loads((run.folder.path / "lock").read_text())["host"] == hosts.names[0]
    assert run.finish(start, *hosts.on(1)) == uninterrupted


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)


def lock_on(host, folder):
    result = RunLock(folder)
    result.holder["host"] = host
    return result


def test_the_lease_alone_keeps_another_host_out(tmp_path, monkeypatch, short_lease):
    monkeypatch.setattr(lock, "_try_lock", lambda file, mode: True)  # a file system without flock
    with lock_on("a", tmp_path), pytest.raises(InputError, match=r"in use by process \d+ on a"):
        lock_on("b", tmp_path).__enter__()


def test_a_frozen_job_that_lost_its_lease_may_not_write(tmp_path, short_lease):
    with lock_on("a", tmp_path) as frozen:
        frozen.released.set()  # it keeps its flock, but renews no more
        with lock_on("b", tmp_path) as successor:
            successor.verify()
            with pytest.raises(TrainingError, match="on b may have taken over"):
                frozen.verify()


@pytest.mark.slow
def test_a_stale_failure_file_does_not_end_a_healthy_launch(start, run, uninterrupted):
    run.folder.failure_file(1).parent.mkdir(parents=True)
    run.folder.failure_file(1).write_text("dppo: error: of a run that was here before")
    job = run.hold(start, *TRAIN, "--ranks", 2)
    job.wait_for(lambda: run.info.logged_steps > 320, "it outlasted the sentinels' looks")
    run.heal()
    job.ends_with(0)
    assert run.outcome == uninterrupted
