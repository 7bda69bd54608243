"""What a sweep keeps beside its runs, so that a trial is on record before it starts and after it fails."""

from dataclasses import dataclass
from pathlib import Path

from dppo.errors import InputError
from dppo.runs.folder import RunFolder

RECORDS = "_sweep"
_OPTIONS = ".trial.toml"


@dataclass(frozen=True)
class Trial:
    """One run of a sweep, which may not exist yet."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def options_file(self) -> Path:
        return self._record(_OPTIONS)

    @property
    def log_file(self) -> Path:
        return self._record(".log")

    @property
    def failure_file(self) -> Path:
        return self._record(".failed")

    def standing(self) -> tuple[str, str | None]:
        """The run's status and its reason. The sweep also knows of failures that left no trace in the run."""
        status, reason = "waiting", None
        try:
            if self.run.read_manifest():
                info = self.run.info()
                status, reason = info.status, info.reason
        except InputError as error:
            return "unreadable", str(error)
        if status not in ("running", "failed") and (failure := self._failure_since_last_launch()):
            return "failed", failure
        return status, reason

    def _failure_since_last_launch(self) -> str | None:
        try:
            launched = self.run.manifest_file.stat().st_mtime if self.run.manifest_file.exists() else 0.0
            if self.failure_file.stat().st_mtime >= launched:
                return self.failure_file.read_text("utf-8", "replace").strip()
        except OSError:
            pass
        return None

    def _record(self, ending: str) -> Path:
        return self.path.parent / RECORDS / (self.name + ending)


def trials_in(folder: Path) -> list[Trial]:
    files = (folder / RECORDS).glob(f"*{_OPTIONS}")
    return [Trial(folder / file.name.removesuffix(_OPTIONS)) for file in sorted(files)]
