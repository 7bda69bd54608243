"""Writes that a crash can't leave half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dppo.errors import TrainingError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk and its kin into a message."""
    try:
        yield
    except OSError as error:
        raise TrainingError(
            f"can't write {path}: {error.strerror or error}. Earlier checkpoints are intact, "
            "and the same command resumes from the newest."
        ) from error


def why_unwritable(folder: Path) -> str | None:
    """What keeps files from being made in `folder`, which need not exist yet."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        return None
    return f"{existing} is not a folder that you may write to"


def write_durably(path: Path, data: bytes) -> None:
    with open(path, "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def replace_file(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(draft, data)
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def sync_folder(path: Path) -> None:
    with suppress(OSError):  # some network file systems refuse, and need none
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
