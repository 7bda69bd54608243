"""Stable-Baselines3's PPO with its defaults, on one env under VecNormalize. It prints its final greedy return."""

import argparse
import functools
import json

import gymnasium as gym
from stable_baselines3 import PPO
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
    args = parser.parse_args()
    sb3_common.set_up_torch(1)
    envs = VecNormalize(DummyVecEnv([functools.partial(make, args.env)]))
    network = {"optimizer_kwargs": sb3_common.FUSED_ADAM}
    model = PPO("MlpPolicy", envs, policy_kwargs=network, seed=args.seed, device="cpu").learn(args.steps)
    envs.training = envs.norm_reward = False
    score, _ = evaluate_policy(model, envs, args.episodes, warn=False)
    print(json.dumps({"return": float(score), "steps": model.num_timesteps}))


if __name__ == "__main__":
    main()
