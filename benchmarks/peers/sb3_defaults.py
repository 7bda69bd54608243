"""Stable-Baselines3 with its defaults on one core: PPO under VecNormalize, or SAC. It prints its final return."""

import argparse
import functools
import json
import math
import time

import gymnasium as gym
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks import tasks
from benchmarks.peers import sb3_common


def make(env: str) -> gym.Env:
    return gym.wrappers.FlattenObservation(tasks.plain_env(env))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    for name in ("steps", "seed", "episodes"):
        parser.add_argument(name, type=int)
    parser.add_argument("--sac", action="store_true")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop training after so long")
    args = parser.parse_args()
    sb3_common.set_up_torch(1)
    envs = VecNormalize(
        DummyVecEnv([functools.partial(make, args.env)]), norm_obs=not args.sac, norm_reward=not args.sac
    )
    network = {"optimizer_kwargs": sb3_common.FUSED_ADAM}
    model = (SAC if args.sac else PPO)("MlpPolicy", envs, policy_kwargs=network, seed=args.seed, device="cpu")
    began = time.monotonic()
    model.learn(args.steps, callback=lambda *_: time.monotonic() - began < args.seconds)
    seconds = round(time.monotonic() - began, 1)
    envs.training = envs.norm_reward = False
    score, _ = evaluate_policy(model, envs, args.episodes, warn=False)
    print(json.dumps({"return": float(score), "steps": model.num_timesteps, "seconds": seconds}))


if __name__ == "__main__":
    main()
