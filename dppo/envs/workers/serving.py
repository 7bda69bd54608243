"""A worker's side: it makes the calls that its rank sends, until the rank has gone."""

import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dppo import plugins
from dppo.envs.workers.channel import Channel
from dppo.parallel import watchdog

Call = tuple[Callable[..., Any], tuple[Any, ...]]
closing = contextlib.ExitStack()
"""What the worker closes at its end."""
_kept: list[Channel] = []


class Raised(NamedTuple):
    """The answer to calls of which one raised."""

    traceback: str
    error: Exception | None
    """If it is one of dppo's own, whose message is complete."""


def serve(socket: int, file: int) -> None:
    channel = Channel(socket, file)
    _kept.append(channel)  # the rank takes the socket's end for that of the process
    watchdog.send_beats_to(channel)
    (printer := logging.StreamHandler()).setFormatter(logging.Formatter("dppo: warning: %(message)s"))
    logging.getLogger("dppo").addHandler(printer)
    np.random.seed()  # noqa: NPY002 - or all forks would draw the same numbers
    with closing:
        while channel.connection.poll(None):
            try:
                calls: Sequence[Call] | None = channel.receive()
                if calls is None:
                    return
                channel.send([function(*arguments) for function, arguments in calls])
            except (Exception, SystemExit) as error:
                is_ours = isinstance(error, Exception) and type(error).__module__.startswith("dppo.")
                text = "".join(traceback.format_exception(error)).rstrip()
                try:
                    channel.send(Raised(text, error if is_ours else None))  # type: ignore[arg-type]
                except OSError:  # the rank has gone
                    return


def settle(
    folder: str,
    path: Sequence[str],
    import_folders: Sequence[str],
    variables: Mapping[str, str],
    prints_to_stderr: bool,
) -> None:
    """Makes the worker see what its rank sees now."""
    if prints_to_stderr:
        os.dup2(2, 1)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = path
    for import_folder in import_folders:
        plugins.add_import_folder(import_folder)
