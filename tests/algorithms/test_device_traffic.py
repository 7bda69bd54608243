"""What would cross from a GPU to the host. Every way in which torch reads a tensor is counted, on the CPU."""

from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

from dppo.algorithms.dqn import Dqn
from dppo.algorithms.replay_batches import drills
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
            rig.algorithm.learn(rollouts, 0.0)
        return reads.seen

    few, many = traffic(1), traffic(3)
    more = many["steps"] - few["steps"]
    assert more > 0
    assert many - few == {"steps": more, "cpu": more}


@pytest.mark.parametrize("algo", ["dqn", "double-dqn", "sarsa"])
def test_targets_on_the_device_are_those_of_the_host(algo):
    rig = Rig("Taxi-v4", algo=algo, warmup_steps=0, epochs=1, popart=True, max_episode_steps=3, lr=0.05)
    rig.iterate(3)
    agent, shard = rig.algorithm, rig.shards[0]
    for drill in drills(rig.bodies, 0, 0, agent.batches(shard, shard.replay), False):
        expected = agent._output_targets(0, drill)
        assert agent._targets_on_device(0, drill).numpy() == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_a_subclass_with_targets_of_its_own_loses_its_parents_shortcut():
    class Pessimist(Dqn):
        def next_values(self, body, drill):
            return super().next_values(body, drill) - 1

    assert Pessimist.bootstrap is None
    assert Dqn.bootstrap is not None
