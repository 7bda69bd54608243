"""The layout of a run folder, and what can be told from it without loading torch."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dppo import objects
from dppo.config import Config
from dppo.config.files import MANIFEST, SECRETS, storable, to_toml
from dppo.config.schema import RENAMED, migrated
from dppo.credentials import hidden, scrubbed
from dppo.errors import InputError
from dppo.parallel import failures
from dppo.runs import treefile
from dppo.runs.disk import read_bytes, replace_file, retried, why_unwritable
from dppo.runs.lock import RunLock

FORMAT = 1
POLICY = "policy.safetensors"
SUMMARY = "summary.json"
_LAST_ROW_BYTES = 1 << 20


@dataclass(frozen=True)
class RunInfo:
    """A run at a glance. Steps and weights are those of its newest checkpoint."""

    run: str
    status: str
    """finished, running, stopped, failed or dead. All but a running run go on with the same command."""
    env: str
    algo: str
    seed: int
    steps: int
    target_steps: int
    logged_steps: int
    shards: int
    ranks: int
    launches: int
    weights_sha256: str | None
    steps_per_second: float | None
    train_seconds: float
    validation_seconds: float
    checkpoint_seconds: float
    return_mean: float | None
    """Of the latest training episodes."""
    validation: dict[str, float] | None
    best: dict[str, float] | None
    """The best validation that met every cost limit."""
    reason: str | None
    """Why it stopped or failed."""
    code_changes: list[str] = field(default_factory=list)
    """The files that changed in the middle of the run, under --allow-code-changes."""
    warnings: list[str] = field(default_factory=list)
    """Of all its launches."""


class RunFolder:
    def __init__(self, path: str | Path, label: str | None = None) -> None:
        """`label` is what messages call it."""
        self.path = Path(path).expanduser()
        self.label = label or str(self.path)
        self.manifest_file = self.path / MANIFEST
        self.config_file = self.path / "config.toml"
        self.arrays_file = self.path / "arguments.safetensors"
        self.metrics_file = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.best_policy = self.checkpoints / "best.safetensors"
        self.videos = self.path / "videos"
        self.stop_file = self.path / "STOP"

    def fixed(self) -> "RunFolder":
        """One that stays where it is when an env changes the working directory."""
        return RunFolder(self.path.absolute(), self.label)

    def failure_file(self, launch: int) -> Path:
        return self.path / "failures" / f"launch-{launch}.txt"

    def checkpoint(self, steps: int) -> Path:
        return self.checkpoints / f"step-{steps:012d}"

    def checkpoints_newest_first(self) -> list[Path]:
        try:
            names = retried(lambda: os.listdir(self.checkpoints))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:  # to take this for a run without checkpoints would start it again
            raise InputError(f"can't read {self.checkpoints}: {error.strerror}") from None
        found = [self.checkpoints / name for name in names if re.fullmatch(r"step-\d+", name)]
        return sorted(found, key=lambda path: -int(path.name[5:]))

    def has_saved(self) -> bool:
        """A first try that saved nothing has nothing to lose."""
        return bool(self.checkpoints_newest_first()) or os.path.exists(self.best_policy)

    def read_manifest(self) -> dict[str, Any] | None:
        """None if no run was ever started here."""
        try:
            manifest = json.loads(read_bytes(self.manifest_file))
            version = int(manifest["format"])
            if version <= FORMAT:  # a newer one may be laid out otherwise
                manifest["config"], _ = migrated(dict(manifest["config"])), manifest["launches"][-1]
                for launch in manifest["launches"]:
                    if "asked" in launch:
                        launch["asked"] = [RENAMED.get(name, name) for name in launch["asked"]]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"can't read {self.manifest_file}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(
                f"can't read {self.manifest_file}: it is damaged or not dppo's ({error})"
            ) from None
        treefile.check_format(version, FORMAT, self.path)
        return dict(manifest)

    def require_manifest(self) -> dict[str, Any]:
        if (manifest := self.read_manifest()) is None:
            cause = "has no run.json" if self.path.exists() else "doesn't exist"
            if inner := min(self.path.glob("*/run.json"), default=None):
                cause = f"holds runs. Name one, such as {inner.parent}"
            raise InputError(f"{self.path} is not a run folder: it {cause}")
        return manifest

    def write_manifest(self, config: Config, launches: list[dict[str, Any]]) -> None:
        values = config.saved_values()
        shown = hidden(values)
        if secrets := {name: value for name, value in values.items() if value != shown[name]}:
            replace_file(self.path / SECRETS, json.dumps(storable(secrets)).encode(), private=True)
        # An earlier dppo recorded its command as it was typed.
        launches = [
            launch | {"command": [hidden(scrubbed(word)) for word in launch["command"]]}
            if "command" in launch
            else launch
            for launch in launches
        ]
        manifest = {"format": FORMAT, "config": storable(shown), "launches": launches}
        replace_file(self.manifest_file, json.dumps(manifest, indent=1).encode())
        replace_file(self.config_file, to_toml(shown).encode())

    def write_arrays(self, config: Config) -> None:
        """Keeps the arrays, tensors and paths among the env's arguments, so that commands can make the env too."""
        found = {name: objects.find(name) for name in objects.names_in(config.env_kwargs)}
        values = {name: kept.value for name, kept in found.items() if kept}
        arrays = {name: value for name, value in values.items() if _survives(value)}
        if arrays := arrays | {name: str(value) for name, value in values.items() if isinstance(value, Path)}:
            replace_file(self.arrays_file, treefile.encode(arrays))

    def read_arrays(self) -> dict[str, objects.Given]:
        arrays = treefile.read(self.arrays_file) if self.arrays_file.exists() else {}
        return {
            name: objects.Given(Path(value) if type(value) is str else value)
            for name, value in arrays.items()
        }

    def check_usable(self) -> None:
        """For a new run: it must be able to write here, and must overwrite nobody's files."""
        if cause := why_unwritable(self.path):
            raise InputError(f"can't write the run to {self.path}: {cause}")
        for path in (
            self.config_file,
            self.metrics_file,
            self.checkpoints,
            self.tensorboard,
            self.videos,
            self.path / SECRETS,
        ):
            if os.path.exists(path):
                raise InputError(f"{self.path} is no run, yet holds {path.name}, which a run would overwrite")

    def info(self) -> RunInfo:
        manifest = self.require_manifest()
        config, launches, summary = manifest["config"], manifest["launches"], self._summary()
        steps, seconds = summary.get("steps", 0), summary.get("seconds", {})
        status, reason = self._status(summary, steps >= config["steps"], launches)
        return RunInfo(
            run=self.label,
            status=status,
            env=hidden(config["env"] or " + ".join(config["envs"])),
            algo=hidden(config["algo"]),
            seed=config["seed"],
            steps=steps,
            target_steps=config["steps"],
            logged_steps=self.logged_steps(),
            shards=config["shards"],
            ranks=launches[-1]["ranks"],
            launches=len(launches),
            weights_sha256=summary.get("weights_sha256"),
            steps_per_second=steps / seconds["train"] if seconds.get("train") else None,
            train_seconds=seconds.get("train", 0.0),
            validation_seconds=seconds.get("validation", 0.0),
            checkpoint_seconds=seconds.get("checkpoint", 0.0),
            return_mean=summary.get("return_mean"),
            validation=summary.get("validation"),
            best=summary.get("best"),
            reason=reason,
            code_changes=_of_all(launches, "code_changes"),
            warnings=_of_all(launches, "warnings"),
        )

    def _status(
        self, summary: dict[str, Any], complete: bool, launches: list[dict[str, Any]]
    ) -> tuple[str, str | None]:
        launch = len(launches)
        if RunLock(self.path).is_held():
            return "running", None
        if complete and not summary.get("awaits_row"):
            return "finished", None
        if summary.get("launch") == launch and summary.get("stopped_by"):
            return "stopped", summary["stopped_by"]
        if reason := launches[-1].get("stopped_in_replay"):
            return "stopped", reason
        if os.path.exists(failure := self.failure_file(launch)):
            first_line = failure.read_text("utf-8", "replace").partition("\n")[0]
            return "failed", first_line.removeprefix(failures.PREFIX)
        return "dead", None

    def _summary(self) -> dict[str, Any]:
        for checkpoint in self.checkpoints_newest_first():
            try:
                return dict(json.loads(read_bytes(checkpoint / SUMMARY)))
            except (OSError, ValueError, TypeError):
                continue
        return {}

    def logged_steps(self) -> int:
        try:
            with open(self.metrics_file, "rb") as stream:
                stream.seek(max(0, stream.seek(0, os.SEEK_END) - _LAST_ROW_BYTES))
                return int(json.loads(stream.read().split(b"\n")[-2])["steps"])
        except (OSError, ValueError, LookupError):
            return 0


def _of_all(launches: list[dict[str, Any]], key: str) -> list[str]:
    return list(dict.fromkeys(text for launch in launches for text in launch.get(key, ())))


def _survives(value: Any) -> bool:
    try:
        return objects.digest(treefile.copied(value)) == objects.digest(value)
    except treefile.UnsavableError:
        return False
