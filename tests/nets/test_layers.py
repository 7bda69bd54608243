import numpy as np
import pytest
import torch

from dppo.maths.moments import Moments
from dppo.nets.memory import Memory
from dppo.nets.normalizers import FeatureNorm, Normalizer
from tests.support import Rig, toy


@pytest.mark.parametrize(("kind", "reference"), [("gru", torch.nn.GRU), ("lstm", torch.nn.LSTM)])
def test_memory_is_torchs_and_forgets_at_an_episodes_start(kind, reference):
    torch.manual_seed(0)
    memory, expected, x = Memory(kind, 3, 4), reference(3, 4), torch.randn(5, 2, 3)
    order = torch.arange(16).view(4, 4)[[0, 1, 3, 2]].flatten() if kind == "lstm" else torch.arange(12)
    ours = [
        memory.from_input.weight,
        memory.from_state.weight,
        memory.from_input.bias,
        memory.from_state.bias,
    ]
    for own, theirs in zip(ours, expected.parameters(), strict=True):
        own.data = theirs.data[order]
    starts = torch.zeros(5, 2, dtype=torch.bool)
    starts[0], starts[3, 1] = True, True
    outputs = memory(x, torch.randn(2, memory.state_size), starts)[..., :4]
    torch.testing.assert_close(outputs[:, 0], expected(x)[0][:, 0])
    torch.testing.assert_close(outputs[3:, 1], expected(x[3:])[0][:, 1])


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize(("steps", "width"), [(1, 1), (6, 3)])
def test_the_numpy_recurrence_matches_autograd_through_resets(kind, steps, width):
    torch.manual_seed(0)
    memory, x = Memory(kind, 3, 4), torch.randn(steps, width, 3, requires_grad=True)
    memory.from_state.bias.data.normal_()
    memory.uses_kernel = True
    first, starts = torch.randn(width, memory.state_size), torch.rand(steps, width) < 0.3
    gates = torch.nn.functional.linear(x, memory.from_input.weight, memory.from_input.bias)
    fast, plain = memory(x, first, starts), memory.unrolled(gates, first, (~starts).float())
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.cos().sum(), [x, *memory.parameters()]) for y in (fast, plain))
    )


def test_the_normalizer_standardizes_by_all_that_it_has_seen():
    normalizer, samples = Normalizer(1), np.array([[1.0], [3], [8]])
    for part in (samples[:2], samples[:0], samples[2:]):
        normalizer.absorb(Moments.of(part))
    assert normalizer(torch.tensor([8.0])).item() == pytest.approx(4 / samples.std())


def test_feature_norm_standardizes_the_last_rollouts_features():
    rig = Rig("CartPole-v1", feature_norm=True, lr=0, normalize_obs=False, shards=2)
    inputs = [buffer.inputs["vector"][: len(buffer.actions), 0] for buffer in rig.buffers(rig.iterate())]
    linear, norm = rig.model.towers["actor"].mlp.layers[:2]
    features = linear(torch.cat(inputs))
    assert isinstance(norm, FeatureNorm)
    torch.testing.assert_close(
        norm(features), (features - features.mean(0)) / (features.var(0, False) + 1e-3).sqrt()
    )


def test_only_critics_see_the_critics_keys():
    rig = Rig(toy("Anything"), env_kwargs={"obs": "robot"}, critic_keys=["secret"], cnn_features=4)
    inputs = rig.model.prepare(rig.group.env.obs)
    policy, values = rig.model(inputs)
    changed, other_values = rig.model(inputs | {"critic_vector": inputs["critic_vector"] + 1})
    assert torch.equal(policy.outputs, changed.outputs)
    assert not torch.equal(values["reward"], other_values["reward"])


@pytest.mark.parametrize("kernels", [True, False])
def test_no_kernels_leaves_only_torchs_own_operations(kernels):
    rig = Rig("CartPole-v1", memory="gru", curiosity="ndigo", kernels=kernels)
    memories = [
        m for net in (rig.model, rig.streams[1].networks) for m in net.modules() if isinstance(m, Memory)
    ]
    assert len(memories) >= 3
    for memory in memories:
        states = memory(torch.ones(2, 1, memory.from_input.in_features), torch.zeros(1, memory.state_size))
        assert ("Recurrence" in repr(states.grad_fn.next_functions)) == kernels


def test_a_target_networks_memory_runs_on_the_kernel_too():
    rig = Rig("CartPole-v1", algo="dqn", warmup_steps=0, frames=2, frame_encoder="gru")
    (memory,) = (
        part for part in rig.algorithm.target_models[rig.bodies[0]].modules() if isinstance(part, Memory)
    )
    assert memory.uses_kernel


def test_centered_images_are_less_each_pixels_mean_in_every_tower_and_frame():
    options = {"center_images": True, "frames": 2, "cnn_channels": [2], "cnn_features": 4}
    rig = Rig(toy("Anything(obs='robot')"), **options)
    (rollout,) = rig.iterate()
    (name,) = rig.model.towers["actor"].encoder.centerings
    windows = rollout.obs[name][:-1].reshape(-1, *rollout.obs[name].shape[2:])
    expected = (windows - windows[:, -1].mean(0)) * 4 / 255
    assert len(rig.model.towers) == 2
    for tower in rig.model.towers.values():
        arranged = tower.encoder._arrange(name, torch.from_numpy(windows)).permute(0, 2, 3, 1)
        assert np.allclose(arranged, np.concatenate([expected[:, 0], expected[:, 1]], -1), atol=1e-5)
