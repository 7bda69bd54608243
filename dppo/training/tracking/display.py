"""What rank 0 prints: messages, and progress as a live bar or as plain lines."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator
from datetime import timedelta

import psutil

from dppo.config import Config
from dppo.credentials import scrubbed
from dppo.parallel.launcher import TERMINAL_WIDTH
from dppo.parallel.statistics import Row
from dppo.runs.settings import cost_metric
from dppo.text import brief
from dppo.training.evaluation.scores import label, score_names

_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun", "srun")
_OF_WORKERS = "dppo.envs.workers.worker"
_LIVE_SECONDS = 0.2
_PLAIN_SECONDS = 5.0
log = logging.getLogger(__name__)


class _Printer(logging.Handler):
    """Looks the streams up each time, so that a live bar can redirect them."""

    def emit(self, record: logging.LogRecord) -> None:
        text = scrubbed(record.getMessage())
        with contextlib.suppress(OSError):  # a closed pipe or a full log disk is no reason to lose a run
            if record.levelno < logging.WARNING:
                print(text, flush=True)
            else:
                print(f"dppo: {record.levelname.lower()}: {text}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def printing(level: str, is_root: bool = True) -> Iterator[None]:
    """The other ranks print only errors, and what befalls their env workers."""
    logger, printer = logging.getLogger("dppo"), _Printer()
    before = logger.level, logger.propagate
    logger.addHandler(printer)
    printer.setLevel(level.upper())
    printer.addFilter(lambda record: is_root or record.levelno >= logging.ERROR or record.name == _OF_WORKERS)
    logger.setLevel(min(printer.level, logging.WARNING))  # the run's record gets them in any case
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(before[0])
        logger.propagate = before[1]


def terminal_width() -> int | None:
    """The width of the terminal that the job's output reaches. A rank's own stdout doesn't tell."""
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        if TERMINAL_WIDTH in os.environ:
            return int(os.environ[TERMINAL_WIDTH])
        parents = psutil.Process().parents()
        launcher = next((parent for parent in parents if parent.name().startswith(_LAUNCHERS)), None)
        if launcher is None:
            return os.get_terminal_size(sys.stdout.fileno()).columns
        if os.readlink(path := f"/proc/{launcher.pid}/fd/1").startswith(("/dev/pts/", "/dev/tty")):
            descriptor = os.open(path, os.O_WRONLY | os.O_NOCTTY)
            try:
                return os.get_terminal_size(descriptor).columns
            finally:
                os.close(descriptor)
    return None


class Progress:
    def __init__(self, config: Config, steps: int) -> None:
        self.config, self.bodies = config, list(config.by_body())
        self.latest: Row = {}
        self.first = (time.monotonic(), steps)
        self.last_shown = 0.0
        self.live = None
        width = terminal_width()
        is_terminal = width and os.getenv("TERM") != "dumb"
        wanted = config.progress == "live" or (config.progress == "auto" and is_terminal)
        if wanted and config.log_level == "info":
            from rich.console import Console
            from rich.live import Live

            self.live = Live(console=Console(force_terminal=True, width=width or 100), auto_refresh=False)
            self.live.start()
            self.live.console.show_cursor()  # an abort would leave it hidden

    def update(self, row: Row) -> None:
        self.latest |= row
        now, steps, total = time.monotonic(), int(row["steps"]), self.config.steps
        pause = _LIVE_SECONDS if self.live else 0.0 if log.isEnabledFor(logging.DEBUG) else _PLAIN_SECONDS
        if now - self.last_shown < pause and steps < total:
            return
        self.last_shown = now
        remaining = max(total - steps, 0) * (now - self.first[0]) / max(steps - self.first[1], 1)
        parts = [f"{steps:,}/{total:,} steps", f"{row['time/steps_per_second']:,.0f}/s"]
        parts.append(f"ETA {timedelta(seconds=round(remaining))}")
        shown = {name or "return": f"{name and f'body/{name}/'}episode/return_mean" for name in self.bodies}
        shown |= {label(name): name for name in score_names(self.latest, self.config.best_metric)}
        shown |= {name: f"exploration/{name}" for name in ("epsilon", "temperature")}
        shown |= {"curiosity": "curiosity/step_mean"}
        shown |= {name: f"distill/{name}_mean" for name in ("squared_error", "cross_entropy")}
        for index, name in enumerate(self.config.cost_names):
            shown[name] = cost_metric(name, self.config.item_of("cost_per", index))
            shown[name.replace("cost", "multiplier", 1)] = f"{name}/multiplier"
        parts += [f"{name} {brief(self.latest[key])}" for name, key in shown.items() if key in self.latest]
        self._show("  ".join(parts), min(steps / total, 1.0))

    def close(self) -> None:
        if self.live:
            with contextlib.suppress(OSError):
                self.live.stop()
        self.live = None

    def _show(self, text: str, done: float) -> None:
        if not self.live:
            log.info("%3.0f%%  %s", 100 * done, text)
            return
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(1.0, done, width=50), f"{done:.0%}")
        with contextlib.suppress(OSError):
            self.live.update(Group(bar, Text(text)), refresh=True)
