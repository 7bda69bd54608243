"""sb3-contrib's RecurrentPPO with dppo's nets: hidden layers, an LSTM and a head, for actor and critic each.

Set-up: DummyVecEnv; two torch threads; fused Adam; no argument checks in torch.distributions; no Monitor
and no logging. It pads each episode of a minibatch to the longest, so its speed depends on their lengths.
"""

import argparse
import itertools
from collections.abc import Sequence

import gymnasium as gym
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from benchmarks.peers import sb3_common
from benchmarks.peers.workload import peer_parser


class HiddenLayers(BaseFeaturesExtractor):
    """Tanh layers before the LSTM, where dppo has them; `net_arch` would put them after it."""

    def __init__(self, observation_space: gym.spaces.Box, hidden: Sequence[int]) -> None:
        widths = [observation_space.shape[0], *hidden]
        super().__init__(observation_space, features_dim=widths[-1])
        self.layers = torch.nn.Sequential()
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.extend([torch.nn.Linear(inputs, outputs), torch.nn.Tanh()])

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


def main() -> None:
    parser = peer_parser(__doc__)
    sb3_common.add_setup_arguments(parser, vec_env="dummy", torch_threads=2)
    parser.add_argument("--onednn", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    torch.backends.mkldnn.enabled = args.onednn
    workload = args.workload
    envs = sb3_common.make_envs(workload, args.vec_env)
    sb3_common.set_up_torch(args.torch_threads)
    network = {
        "features_extractor_class": HiddenLayers,
        "features_extractor_kwargs": {"hidden": workload.hidden},
        "share_features_extractor": False,
        "lstm_hidden_size": workload.memory_size,
        "enable_critic_lstm": True,
        "net_arch": [],
        "optimizer_kwargs": sb3_common.FUSED_ADAM,
    }
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=network, **sb3_common.ppo_arguments(workload))
    sb3_common.time_learning(model, workload)


if __name__ == "__main__":
    main()
