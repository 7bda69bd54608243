"""Envs that take and return tensors, and those of rsl_rl's protocol."""

import numpy as np
import pytest
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

import dppo
from dppo.device.storage import HOST, DeviceStorage
from dppo.envs.adapters.rsl_rl import OwnGenerators, VecEnvAdapter, is_vec_env
from tests import tensor_toys
from tests.fake_gpu import FakeGpu
from tests.support import ROOT, Rig, rows, tensor_toy, train_tiny

PUCKS = f"{ROOT}/examples/tensor_pucks.py:Pucks"
SMALL = {"cnn_channels": [2], "cnn_features": 4}
both_paths = pytest.mark.parametrize("kernels", [True, False], ids=["host", "tensors"])


@pytest.mark.slow
def test_the_tensor_path_learns():
    options = {
        "num_envs": 256,
        "rollout_steps": 25,
        "hidden": [32, 32],
        "epochs": 4,
        "minibatches": 4,
        "lr": 3e-3,
    }
    train_tiny(PUCKS, "run", kernels=False, shards=1, steps=300_000, gamma=0.95, **options)
    returns = [row["episode/return_mean"] for row in rows("run") if "episode/return_mean" in row]
    assert returns[0] < 10 and returns[-1] > 35


@both_paths
def test_a_rollout_has_final_observations_and_respects_masks(kernels):
    rig = Rig(tensor_toy("Seeded(choices=3)"), kernels=kernels, rollout_steps=30, **SMALL)
    assert (rig.model.storage is HOST) == kernels
    rollout = rig.collect()[0].to(HOST)
    pictures = rollout.next_obs("image/picture")[..., 0, 0, 0, 0]  # 20 times the steps that are left
    assert rollout.ended.any() and np.array_equal(pictures == 0, rollout.ended)
    assert (rollout.obs["image/picture"] > 0).all() and np.array_equal(rollout.starts[1:], rollout.ended)
    assert np.take_along_axis(rollout.obs["mask"][:-1], rollout.actions.astype(int), -1).all()


@both_paths
@pytest.mark.parametrize(
    ("fault", "named"), [("reward", "reward is nan"), ("obs", r"\['position'\]\[1\] is nan")]
)
def test_a_nan_names_its_env_and_place(kernels, fault, named):
    with pytest.raises(dppo.TrainingError, match=f"env 2 of .*{named}"):
        train_tiny(tensor_toy(f"Seeded(fault={fault!r})"), "run", kernels=kernels, shards=1, **SMALL)


@pytest.mark.parametrize(
    ("converts", "message"),
    [(True, "np.ndarray.*so it is given tensors"), (False, "is a ndarray.*no attribute named device")],
)
def test_a_numpy_env_with_a_device_is_told_of_the_attribute(converts, message):
    with pytest.raises(dppo.InputError, match=message):
        train_tiny(tensor_toy(f"NumpyWithDevice(converts={converts})"), "run")


@both_paths
@pytest.mark.parametrize(("arguments", "last_seen"), [("", 5), ("gives_finals=True", 6), ("is_old=True", 5)])
def test_a_vec_envs_time_limit_bootstraps_from_within_the_episode(kernels, arguments, last_seen):
    rig = Rig(tensor_toy(f"VecEnv({arguments})"), kernels=kernels, rollout_steps=20, log_std=-3)
    rollout = rig.collect()[0].to(HOST)
    assert set(rollout.obs) == {"vector", "critic_vector"} and rollout.truncated.any()
    assert (rollout.next_obs("vector")[rollout.truncated][:, 0, 0] == last_seen).all()
    assert (rollout.obs["vector"][1:][rollout.ended][:, 0, 0] == 0).all()


def test_rsl_rls_own_class_with_tensor_dicts_is_adapted():
    class Real(tensor_toys.VecEnv, VecEnv):
        def get_observations(self):
            return TensorDict(super().get_observations(), batch_size=[self.num_envs])

    env = Real(3)
    assert is_vec_env(env)
    adapter, before = VecEnvAdapter(env, OwnGenerators(0, "cpu"), False), torch.get_rng_state()
    step = adapter.step(torch.zeros(3, 2))
    assert adapter.critic_keys == ("critic",) and step.obs["policy"][:, 0].tolist() == [1, 1, 1]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["safetensors", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_run_on_a_gpu_exports_and_plays_on_the_host(ending):
    from dppo.cli import main

    with FakeGpu():
        train_tiny(PUCKS, "run", device="cuda", memory="gru", validate_every=80, validation_episodes=2)
        assert main(["export", "run", "--out", f"policy.{ending}"]) == 0
        assert main(["eval", "run", "--episodes", "2"]) == 0
        on_gpu_machine = dppo.load_policy("run").act(np.ones(4, np.float32))
    assert np.array_equal(dppo.load_policy("run").act(np.ones(4, np.float32)), on_gpu_machine)


class ReturnsTuple(tensor_toys.Seeded):
    def step(self, *arguments):
        return (step := super().step(*arguments)).obs, step.reward, step.terminated, step.truncated, step.info


class FiveValues(tensor_toys.VecEnv):
    def step(self, actions):
        return *super().step(actions), None


class NoObservations:
    num_actions = 2

    def __init__(self, num_envs):
        self.num_envs = num_envs


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ReturnsTuple", "must return a dppo.Step"),
        ("FiveValues", "dones and extras, and returns 5 values"),
        ("NoObservations", "has no get_observations"),
    ],
)
def test_an_env_that_breaks_its_protocol_is_told_how(name, message):
    with pytest.raises(dppo.InputError, match=message):
        train_tiny(f"{__file__}:{name}", "run")


@both_paths
def test_episodes_that_staggering_cuts_short_are_not_logged_and_odd_extras_do_no_harm(kernels):
    train_tiny(tensor_toy("Odd"), "run", stagger=True, kernels=kernels)
    logged = rows("run")
    assert {row["episode/return_mean"] for row in logged if "episode/return_mean" in row} == {-6}
    assert not [key for key in logged[0] if "stagger" in key or "phase" in key]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.fill(1),
        lambda x: x.sort(),
        lambda x: np.fill_diagonal(x, 1),
        lambda x: np.clip(x, 1, 2, x),
    ],
)
def test_a_call_that_would_change_only_a_copy_on_the_host_fails(change):
    with pytest.raises(ValueError, match="read-only"):
        change(DeviceStorage("cpu").put(np.zeros((2, 2))))
