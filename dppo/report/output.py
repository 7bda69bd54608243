"""The report's folder. A new report replaces an earlier one's files, and nobody else's."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dppo.errors import InputError
from dppo.runs.disk import replace_file, why_unwritable

_LISTING = ".dppo-report.json"
_OWN_FILE = re.compile(r"index\.html|(figures|tables)/\w[\w.+-]*")
_LONGEST_STEM = 100


class Stems:
    """File names that are safe anywhere, and distinct even where case is ignored."""

    def __init__(self) -> None:
        self.taken: set[str] = set()

    def claim(self, text: str) -> str:
        stem = base = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:_LONGEST_STEM] or "task"
        copies = 1
        while stem.lower() in self.taken:
            copies += 1
            stem = f"{base}-{copies}"
        self.taken.add(stem.lower())
        return stem


def check_writable(folder: Path) -> None:
    if cause := why_unwritable(folder):
        raise InputError(f"can't write the report to {folder}: {cause}")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    earlier = _earlier_files(folder)
    for name in files:
        if name not in earlier and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not from a report, and would be overwritten. Choose another --out."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Listed first, so that the files of an interrupted report are known to the next.
        replace_file(folder / _LISTING, json.dumps(sorted({*earlier, *files})).encode())
        for name, data in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(data)
        for name in earlier - files.keys():
            (folder / name).unlink(missing_ok=True)
        replace_file(folder / _LISTING, json.dumps(sorted(files)).encode())
    except OSError as error:
        raise InputError(f"can't write the report to {error.filename or folder}: {error.strerror}") from None


def _earlier_files(folder: Path) -> set[str]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return {name for name in json.loads((folder / _LISTING).read_bytes()) if _OWN_FILE.fullmatch(name)}
    return set()
