"""Every feature that has state. As a script, it trains them all on whatever ranks it was started on."""

import contextlib
import json
import re
import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parent.parent))

from dppo.envs.checks import independence
from dppo.envs.workers import server
from dppo.envs.workers.batch import Workers
from dppo.launch import assembly, job
from tests.envs.reading import env, ordinary
from tests.fake_gpu import FakeGpu
from tests.support import (
    ROOT,
    agent_toy,
    allowing_unread_options,
    tensor_toy,
    toy,
    train_tiny,
    without_sentinels,
)

ANYTHING = toy("Anything")
CACHE = {"curiosity_cache": 54, "curiosity_cache_refresh": 36, "curiosity_cache_batch": 18}
EVERYTHING = {"memory": "gru", "memory_size": 8, "cost_limit": 1, "curiosity": "rnd", "popart": True}
DQN = {"algo": "dqn", "warmup_steps": 50, "replay_size": 60, "replay_batch": 7, "target_every": 3}
PUCKS, TENSORS = (
    f"{ROOT}/examples/tensor_pucks.py:Pucks(length=5)",
    {"kernels": False, "cnn_channels": [2], "cnn_features": 4},
)
SAC = {"algo": "sac", "epochs": 1, "minibatches": 1, "warmup_steps": 50, "replay_size": 60, "replay_batch": 7}
GOALS = {"her": True, "n_steps": 2}
SARSA = {"algo": "sarsa", "epochs": 1}
BODIES, TRUNK = (
    [toy("Anything(obs='robot')"), toy("Anything(masks=True)"), toy("Counter")],
    {"hidden": [8, 8]},
)
CASES = {
    "batched-mujoco": ("Hopper-v5", {"validate_every": 80, "validation_episodes": 2}),
    "lagged-mujoco-fields": ("Ant-v5", {"max_episode_steps": 20}),
    "mujoco-through-the-adapter": ("Hopper-v5", {"batched_physics": False, "cost_limit": 1}),
    "robot-with-everything": (
        f"{ROOT}/tests/robot_toys.py:Everything",
        {"cost_limit": 53, "multiplier_init": 1, "validate_every": 80, "validation_episodes": 2},
    ),
    "robot-reset-between-rollouts": (
        f"{ROOT}/tests/robot_toys.py:Everything",
        {"reset_mode": "rollout", "env_kwargs": {"episode_seconds": 0.1}, "memory": "gru", "steps": 100},
    ),
    "action-that-reads-positions": (f"{ROOT}/tests/robot_toys.py:Looking", {}),
    "robot-with-a-goal": (
        "Reach",
        {"env_kwargs": {"sparse": True, "episode_seconds": 0.4, "tolerance": 0.4}},
    ),
    "biped": (
        "Joystick",
        {
            "env_kwargs": {
                "model": "humanoid",
                "episode_seconds": 0.2,
                "terrain": "stairs",
                "events.shove.every": 0.04,
                "events.shove.after_steps": 70,
                "actions.joints.smoothing": 0.03,
                "observations.gyro.delay": [0, 0.06],
                "observations.gravity.bias": 0.1,
                "rewards.guide.weight": [[10, -1], [150, 0]],
            }
        },
    ),
    "lift": ("Lift", {"env_kwargs": {"episode_seconds": 0.4}}),
    "track": ("Track", {"env_kwargs": {"clip_seconds": 1, "terminations.strayed.height": 0.012}}),
    "staggered": ("HalfCheetah-v5", {"stagger": True, "max_episode_steps": 6, "cost_limit": 1}),
    "mask-from-a-method": (env("MaskMethod"), {}),
    "mask-in-the-observation": (env("MaskInObservation"), DQN),
    "generator-seeded-by-dppo": (env("NeverSeeds"), {}),
    "diverging-physics": (env("kicked"), {}),
    "best-by-success": (env("Game"), {"best_metric": "success", "validate_every": 40, "reward_clip": 1}),
    "cost-per-step": (env("Treadmill"), {"cost_limit": 0.2, "cost_per": "step"}),
    "rows-spanning-the-stop": ("CartPole-v1", {"log_every": 120, "tensorboard": True}),
    "adaptive-rate-and-kl-stop": (
        "Pendulum-v1",
        {"lr_schedule": "adaptive", "target_kl": 1e-3, "epochs": 4, "lr": 0.01},
    ),
    "rmsprop-shared": ("CartPole-v1", {"optimizer": "rmsprop", "shared_network": True, "value_clip": 0.1}),
    "recomputed-per-minibatch": (
        "CartPole-v1",
        {"recompute_advantages": True, "normalize_advantages": "minibatch"},
    ),
    "per-shard-no-critic": (
        "CartPole-v1",
        {"normalize_advantages": "shard", "critic": False, "reward_scaler": "reward"},
    ),
    "more-minibatches-than-a-shard-has": ("CartPole-v1", {"minibatches": 12}),
    "state-dependent-sigma": (
        "Pendulum-v1",
        {"state_dependent_std": True, "sigma_penalty": 0.1, "entropy_coef": 0.1},
    ),
    "torch-path": ("Pendulum-v1", {"kernels": False}),
    "beta": ("Pendulum-v1", {"distribution": "beta", "activation": "elu", "layer_norm": True}),
    "squashed-feature-norm": ("Pendulum-v1", {"distribution": "squashed", "feature_norm": True}),
    "nested-spaces": (ANYTHING, {"env_kwargs": {"obs": "nested", "action": "nested"}}),
    "one-of": (ANYTHING, {"env_kwargs": {"obs": "one_of", "action": "one_of"}}),
    "images-and-critic-keys": (
        ANYTHING,
        {"env_kwargs": {"obs": "robot"}, "critic_keys": "secret", "frames": 2, "center_images": True},
    ),
    "masks-and-embedding": (ANYTHING, {"env_kwargs": {"obs": "many", "masks": True}}),
    "gru": (ANYTHING, {"memory": "gru", "chunk_steps": 3, "recompute_advantages": True}),
    "lstm-shared": (ANYTHING, {"memory": "lstm", "chunk_steps": 4, "shared_network": True}),
    "recurrent-window": (ANYTHING, {"frames": 3, "frame_encoder": "lstm"}),
    "resets-between-rollouts": (ANYTHING, {"reset_mode": "rollout", "memory": "gru"}),
    "users-encoder-and-optimizer": (ANYTHING, {"encoder": toy("Encoder"), "optimizer": "torch.optim:AdamW"}),
    "wrappers": ("CartPole-v1", {"wrappers": ["FrameStackObservation(stack_size=2)"]}),
    "env-with-state": (toy("SavedCurriculum"), {"env_kwargs": {"length": 99}, "max_episode_steps": 5}),
    "env-with-plain-state": (ordinary("Scholar"), {"validate_every": 80, "validation_episodes": 2}),
    "normalizing-wrappers": (ordinary("normalized"), {"validate_every": 80, "validation_episodes": 2}),
    "wild-readings": (ordinary("Echo(dropouts=0.03)"), {}),
    "large-readings": (ordinary("Echo(centre=1.7e9, spread=30, dtype='float64')"), SAC),
    "her-with-info-and-endings": (ordinary("in_decimetres(ends=True)"), SAC | GOALS),
    "feasibility-trials": (
        ordinary("Gamble"),
        {"cost_limit": 7, "validate_every": 80, "validation_episodes": 2},
    ),
    "batched-env-replayed": (toy("Cue"), {"rollout_steps": 7}),
    "batched-env-with-state": (toy("Budget"), {}),
    "native-vector-env": (toy("native_cartpole"), {}),
    **{
        f"vector-{mode}": (
            toy("vector"),
            {"env_kwargs": {"mode": mode, "make": "Anything", "masks": True}, "memory": "gru"},
        )
        for mode in ("NEXT_STEP", "SAME_STEP", "DISABLED")
    },
    "constraint-with-memory": (ANYTHING, {"cost_limit": 1, "memory": "lstm", "pid_delay": 2}),
    "two-constraints-popart": (
        ANYTHING,
        {
            "cost_limit": [1, 0],
            "cost_keys": ["cost", "parts/heat"],
            "cost_critic": [True, False],
            "popart": True,
        },
    ),
    "focops": (ANYTHING, {"algo": "focops", "env_kwargs": {"action": "nested"}} | EVERYTHING),
    "focops-overlap": (
        "Hopper-v5",
        {"algo": "focops", "cost_limit": 0.1, "cost_per": "step", "overlap": True},
    ),
    "p3o": (
        ANYTHING,
        EVERYTHING | {"algo": "p3o", "cost_limit": [1, 50], "cost_keys": ["cost", "parts/heat"]},
    ),
    "constraint-with-rare-episodes": (toy("Counter"), {"env_kwargs": {"length": 15}, "cost_limit": 5}),
    "a2c-own-critic-optimizer": (
        ANYTHING,
        {"algo": "a2c", "epochs": 1, "advantage": "nstep", "critic_lr": 0.01, "critic_steps": 2} | EVERYTHING,
    ),
    "a2c-adaptive-rate": (
        "Pendulum-v1",
        {"algo": "a2c", "epochs": 1, "minibatches": 1, "lr_schedule": "adaptive"},
    ),
    "whole-episodes-with-sigma": (
        "Pendulum-v1",
        {"whole_episodes": True, "max_episode_steps": 12, "lr": 0.01},
    ),
    "memory-in-torch": (ANYTHING, {"memory": "gru", "kernels": False}),
    "a3c": ("CartPole-v1", {"algo": "a3c", "epochs": 1}),
    "reinforce": (
        "CartPole-v1",
        {"algo": "reinforce", "epochs": 1, "critic": False, "normalize_advantages": "episode"},
    ),
    "reinforce-with-everything": (ANYTHING, {"algo": "reinforce", "epochs": 1} | EVERYTHING),
    "option-critic": (
        ANYTHING,
        {"algo": "option-critic", "deliberation_cost": 0.1, "env_kwargs": {"masks": True}} | EVERYTHING,
    ),
    "option-critic-a2c": ("Pendulum-v1", {"algo": "option-critic", "option_loss": "a2c", "epochs": 1}),
    "dqn": ("CartPole-v1", DQN | {"target_rate": 0.5, "popart": True}),
    "double-dqn-with-everything": (
        toy("Anything(obs='robot', masks=True)"),
        DQN
        | EVERYTHING
        | {"algo": "double-dqn", "memory": None, "frames": 3, "frame_encoder": "gru", "center_images": True},
    ),
    "dqn-shared-curiosity": (ANYTHING, DQN | {"curiosity": "icm", "curiosity_encoder": "shared"}),
    "dqn-steps-that-only-reset": (toy("vector(mode='NEXT_STEP', make='Anything')"), DQN),
    "sarsa": (ANYTHING, SARSA | {"n_steps": 2, "exploration_unit": "episodes", "exploration_length": 20}),
    "sarsa-boltzmann": (
        ANYTHING,
        SARSA | {"exploration": "boltzmann", "cost_limit": 1, "feature_norm": True},
    ),
    "sac": ("Hopper-v5", SAC | {"cost_limit": 1, "multiplier_init": 1, "max_episode_steps": 9}),
    "sac-with-everything": (
        toy("Anything(obs='robot', action='small_int', goal=True)"),
        SAC
        | GOALS
        | {"critic_keys": "secret", "frames": 2, "curiosity": "icm", "cnn_channels": [2], "cnn_features": 4},
    ),
    "td3": ("Pendulum-v1", SAC | {"algo": "td3", "overlap": True, "critic_lr": 0.01, "twin_critics": False}),
    "td3-her": (
        "Reach",
        SAC | GOALS | {"algo": "td3", "env_kwargs": {"sparse": True, "episode_seconds": 0.2}},
    ),
    "dqn-her": (toy("Anything(goal=True)"), DQN | GOALS | {"frames": 2}),
    "bodies-sac": (["Pendulum-v1", "Hopper-v5"], TRUNK | SAC | {"steps": 320}),
    "symmetry": (
        "Joystick",
        {"symmetry": True, "env_kwargs": {"episode_seconds": 0.2}, "num_envs": 6, "steps": 192},
    ),
    "symmetry-of-choices": (toy("Anything(masks=True, mirror=True)"), {"symmetry": True, "overlap": True}),
    "distill": (ANYTHING, {"algo": "distill", "teacher": "gru", "memory": "lstm"}),
    "distill-blind-robot": (
        f"{ROOT}/tests/robot_toys.py:Everything",
        {"algo": "distill", "teacher": "robot-with-everything", "env_kwargs": {"teacher_only": "scan"}},
    ),
    "bodies-ppo": (
        BODIES,
        TRUNK
        | EVERYTHING
        | {
            "steps": 480,
            "validate_every": 240,
            "validation_episodes": 2,
            "cost_limit": 20,
            "multiplier_init": 1,
        },
    ),
    "bodies-a2c": (["CartPole-v1", "Pendulum-v1"], TRUNK | {"algo": "a2c", "epochs": 1, "steps": 320}),
    "bodies-dqn-heads": (["CartPole-v1", "Acrobot-v1"], TRUNK | DQN | {"popart": True, "steps": 320}),
    "bodies-dqn-concat": (BODIES, TRUNK | DQN | {"multi_task": "concat", "steps": 480}),
    "several-agents": (
        BODIES,
        TRUNK | SARSA | {"agents": list("aba"), "exploration_clock": "body", "steps": 480},
    ),
    "mappo": (
        agent_toy("Shifts(masks=True, clock=1e9)"),
        {
            "memory": "gru",
            "frames": 2,
            "cost_limit": 9,
            "popart": True,
            "stagger": True,
            "max_episode_steps": 6,
        },
    ),
    "mappo-in-torch": (agent_toy("Saved(images=True)"), TENSORS | {"overlap": True, "memory": "lstm"}),
    "ippo": (
        agent_toy("Counting"),
        {
            "centralized_critic": False,
            "agent_groups": ["separate"],
            "reset_mode": "rollout",
            "validate_every": 80,
        },
    ),
    "overlap": ("Hopper-v5", {"overlap": True, "validate_every": 80, "validation_episodes": 2}),
    "overlap-with-everything": (ANYTHING, {"overlap": True, "env_kwargs": {"masks": True}} | EVERYTHING),
    "overlap-in-torch": (ANYTHING, {"overlap": True, "algo": "option-critic", "memory": "lstm"}),
    "overlap-with-whole-episodes": (ANYTHING, {"overlap": True, "algo": "reinforce", "epochs": 1}),
    "overlap-dqn": (["CartPole-v1", "Acrobot-v1"], TRUNK | DQN | {"overlap": True, "steps": 320}),
    "robots-in-one-simulator": (
        f"{ROOT}/tests/robot_toys.py:Everything",
        {"num_envs": 7, "steps": 224, "cost_limit": 51},
    ),
    "independent-batch-replayed": (toy("Drift"), {}),
    "independent-batch-with-state": (toy("SavedDrift"), {"reset_mode": "rollout"}),
    "tensor-env": (PUCKS, {"validate_every": 80, "validation_episodes": 2}),
    "tensor-path": (PUCKS, TENSORS | EVERYTHING | {"overlap": True, "normalize_advantages": "minibatch"}),
    "tensor-path-replayed": (tensor_toy("Seeded(choices=3)"), TENSORS | {"frames": 2, "cost_limit": 1}),
    "tensor-path-reset-between-rollouts": (tensor_toy("Seeded"), TENSORS | {"reset_mode": "rollout"}),
    "tensor-path-dqn": (tensor_toy("Seeded(choices=3)"), TENSORS | DQN | {"frames": 2}),
    "tensor-path-sac": (PUCKS, TENSORS | SAC),
    "rsl-rl-replayed": (tensor_toy("VecEnv"), TENSORS),
    "rsl-rl-with-state": (tensor_toy("SavedVecEnv(gives_finals=True)"), TENSORS),
    "rsl-rl-staggered": (tensor_toy("SavedVecEnv"), TENSORS | {"stagger": True}),
    "curriculum": (toy("Levels"), {"callbacks": [toy("Promotion")]}),
    "users-algorithm": ("CartPole-v1", {"algo": f"{ROOT}/examples/awr.py:Awr(temperature=2)"}),
    **{
        f"users-loss-{name.lower()}": (
            "Pendulum-v1",
            {"algo": f"{ROOT}/tests/algorithms/test_own_losses.py:{name}"},
        )
        for name in ("ShardStatistics", "Smooth", "Picky", "Adaptive")
    },
    "users-network": (
        "CartPole-v1",
        DQN | {"algo": f"{ROOT}/tests/algorithms/test_own_networks.py:ModelledDqn"},
    ),
    "tqc": ("Pendulum-v1", SAC | {"algo": f"{ROOT}/examples/tqc.py:TQC(quantiles=5, dropped=1)"}),
    "gail": ("Pendulum-v1", {"algo": f"{ROOT}/examples/gail.py:GAIL(file='FOLDER/expert.npz')"}),
    "users-buffer": (ANYTHING, {"algo": f"{ROOT}/examples/replay_awr.py:ReplayAwr(capacity_per_env=20)"}),
    **{
        f"curiosity-{name}": (ANYTHING, {"curiosity": name, "curiosity_hidden": [8]} | CACHE | options)
        for name, options in {
            "icm": {
                "curiosity_encoder": "shared",
                "curiosity_features": "both",
                "memory": "gru",
                "cost_limit": 1,
            },
            "micm": {
                "micm_reward": "random",
                "curiosity_memory": "lstm",
                "chunk_steps": 3,
                "curiosity_critic": False,
            },
            "disagreement": {"curiosity_cache_mode": "pass", "curiosity_scaler": "batch", "popart": True},
            "rnd": {"env_kwargs": {"obs": "robot"}, "curiosity_final_weight": 0, "reset_mode": "rollout"},
            "ndigo": {"env_kwargs": {"obs": "nested", "action": "nested"}, "chunk_steps": 4},
        }.items()
    },
}


