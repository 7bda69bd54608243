"""rsl_rl's PPO on the tensor env of examples/tensor_pucks.py, with dppo's settings and no log."""

import argparse
import contextlib
import io
import json

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks.peers.rsl_rl_joystick import settings
from benchmarks.peers.workload import Stopwatch, Workload
from examples.tensor_pucks import Pucks


class Envs(VecEnv):
    def __init__(self, count: int, device: str) -> None:
        self.env, self.num_envs, self.num_actions, self.device = Pucks(count, 0, device), count, 2, device
        self.max_episode_length, self.episode_length_buf = self.env.max_episode_steps, self.env.steps
        self.cfg = {}
        self.env.reset(torch.ones(count, dtype=torch.bool, device=device), None)

    def get_observations(self) -> TensorDict:
        return TensorDict({"actor": self.env.state}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple:
        step = self.env.step(actions.clamp(-1, 1))
        self.env.reset(ended := step.terminated | step.truncated, None)
        return self.get_observations(), step.reward, ended, {"time_outs": step.truncated & ~step.terminated}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", type=json.loads, help="dppo's options, as JSON")
    options = parser.parse_args().options
    config = settings(options, "fixed") | {"obs_groups": {"actor": ["actor"], "critic": ["actor"]}}
    device = "cuda:0" if options["device"] == "cuda" else "cpu"
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(Envs(options["num_envs"], device), config, device=device)
    stopwatch = Stopwatch(Workload("", num_envs=options["num_envs"], rollout_steps=options["rollout_steps"]))
    while not stopwatch.done:
        runner.learn(1)  # it ends by reading its losses, so the device is idle
        stopwatch.lap()
    stopwatch.report()


if __name__ == "__main__":
    main()
