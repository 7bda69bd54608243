"""rsl_rl's PPO on dppo's Joystick: the same terms, and the same physics on two threads.

It gets the networks and settings of Joystick's preset, normalized observations, rewards times the control period as
its own tasks have them, and no log. The rate falls to zero as dppo's does, since rsl_rl's adaptive
schedule learns more slowly here.
"""

import argparse
import contextlib
import io
import json
import math
import os
import time

# NumPy's idle threads would spin against the physics and against torch.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks.peers import walking
from dppo.robots.joystick import Joystick


class Envs(VecEnv):
    def __init__(self, count: int, seed: int) -> None:
        self.env, self.rng = Joystick().make(count, threads=2), np.random.default_rng(seed)
        self.num_envs, self.num_actions, self.device, self.cfg = (
            count,
            self.env.action_space.shape[0],
            "cpu",
            {},
        )
        self.max_episode_length, self.episode_length_buf = self.env.max_episode_steps, torch.zeros(count)
        self.errors: list[tuple[float, float]] = []
        self.obs = self.reset(np.ones(count, bool))

    def reset(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        return self.env.reset(mask, self.rng.integers(2**31, size=self.num_envs))[0]

    def get_observations(self) -> TensorDict:
        return TensorDict(
            {name: torch.from_numpy(values) for name, values in self.obs.items()}, [self.num_envs]
        )

    def step(self, actions: torch.Tensor) -> tuple:
        step = self.env.step(actions.numpy())
        self.errors.append((step.info["velocity_error"].mean(), step.info["yaw_error"].mean()))
        ended = step.terminated | step.truncated
        self.obs = self.reset(ended) if ended.any() else step.obs
        reward = torch.from_numpy((step.reward * self.env.dt).astype(np.float32))
        extras = {"time_outs": torch.from_numpy(step.truncated & ~step.terminated)}
        return self.get_observations(), reward, torch.from_numpy(ended), extras


def settings(options: dict) -> dict:
    network = {
        "class_name": "MLPModel",
        "hidden_dims": options["hidden"],
        "activation": options["activation"],
    }
    network["obs_normalization"] = True
    policy = {
        "class_name": "GaussianDistribution",
        "init_std": math.exp(options["log_std"]),
        "std_type": "log",
    }
    return {
        "num_steps_per_env": options["rollout_steps"],
        "check_for_nan": False,
        "obs_groups": {"actor": ["actor"], "critic": ["actor", "critic"]},
        "actor": network | {"distribution_cfg": policy},
        "critic": dict(network),
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": options["epochs"],
            "num_mini_batches": options["minibatches"],
            "gamma": options["gamma"],
            "lam": options["gae_lambda"],
            "entropy_coef": options["entropy_coef"],
            "learning_rate": options["lr"],
            "schedule": "fixed",
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", type=json.loads, help="dppo's options, as JSON")
    parser.add_argument("--iterations", type=int, help="stop after so many, if it doesn't walk before")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    options = args.options
    torch.set_num_threads(args.threads)
    torch.manual_seed(options["seed"])
    envs, batch = Envs(options["num_envs"], options["seed"]), options["num_envs"] * options["rollout_steps"]
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(envs, settings(options))
    errors, seconds, began = [], [], time.perf_counter()
    for iteration in range(args.iterations or math.ceil(options["steps"] / batch)):
        for group in runner.alg.optimizer.param_groups:
            group["lr"] = options["lr"] * (1 - iteration * batch / options["steps"])
        runner.learn(1)
        errors.append(tuple(np.mean(envs.errors, 0)))
        envs.errors.clear()
        seconds.append(time.perf_counter() - began)
        if walking.walks(errors):
            break
    print(json.dumps(walking.result(errors, seconds, batch)))


if __name__ == "__main__":
    main()
