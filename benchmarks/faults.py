"""What runs inside the jobs of benchmarks.kills: an env with a process of its own, and errors of the file system."""

import errno
import json
import os
import subprocess
import sys
from typing import Any

from gymnasium.envs.classic_control import PendulumEnv

import dppo

PLAN = "DPPO_FILE_ERRORS"
"""JSON: the run's folder, the numbers of the calls there that fail, and the file that lists those that did."""
_EVENTS = ("open", "os.rename", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rmdir", "os.fsync")


class ServedPendulum(PendulumEnv):
    """Each action passes through a child process, as it would through an external simulator."""

    def __init__(self) -> None:
        super().__init__()
        self.child: Any = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def step(self, action: Any) -> Any:
        self.child.stdin.write(data := action.tobytes())
        if self.child.stdout.read(len(data)) != data:
            raise ConnectionError("the simulator is gone")
        return super().step(action)

    def close(self) -> None:
        self.child.terminate()
        self.child.wait()


class FileErrors(dppo.Callback):
    """A callback only so that rank 0 builds it before it reads the checkpoint."""

    def __init__(self) -> None:
        self.plan, self.calls = json.loads(os.environ.get(PLAN, "{}")), 0
        if self.plan:
            sys.addaudithook(self._on_event)
            os.fsync = self._audited(os.fsync)

    def _audited(self, fsync: Any) -> Any:
        def audited(descriptor: int) -> None:
            sys.audit("os.fsync", os.readlink(f"/proc/self/fd/{descriptor}"))
            fsync(descriptor)

        return audited

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and str(arguments[0]).startswith(self.plan["folder"] + os.sep):
            self.calls += 1
            if self.calls in self.plan["calls"]:
                code = (errno.ESTALE, errno.EIO)[self.calls % 2]
                with open(self.plan["log"], "a") as log:
                    print(json.dumps({"fault": errno.errorcode[code], "call": event}), file=log)
                raise OSError(code, os.strerror(code), str(arguments[0]))
