"""Reads chosen metrics out of a metrics file, which may be large and may still be growing.

A row has over a hundred numbers and a reader wants a dozen. Finding those in the bytes with NumPy is
several times faster than decoding each row, which is kept for files that dppo didn't leave as they are.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dppo.errors import InputError, suggest

FINAL_SHARE = 0.1
_BLOCK_BYTES = 1 << 21
_SAMPLE_BYTES = 1 << 17
_NUMBER_BYTES = 26  # a space, the longest float and its delimiter
_PADDING = b" " * _NUMBER_BYTES
_FIRST_BYTES = np.tri(_NUMBER_BYTES, k=-1, dtype=np.uint8)  # row n keeps n bytes
_ROW_START = b'{"steps": '


@dataclass(frozen=True)
class Columns:
    values: dict[str, np.ndarray]
    """One number for each row, NaN where the row has none. `steps` is always there."""
    damaged_rows: int = 0

    @property
    def last_step(self) -> int:
        return int(self.values["steps"][-1]) if len(self.values["steps"]) else 0

    def has(self, name: str) -> bool:
        return name in self.values and bool(np.isfinite(self.values[name]).any())

    def final(self, name: str, at: int | None = None) -> float:
        """The mean over the last tenth of the steps up to `at`; failing that, the latest value, or NaN."""
        if name not in self.values:
            return np.nan
        steps, values, at = self.values["steps"], self.values[name], self.last_step if at is None else at
        known = np.isfinite(values) & (steps <= at)
        late = known & (steps > (1 - FINAL_SHARE) * at)
        if late.any():
            return float(values[late].mean())
        return float(values[known][-1]) if known.any() else np.nan


def read_columns(path: Path, names: Iterable[str]) -> Columns:
    """A missing file has no rows, and a last row that is still being written is left out."""
    wanted = list(dict.fromkeys(["steps", *names]))
    tables, damaged = [np.empty((len(wanted), 0))], 0
    for lines in _blocks(path):
        try:
            table = _scan(lines, wanted)
        except ValueError:
            table = _decode(lines, wanted)
            if lines[-1].endswith(b"\n"):
                damaged += sum(not line.isspace() for line in lines) - table.shape[1]
        tables.append(table)
    table = np.hstack(tables)
    table[~np.isfinite(table)] = np.nan
    table = table[:, np.argsort(table[0], kind="stable")]
    return Columns(dict(zip(wanted, table, strict=True)), damaged)


def sample_names(path: Path) -> set[str]:
    """The metrics of the first and the last rows."""
    return {name for row in (*_sample(path, at_end=False), *_sample(path, at_end=True)) for name in row}


def suggest_metric(metric: str, known: Collection[str]) -> str:
    """As `suggest`, but it also knows a name without its group or its statistic, such as `return`."""
    whole = sorted(name for name in known if f"/{name}".endswith((f"/{metric}", f"/{metric}_mean")))
    return f" Did you mean {' or '.join(sorted(whole, key=len)[:3])}?" if whole else suggest(metric, known)


def latest(path: Path, name: str) -> float | None:
    """The metric's newest value, if one of the last rows has it."""
    return next((row[name] for row in reversed(_sample(path, at_end=True)) if name in row), None)


def _sample(path: Path, at_end: bool) -> list[dict[str, Any]]:
    try:
        with open(path, "rb") as stream:
            if at_end:
                stream.seek(max(0, stream.seek(0, os.SEEK_END) - _SAMPLE_BYTES))
            return list(_rows(stream.read(_SAMPLE_BYTES).split(b"\n")))
    except OSError:
        return []


def _blocks(path: Path) -> Iterator[list[bytes]]:
    """Whole lines, and at the end whatever follows the last line break."""
    try:
        with open(path, "rb", buffering=_BLOCK_BYTES) as stream:
            while lines := stream.readlines(_BLOCK_BYTES):
                if not lines[-1].endswith(b"\n"):
                    yield from filter(None, (lines[:-1], lines[-1:]))
                    return  # more may arrive, but it would start in mid-row
                yield lines
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None


def _scan(lines: Sequence[bytes], names: Sequence[str]) -> np.ndarray:
    """`[names, rows]`. Raises ValueError unless the rows are laid out as dppo writes them."""
    text = b"".join([*lines, _PADDING])
    has_hole = b"\0" in text  # a crash can leave zeros
    if has_hole or not all(line.startswith(_ROW_START) and line.endswith(b"}\n") for line in lines):
        raise ValueError
    ends = np.cumsum([len(line) for line in lines])
    starts, colons = np.append(0, ends[:-1]), np.flatnonzero(np.frombuffer(text, np.uint8) == ord(":"))
    key_endings = _windows(text, "<u8")[colons - 9]  # the eight bytes before each key's closing quote
    table = np.full((len(names), len(ends)), np.nan)
    for column, name in zip(table, names, strict=True):
        key = json.dumps(name).encode()
        if name == "steps":
            found = starts + len(_ROW_START) - 2
        else:
            ending = key[:-1][-8:]
            endings = key_endings if len(ending) == 8 else key_endings >> np.uint64(64 - 8 * len(ending))
            found = colons[endings == np.uint64(int.from_bytes(ending, "little"))]
            found = found[found > len(key)]
            if len(found):
                found = found[_windows(text, f"S{len(key) + 1}")[found - len(key) - 1] == b" " + key]
        column[np.searchsorted(ends, found)] = _numbers(text, found + 1)
    return table


def _windows(text: bytes, dtype: str) -> np.ndarray:
    """The item that starts at each byte."""
    return np.ndarray(len(text) - np.dtype(dtype).itemsize + 1, dtype, text, strides=(1,))


def _numbers(text: bytes, starts: np.ndarray) -> np.ndarray:
    words = _windows(text, f"S{_NUMBER_BYTES}")[starts]
    letters = words.view(np.uint8).reshape(-1, _NUMBER_BYTES)
    lengths = ((letters == ord(",")) | (letters == ord("}"))).argmax(1)
    letters *= _FIRST_BYTES.take(lengths, 0)
    return np.fromiter(map(float, words.tolist()), float, len(words))


def _decode(lines: Iterable[bytes], names: Sequence[str]) -> np.ndarray:
    table = [
        [value if isinstance(value := row.get(name), int | float) else np.nan for name in names]
        for row in _rows(lines)
    ]
    return np.array(table, float).reshape(-1, len(names)).T


def _rows(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and isinstance(row.get("steps"), int | float):
            yield row
