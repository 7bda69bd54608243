"""Passing errors of a shared file system cost nothing."""

import builtins
import errno
import fcntl
import io
import os
import shutil
from pathlib import Path

import pytest

import dppo
from dppo.runs import disk
from dppo.runs.folder import RunFolder
from dppo.runs.lock import RunLock
from tests.support import rows, train_tiny

CALLS = [(io, "open"), (builtins, "open")]
CALLS += [
    (os, name) for name in ("fsync", "replace", "rename", "mkdir", "listdir", "unlink", "rmdir", "stat")
]
OPTIONS = {
    "checkpoint_every": 0,
    "validate_every": 80,
    "validation_episodes": 1,
    "epochs": 1,
    "minibatches": 1,
}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(disk, "RETRY_SECONDS", (0, 0))


def break_calls(patch, should_fail, code):
    """`should_fail` gets the call's name and the path, for calls within the folder `run`."""
    folder = os.path.abspath("run")

    def broken(name, call):
        def calling(target, *args, **kwargs):
            path = (
                os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else os.path.abspath(target)
            )
            if str(path).startswith(folder) and should_fail(name, str(path)):
                raise OSError(code, os.strerror(code), path)
            return call(target, *args, **kwargs)

        return calling

    for owner, name in CALLS:
        patch.setattr(owner, name, broken(name, getattr(owner, name)))


@pytest.mark.slow
def test_one_error_in_any_call_of_a_resumed_launch_changes_nothing(monkeypatch, capsys):
    calm = train_tiny("CartPole-v1", "calm", steps=120, **OPTIONS)
    train_tiny("CartPole-v1", "begun", steps=120, stop_after_steps=80, **OPTIONS)
    failed_before, failed = set(), ["nothing yet"]

    def first_new_kind(name, path):
        if failed or (name, path) in failed_before:
            return False
        failed.append((name, path))
        failed_before.add((name, path))
        return True

    while failed:
        failed.clear()
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("begun", "run")
        with monkeypatch.context() as patch:
            break_calls(patch, first_new_kind, (errno.ESTALE, errno.EIO)[len(failed_before) % 2])
            info = train_tiny("CartPole-v1", "run", steps=120, **OPTIONS)
        assert (info.status, info.weights_sha256, info.launches) == ("finished", calm.weights_sha256, 2), (
            failed
        )
        assert rows("run") == rows("calm") and not list(Path("run").glob("*/damaged*")), failed
    assert len(failed_before) > 30 and "damaged" not in capsys.readouterr().err


def test_a_folder_that_cant_be_listed_is_not_taken_for_an_empty_one(monkeypatch):
    train_tiny("CartPole-v1", "run", stop_after_steps=1)
    break_calls(monkeypatch, lambda name, path: name == "listdir", errno.EIO)
    with pytest.raises(dppo.InputError, match="can't read .*checkpoints: Input/output error"):
        train_tiny("CartPole-v1", "run")
    assert len(rows("run")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("call", "code"), [("replace", errno.EACCES), ("rmdir", errno.ENOTEMPTY)])
def test_an_old_checkpoint_that_cant_be_deleted_waits_for_the_next_try(monkeypatch, call, code):
    with monkeypatch.context() as patch:
        break_calls(patch, lambda name, path: name == call and "step-" in os.path.basename(path), code)
        assert train_tiny("CartPole-v1", "run", checkpoint_every=0).status == "finished"
    assert len(os.listdir("run/checkpoints")) == 4
    train_tiny("CartPole-v1", "run", steps=200)
    assert len(os.listdir("run/checkpoints")) == 2


@pytest.mark.slow
def test_the_lock_works_where_only_its_holder_may_read_it(monkeypatch):
    """As on SMB."""
    read_bytes = Path.read_bytes

    def unless_locked(path):
        with open(path) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PermissionError(errno.EACCES, "Permission denied") from None
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", unless_locked)
    seen = []
    info = train_tiny(
        "CartPole-v1", "run", callbacks=[lambda row: seen.append(RunFolder("run").info().status)]
    )
    assert (info.status, set(seen)) == ("finished", {"running"}) and not os.path.exists("run/lock")
    with RunLock(Path("run")), pytest.raises(dppo.InputError, match="in use by another job"):
        RunLock(Path("run")).__enter__()
