"""What would cross from a GPU to the host. Every way in which torch reads a tensor is counted, on the CPU."""

from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

from dppo.optim.learner import Learner
from tests.support import Rig, toy

READS = {
    "cpu",
    "item",
    "tolist",
    "nonzero",
    "masked_select",
    "unique",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
}
DQN = {"algo": "dqn", "warmup_steps": 0, "replay_batch": 8}
CASES = {
    "ppo": ("Pendulum-v1", {"target_kl": None, "value_clip": 0.2, "popart": True}),
    "squashed": ("Pendulum-v1", {"distribution": "squashed", "entropy_coef": 0.01}),
    "beta": ("Pendulum-v1", {"distribution": "beta"}),
    "masks": ("Taxi-v4", {}),
    "memory": ("CartPole-v1", {"memory": "lstm", "chunk_steps": 3, "critic_lr": 1e-3}),
    "images": (toy("Anything"), {"env_kwargs": {"obs": "robot"}, "cnn_channels": [2], "cnn_features": 4}),
    "constraint": ("Hopper-v5", {"cost_limit": 1}),
    "option-critic": ("CartPole-v1", {"algo": "option-critic"}),
    "dqn": ("CartPole-v1", DQN),
    "double-dqn": ("Taxi-v4", DQN | {"algo": "double-dqn"}),
    "sarsa": ("CartPole-v1", {"algo": "sarsa", "warmup_steps": 0, "max_episode_steps": 2, "epochs": 1}),
    **{
        name: ("CartPole-v1", {"curiosity": name}) for name in ("icm", "micm", "disagreement", "rnd", "ndigo")
    },
}


class Reads(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        indices = () if name not in ("__getitem__", "__setitem__") else args[1]
        indices = indices if isinstance(indices, tuple) else (indices,)
        if name in READS or any(getattr(index, "dtype", None) is torch.bool for index in indices):
            self.seen[name] += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("case", CASES)
def test_a_gradient_step_reads_the_device_only_for_the_reduction(case, monkeypatch):
    env, options = CASES[case]
    step = Learner.step

    def traffic(minibatches):
        rig = Rig(env, **options, numpy_path=False, minibatches=minibatches, shards=2)
        rig.iterate()
        rollouts, reads = rig.algorithm.collect(), Reads()

        def counted(*args):
            reads.seen["steps"] += 1
            return step(*args)

        with monkeypatch.context() as patch, reads:
            patch.setattr(Learner, "step", counted)
            rig.algorithm.iterate(rollouts, 0.0)
        return reads.seen

    few, many = traffic(1), traffic(3)
    more = many["steps"] - few["steps"]
    assert more > 0
    assert many - few == {"steps": more, "cpu": more}
