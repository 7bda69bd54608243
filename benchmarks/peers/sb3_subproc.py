"""Stable-Baselines3's PPO on waiting envs under SubprocVecEnv, with dppo's batch. It prints its steps a second."""

import sys
import time

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

from benchmarks.waiting_tasks import Waiting


def main() -> None:
    envs, iterations = SubprocVecEnv([Waiting] * 32, start_method="fork"), int(sys.argv[1])
    model = PPO("MlpPolicy", envs, n_steps=64, batch_size=256, n_epochs=6, device="cpu")
    model.learn(2048)
    began = time.perf_counter()
    model.learn(2048 * iterations, reset_num_timesteps=False)
    print(2048 * iterations / (time.perf_counter() - began))
    envs.close()


if __name__ == "__main__":
    main()
