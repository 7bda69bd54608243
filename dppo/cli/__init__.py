"""The `dppo` command."""

import os
import sys
from importlib import import_module

from dppo.credentials import hidden, scrubbed
from dppo.errors import EXIT_BAD_INPUT, EXIT_FAILED, InputError, TrainingError, suggest
from dppo.parallel.failures import announce
from dppo.parallel.signals import limit_wait_for_threads
from dppo.version import VERSION

COMMANDS = {
    "train": "start, resume or extend a run",
    "info": "show how runs stand",
    "eval": "play episodes with a run's policy",
    "play": "watch and steer a robot's policy in a browser",
    "export": "write a run's policy as one file, or as ONNX",
    "sweep": "train many seeds and settings, or search for the best",
    "report": "compare runs in a page, figures and tables",
    "check": "test an env before training on it",
    "doctor": "test MPI, cores, GPUs and rendering",
    "submit": "train in a SLURM job that requeues itself",
}
DESCRIBING_FLAGS = frozenset({"-h", "--help", "--dry-run", "--dry_run"})
_INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    if argv is None:  # the process is ours
        sys.excepthook = _print_scrubbed
        try:
            return main(sys.argv[1:])
        finally:
            limit_wait_for_threads()
    hidden(argv)  # so that even a message about a bad flag is scrubbed
    try:
        return _dispatch(argv)
    except (InputError, TrainingError) as error:
        from dppo.parallel.connect import is_first_process

        if is_first_process():
            announce(str(error))
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if argv[0] == "train" and DESCRIBING_FLAGS.isdisjoint(argv):  # the run is unfinished
            raise
        return 0


def _print_scrubbed(_kind: object, error: BaseException, _traceback: object) -> None:
    import traceback

    sys.stderr.write(scrubbed("".join(traceback.format_exception(error))))


def _dispatch(argv: list[str]) -> int:
    if argv[:1] in ([], ["-h"], ["--help"]):
        listing = "\n".join(f"  {name:8}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: dppo COMMAND ...\n\n{listing}\n\n`dppo COMMAND --help` lists a command's options.")
        return 0 if argv else EXIT_BAD_INPUT
    if argv[0] == "--version":
        print(f"dppo {VERSION}")
        return 0
    if argv[0] not in COMMANDS:
        raise InputError(f"unknown command {argv[0]!r}.{suggest(argv[0], COMMANDS)} See `dppo --help`.")
    return int(import_module(f"dppo.cli.{argv[0]}").main(argv[1:]))
