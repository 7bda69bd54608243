"""A small seeded env that misbehaves on request.

Files in the working directory steer it, so that every launch has the same config:
`slow` slows each step, and `fault` holds "RANK NAME" of a function below for that rank to run.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np

MPI = sys.modules.get("mpi4py.MPI")
RANK = MPI.COMM_WORLD.Get_rank() if MPI and MPI.Is_initialized() else 0
Path(f"pid-{RANK}").write_text(str(os.getpid()))
if Path("worker").exists():  # like the process of an external simulator
    subprocess.Popen(["sleep", "300"], start_new_session=True)


class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, poison=None, value="nan", length=13):
        self.poison, self.value, self.length = poison, float(value), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.normal(size=2).astype(np.float32), 0
        self.doomed = self.np_random.random() < 0.1
        return self.state, {}

    def step(self, action):
        if os.path.exists("slow"):
            time.sleep(0.02)
        if os.path.exists("fault") and (words := Path("fault").read_text().split())[:1] == [str(RANK)]:
            globals()[words[1]]()
        self.age += 1
        self.state = (self.state + 0.1 * action + 0.01 * self.np_random.normal(size=2)).astype(np.float32)
        result = {"observation": self.state, "reward": -float(np.abs(self.state).sum())}
        if self.poison and self.doomed and self.age == 9:
            result[self.poison] = result[self.poison] * 0 + self.value
        return result["observation"], result["reward"], False, self.age >= self.length, {}


def raise_error():
    raise ZeroDivisionError("the simulator broke")


def call_exit():
    sys.exit(0)


def crash():
    ctypes.string_at(0)


def hang_asleep():
    time.sleep(300)


def hang_holding_the_gil():
    ctypes.PyDLL(None).system(b"sleep 300")


def leave_a_thread():
    os.remove("fault")
    threading.Thread(target=hang_asleep).start()


def die_in_mid_write():
    def fsync(descriptor):
        if os.readlink(f"/proc/self/fd/{descriptor}").endswith("state.safetensors"):
            os.ftruncate(descriptor, 100)
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = fsync
