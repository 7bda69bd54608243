"""Short runs whose weights are the same on every x86-64 processor with AVX2.

    python -m tests.reference_runs [default | general-preset | portable] [--record]

It compares their hashes with reference_hashes.toml. `--record` adds this processor to those on which they have held,
or replaces the hashes and the processors after a change that was meant to alter the rounding.
"""

import argparse
import platform
import re
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

import tomli_w

import dppo
from dppo.runs.provenance import processor

FILE = Path(__file__).with_name("reference_hashes.toml")
LIBRARIES = ("torch", "numpy", "scipy", "mujoco", "gymnasium")
ANYTHING = f"{Path(__file__).with_name('toys.py')}:Anything"
COMMON = {"num_envs": 8, "rollout_steps": 16, "epochs": 2, "steps": 384, "preset": False, "device": "cpu"}
COMMON |= {"video": False, "validate_every": 0, "tensorboard": False, "log_level": "error"}
DQN = {"warmup_steps": 50, "epochs": 1, "target_every": 3, "target_rate": 0.3}
CASES = {
    "default": {
        "ppo-hopper": ("Hopper-v5", {"cost_limit": 1, "popart": True, "entropy_coef": 0.01}),
        "ppo-cartpole-lstm": ("CartPole-v1", {"memory": "lstm", "chunk_steps": 8, "overlap": True}),
        "ppo-pendulum-gru": (
            "Pendulum-v1",
            {"memory": "gru", "activation": "elu", "lr_schedule": "adaptive"},
        ),
        "ppo-joystick": ("Joystick", {"num_envs": 16, "steps": 512, "env_kwargs": {"terrain": "rough"}}),
        "ppo-reach": ("Reach", {"num_envs": 16, "steps": 512}),
        "a2c-masks": (ANYTHING, {"algo": "a2c", "epochs": 1, "env_kwargs": {"masks": True}, "frames": 2}),
        "double-dqn-acrobot": ("Acrobot-v1", DQN | {"algo": "double-dqn", "popart": True}),
        "sarsa-frozen-lake": ("FrozenLake-v1", DQN | {"algo": "sarsa", "exploration": "boltzmann"}),
        "sac": ("Pendulum-v1", {"algo": "sac", "epochs": 1, "warmup_steps": 250, "replay_batch": 40}),
        "td3": ("Pendulum-v1", {"algo": "td3", "epochs": 1, "warmup_steps": 250, "replay_batch": 40}),
        "cnn-gelu": (ANYTHING, {"env_kwargs": {"obs": "robot"}, "cnn_features": 32, "activation": "gelu"}),
        "users-loss": ("Pendulum-v1", {"algo": f"{Path(__file__).parents[1]}/examples/awr.py:Awr"}),
    },
    "general-preset": {
        "ppo-hopper": ("Hopper-v5", {"preset": True}),
        "ppo-half-cheetah": ("HalfCheetah-v5", {"preset": True}),
    },
    "portable": {
        "cnn": (
            ANYTHING,
            {"env_kwargs": {"obs": "robot"}, "memory": "gru", "cnn_features": 32, "kernels": False},
        ),
        "beta-layer-norm": (
            "Pendulum-v1",
            {"distribution": "beta", "layer_norm": True, "activation": "gelu"},
        ),
        "option-critic-icm": ("CartPole-v1", {"algo": "option-critic", "curiosity": "icm"}),
    },
}


def versions():
    return {name: metadata.version(name) for name in LIBRARIES} | {"libc": " ".join(platform.libc_ver())}


def pinned_versions():
    pins = dict(re.findall(r"^(\S+)==(\S+)", FILE.parents[1].joinpath("constraints.txt").read_text(), re.M))
    return {name: pins[name] for name in LIBRARIES}


def releases(found):
    """Without the tags of builds, such as +cpu, which a pin leaves open."""
    return {name: found[name].partition("+")[0] for name in LIBRARIES}


def hashes(group):
    with tempfile.TemporaryDirectory() as folder:
        common = COMMON | {"portable": group == "portable"}
        return {
            name: dppo.train(env, out=Path(folder, name), **common | options).weights_sha256
            for name, (env, options) in CASES[group].items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=CASES, default="default")
    parser.add_argument("--record", nargs="?", const=processor(), metavar="PROCESSOR")
    args = parser.parse_args()
    found = hashes(args.group)
    saved = tomllib.loads(FILE.read_text()) if FILE.exists() else {}
    known = saved.get(args.group, {"hashes": {}})
    differing = [name for name in found if found[name] != known["hashes"].get(name)]
    if args.record:
        processors = sorted({args.record, *(() if differing else known["processors"])})
        saved |= {"versions": versions(), args.group: {"processors": processors, "hashes": found}}
        FILE.write_text(tomli_w.dumps(saved))
    elif differing:
        sys.exit(
            f"other hashes than the reference on {processor()} with {versions()}: {', '.join(differing)}"
        )
    print(f"{len(found)} hashes {'are new' if differing else 'hold'}")


if __name__ == "__main__":
    main()
