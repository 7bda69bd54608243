"""The metrics file and the TensorBoard events. Both are cut back to the checkpoint on a resume."""

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from dppo.parallel.statistics import Row
from dppo.runs.disk import make_folder, retried, writing
from dppo.runs.folder import RunFolder


class AppendedFile:
    def __init__(self, path: Path, length: int) -> None:
        self.path, self.length, self.unsynced = path, length, bytearray()
        self.stream: FileIO | None = None
        with writing(path):
            make_folder(path.parent)
        self._with_stream(lambda stream: None)

    def write(self, data: bytes) -> None:
        self._with_stream(lambda stream: _write_all(stream, data))
        self.unsynced += data

    def sync(self) -> int:
        self._with_stream(lambda stream: os.fsync(stream.fileno()))
        self.length += len(self.unsynced)
        self.unsynced.clear()
        return self.length

    def close(self) -> None:
        stream, self.stream = self.stream, None
        with suppress(OSError):  # what counts has been synced
            if stream:
                stream.close()

    def _with_stream(self, action: Callable[[FileIO], None]) -> None:
        """After an error, nothing since the last sync is sure to be in the file, so it is written again."""

        def attempt() -> None:
            try:
                if not self.stream:
                    self.stream = open(self.path, "ab", buffering=0)  # noqa: SIM115
                    self.length = min(self.length, self.stream.seek(0, os.SEEK_END))
                    self.stream.truncate(self.length)
                    _write_all(self.stream, bytes(self.unsynced))
                action(self.stream)
            except OSError:
                self.close()
                raise

        with writing(self.path):
            retried(attempt)


def _write_all(stream: FileIO, data: bytes) -> None:
    while data:
        data = data[stream.write(data) :]


class MetricsLog:
    def __init__(self, folder: RunFolder, tensorboard: bool, state: dict[str, Any] | None) -> None:
        self.lengths = state or {"rows": 0, "events": 0}
        self.files = {"rows": AppendedFile(folder.metrics_file, self.lengths["rows"])}
        if tensorboard:
            path = folder.tensorboard / "events.out.tfevents.0.dppo"
            self.files["events"] = events = AppendedFile(path, self.lengths["events"])
            if not events.length:
                self._write_event(file_version="brain.Event:2")

    def write(self, row: Row) -> None:
        row = {name: value for name, value in row.items() if math.isfinite(value)}  # JSON has no NaN
        self.files["rows"].write(json.dumps(row).encode() + b"\n")
        if "events" in self.files:
            values = [{"tag": name, "simple_value": value} for name, value in row.items() if "/" in name]
            self._write_event(step=row["steps"], summary={"value": values})

    def state_dict(self) -> dict[str, Any]:
        return self.lengths | {name: file.sync() for name, file in self.files.items()}

    def close(self) -> None:
        for file in self.files.values():
            file.close()

    def _write_event(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(self.files["events"]).write(Event(wall_time=time.time(), **fields).SerializeToString())