@contextlib.contextmanager
def in_two_workers():
    """Every env that can. One server forks them all, and has loaded torch, as the toys would each time."""

    def choose(factory, *_):
        return Workers(2 * (not factory.is_batched and factory.steps_singly))

    with (
        mock.patch.object(assembly, "choose_workers", choose),
        mock.patch.object(server, "_START", "import torch" + server._START),
        mock.patch.object(job, "Server"),
    ):
        yield
    server.Server.stop()


def train_all(folder, device, only="", with_workers=False, **launch):
    """A teacher is an earlier case. It is always the one that was trained whole."""
    # Every operation is slow on the fake GPU, so it makes fewer of each.
    own = (
        {"shards": 2, "epochs": 1, "device": "cuda"} if device == "fake" else {"shards": 3, "device": device}
    )
    brief_check = mock.patch.object(independence, "_STEPS", 10)  # it has its own tests
    with (
        brief_check,
        in_two_workers() if with_workers else contextlib.nullcontext(),
        without_sentinels(),
        allowing_unread_options(),
        FakeGpu() if device == "fake" else contextlib.nullcontext(),
    ):
        for name, (task, options) in CASES.items():
            teacher = (
                {"teacher": Path(folder).with_name("whole") / options["teacher"]}
                if "teacher" in options
                else {}
            )
            if "FOLDER" in options.get("algo", ""):
                options = options | {"algo": options["algo"].replace("FOLDER", str(Path(folder).parent))}
            if re.search(only, name):
                train_tiny(task, Path(folder, name), **own | options | teacher | launch)


if __name__ == "__main__":
    train_all(sys.argv[1], **json.loads(sys.argv[2]))
