"""What Stable-Baselines3, sb3-contrib and SBX share: envs, PPO's arguments and the timed loop."""

import argparse
import functools
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize

from benchmarks import tasks
from benchmarks.peers.workload import AnyWorkload, Stopwatch, Workload

# Faster than the default Adam on a CPU, with the same maths.
FUSED_ADAM = {"eps": 1e-5, "fused": True}


class _Laps(BaseCallback):
    def __init__(self, stopwatch: Stopwatch) -> None:
        super().__init__()
        self._stopwatch = stopwatch
        self._done = False

    def _on_rollout_start(self) -> None:
        # No hook follows learning, so an iteration ends where the next one starts.
        if self.num_timesteps:
            self._stopwatch.lap()
            self._done = self._stopwatch.done

    def _on_step(self) -> bool:
        return not self._done


def add_setup_arguments(parser: argparse.ArgumentParser, vec_env: str, torch_threads: int) -> None:
    parser.add_argument("--vec-env", choices=("dummy", "subproc"), default=vec_env)
    parser.add_argument("--torch-threads", type=int, default=torch_threads)


def set_up_torch(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.distributions.Distribution.set_default_validate_args(False)


def make_envs(workload: AnyWorkload, vec_env: str) -> VecEnv:
    _, colon, name = workload.env.partition(":")
    factory = getattr(tasks, name) if colon else functools.partial(gym.make, workload.env)
    factories = [factory] * workload.num_envs
    envs = DummyVecEnv(factories) if vec_env == "dummy" else SubprocVecEnv(factories, start_method="fork")
    return normalized(envs, workload)


def normalized(envs: VecEnv, workload: AnyWorkload) -> VecEnv:
    return VecNormalize(envs, norm_obs=workload.normalize_obs, norm_reward=True, gamma=workload.gamma)


def ppo_arguments(workload: Workload) -> dict[str, Any]:
    return {
        "n_steps": workload.rollout_steps,
        "batch_size": workload.minibatch_size,
        "n_epochs": workload.epochs,
        "learning_rate": workload.lr,
        "gamma": workload.gamma,
        "gae_lambda": workload.gae_lambda,
        "clip_range": workload.clip,
        "vf_coef": workload.value_coef,
        "ent_coef": workload.entropy_coef,
        "max_grad_norm": workload.max_grad_norm,
        "seed": workload.seed,
        "device": "cpu",
    }


def time_learning(model: BaseAlgorithm, workload: AnyWorkload) -> None:
    stopwatch = Stopwatch(workload)
    model.learn(10**9, callback=_Laps(stopwatch), log_interval=None)
    model.env.close()
    stopwatch.report()
