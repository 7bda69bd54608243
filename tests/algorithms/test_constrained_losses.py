"""The losses of FOCOPS and P3O, on worked numbers."""

from unittest import mock

import pytest
import torch

import dppo
from tests.support import Rig, toy, train_tiny


def loss_of(algo, **fields):
    algorithm = Rig(toy("Counter"), algo=algo, cost_limit=1).algorithm
    batch = mock.MagicMock(body=algorithm.bodies[0], **fields)
    batch.__len__.return_value = len(batch.log_ratio)
    return algorithm.actor_terms(batch)["policy/loss"][1].tolist()


def test_focops_is_the_kl_less_the_tempered_advantage_within_the_trust_region():
    ratio, kl = torch.tensor([1.0, 2.0, 2.0]), torch.tensor([0.0, 0.01, 0.03])
    advantages = torch.tensor([[3.0, -1.5]] * 3)
    loss = loss_of("focops", log_ratio=ratio.log(), kl_to_old_policy=kl, advantages=advantages)
    assert loss == pytest.approx([-1, 0.01 - 2, 0])


@pytest.mark.parametrize(("excess", "penalty"), [(4.0, [0.1 + 0.1, -0.2 + 0.1]), (1.0, [0, 0])])
def test_p3o_penalizes_only_a_cost_that_the_step_would_leave_above_its_target(excess, penalty):
    """The second ratio is clipped at 0.8, and the cost's surrogate falls by 0.05 on average."""
    ratio, advantages = torch.tensor([1.1, 0.5]), torch.tensor([[1.0, -1.0], [1.0, -1.0]])
    fields = {"log_ratio": ratio.log(), "advantages": advantages, "weights": {"reward": 0.5, "cost": -0.5}}
    loss = loss_of("p3o", excesses={"cost": excess}, **fields)
    assert loss == pytest.approx([-1.1 + penalty[0], -0.5 + penalty[1]], abs=1e-6)


@pytest.mark.parametrize("algo", ["focops", "p3o"])
def test_they_need_a_limit(algo):
    with pytest.raises(dppo.InputError, match="add --cost-limit"):
        train_tiny(toy("Counter"), "run", algo=algo)
