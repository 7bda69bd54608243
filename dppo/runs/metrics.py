"""The metrics file and the TensorBoard events. Both are cut back to the checkpoint on a resume."""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

from dppo.runs.disk import writing
from dppo.runs.folder import RunFolder

Row = dict[str, float]


class AppendedFile:
    def __init__(self, path: Path, length: int) -> None:
        self.path = path
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            self.stream = open(path, "ab", buffering=0)  # noqa: SIM115
            self.length = min(length, self.stream.seek(0, os.SEEK_END))
            self.stream.truncate(self.length)

    def write(self, data: bytes) -> None:
        self.length += len(data)
        with writing(self.path):
            while data:
                data = data[self.stream.write(data) :]

    def sync(self) -> int:
        with writing(self.path):
            os.fsync(self.stream.fileno())
        return self.length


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
            file.stream.close()

    def _write_event(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(self.files["events"]).write(Event(wall_time=time.time(), **fields).SerializeToString())
