"""Whoever changes a loss or a network gets the gradient of what they wrote, from the kernels."""

import copy
import logging
import re
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.nn import functional

import dppo
from dppo.algorithms import ALGORITHMS, ppo
from dppo.nets.layers import Mlp
from examples.replay_awr import ReplayAwr
from tests.support import ROOT, Rig, rows, toy, train_tiny

SGD = {"optimizer": "torch.optim:SGD", "lr": 0.1}
DQN = {"algo": "dqn", "warmup_steps": 0, "replay_batch": 8}


class Doubling:
    def policy_loss(self, log_probs, log_ratio, advantages):
        return 2 * super().policy_loss(log_probs, log_ratio, advantages)


class Mixed(Doubling, dppo.PPO):
    pass


class ShiftedValues(dppo.PPO):
    def value_of_step(self, outputs, batch):
        return outputs + 1


class Pessimist(dppo.DQN):
    def next_values(self, batch):
        return {name: values - 1 for name, values in super().next_values(batch).items()}


class Timid(dppo.SAC):
    def actor_terms(self, batch):
        size = batch.model.greedy_actions(batch.obs).sub(0.5).square().sum(-1)
        return super().actor_terms(batch) | {"policy/size": (0.5, size)}


class Conservative(dppo.TD3):
    def critic_terms(self, batch):
        values = batch.model.least_q(batch.obs, batch.noise(1).tanh())["reward"]
        return super().critic_terms(batch) | {"reward/elsewhere": (0.5, values)}


class ShrinkingClip(dppo.PPO):
    """What changes only later in a run."""

    steps = 0

    def iterate(self, *arguments):
        self.steps += 1
        super().iterate(*arguments)

    def policy_loss(self, log_probs, log_ratio, advantages):
        return ppo.clipped_surrogate(log_ratio.exp(), advantages, self.config.clip / self.steps**12)


class ShardStatistics(dppo.PPO):
    def actor_terms(self, batch):
        advantages = batch.advantages
        advantages -= advantages.mean()
        advantages /= advantages.std() * len(batch) / 7
        return super().actor_terms(batch)


class Smooth(dppo.PPO):
    """It draws from its shard's generator and branches on the data, after the quicker kind of draw."""

    def actor_terms(self, batch):
        shift = batch.noise(1, 3) + batch.model.upload(batch.rng.normal(size=(len(batch), 1, 3)))
        gap = batch.model({"vector": batch.obs["vector"] + shift})[0].mode() - batch.distribution.mode()
        weight = 300.0 if batch.advantages.mean().item() > 0 else 100.0
        return super().actor_terms(batch) | {"policy/roughness": (weight, gap.square().sum(-1))}


class Remembering(dppo.PPO):
    def actor_terms(self, batch):
        self.kept = batch.log_probs.detach() * 2, batch.actions
        return super().actor_terms(batch) | {"more": (1.0, batch.log_probs)}


class Picky(dppo.PPO):
    """Once it has seen a few observations, it picks samples by a mask."""

    def actor_terms(self, batch):
        is_late = batch.model.normalizers["vector"].seen.count[0] > 0
        gains = batch.log_probs[batch.advantages[:, 0] > 0].sum() if is_late else batch.log_probs[0]
        return super().actor_terms(batch) | {"picked": (0.1, gains.expand(len(batch)) * batch.noise())}


class SeesEverything(dppo.PPO):
    def actor_terms(self, batch):
        gap = batch.distribution.mode()[:, 0] - batch.obs["vector"][:, -1, 0]
        own = {"policy/copying": (5.0, gap.square()), "policy/value": (0.0, batch.values["reward"])}
        return super().actor_terms(batch) | own


class Renamed(dppo.PPO):
    pass


def learned(env="Pendulum-v1", **options):
    rig = Rig(env, **SGD | options)
    rig.iterate(2)
    return rig


def weights_of(rig):
    return torch.cat([learner.weights for learner in rig.algorithm.learners])


def assert_follows_autograd(stock, **options):
    ours, autograd = (learned(kernels=path, **options) for path in (True, False))
    torch.testing.assert_close(weights_of(ours), weights_of(autograd), atol=2e-5, rtol=0)
    assert ours.ran_compiled() and (weights_of(ours) - weights_of(stock)).abs().max() > 1e-3


CONTINUOUS = DQN | {"epochs": 1, "minibatches": 1, "lr": 0.01}
CHANGED = {Pessimist: DQN | {"env": "CartPole-v1"}, Timid: CONTINUOUS | {"algo": "sac"}}
CHANGED |= {Conservative: CONTINUOUS | {"algo": "td3"}}


@pytest.mark.parametrize(
    "changed",
    [Mixed, ShiftedValues, SeesEverything, ShrinkingClip, ShardStatistics, Smooth, Remembering, *CHANGED],
)
def test_a_subclass_or_mixin_that_changes_the_loss_changes_the_gradient(monkeypatch, changed):
    options = CHANGED.get(changed, {"algo": "ppo"}) | {"shards": 4}
    stock = learned(**options)
    monkeypatch.setitem(ALGORITHMS, options["algo"], changed)
    assert_follows_autograd(stock, **options)


@pytest.mark.parametrize(
    ("owner", "name", "edit", "options"),
    [
        (
            ppo,
            "clipped_surrogate",
            lambda ratio, advantages, clip: -(ratio * advantages.sum(-1)),
            {"clip": 1e-3},
        ),
        (ppo, "value_error", lambda values, returns, *_: (values - returns).abs(), {}),
        (dppo.PPO, "policy_loss", lambda self, log_probs, *_: -log_probs, {}),
        (Mlp, "forward", lambda self, x: functional.layer_norm(2 * self.layers(x), [self.size]), {}),
    ],
    ids=["surrogate", "value-loss", "policy-loss", "network"],
)
def test_an_edit_to_the_source_is_what_runs(monkeypatch, owner, name, edit, options):
    stock = learned(**options)
    monkeypatch.setattr(owner, name, edit)
    assert_follows_autograd(stock, **options)


def test_one_call_of_a_loss_serves_all_shards_of_a_size_and_compiles_once(monkeypatch):
    sizes = []

    class Counting(ShrinkingClip):
        def actor_terms(self, batch):
            sizes.append(len(batch))
            return super().actor_terms(batch)

    monkeypatch.setitem(ALGORITHMS, "ppo", Counting)
    rig = learned(num_envs=33, shards=32)
    assert sizes == [8, 4] * 8 and rig.algorithm.learner.gradients.compiled.programs_made == 2


def test_a_tensor_that_a_loss_keeps_has_its_last_shards_values(monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "ppo", Remembering)
    ours, autograd = (learned(kernels=path, shards=5).algorithm.kept for path in (True, False))
    assert {type(tensor) for tensor in ours} == {torch.Tensor}
    torch.testing.assert_close(ours, autograd)


def test_a_loss_that_only_torch_can_run_says_so_once(monkeypatch, caplog):
    monkeypatch.setitem(ALGORITHMS, "ppo", Picky)
    with caplog.at_level(logging.INFO):
        ours, autograd = (learned(kernels=path, shards=5) for path in (True, False))
    torch.testing.assert_close(weights_of(ours), weights_of(autograd))
    (message,) = caplog.messages
    assert "Picky.loss runs in torch alone" in message and "shape that depends on the data" in message


def test_the_manuals_classes_run_on_the_kernels_as_in_torch(monkeypatch):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/own-algorithm.md").read_text(), re.S | re.M)
    assert len(blocks) == 4
    for block in blocks:
        exec(block, names := {})
        (written,) = (value for value in names.values() if isinstance(value, type))
        options = CHANGED[Pessimist] if issubclass(written, dppo.DQN) else {"algo": "ppo"}
        monkeypatch.setitem(ALGORITHMS, options["algo"], written)
        ours, autograd = (learned(kernels=path, shards=2, **options) for path in (True, False))
        torch.testing.assert_close(weights_of(ours), weights_of(autograd))
        assert ours.ran_compiled()


class Adaptive(dppo.PPO):
    """It takes the mean of its last iteration's entropy as a term's weight."""

    weight = 0.0

    def actor_terms(self, batch):
        return super().actor_terms(batch) | {"policy/kl": (self.weight, batch.log_probs.square())}

    def end_iteration(self, means):
        self.weight = means["policy/entropy"]

    def state_dict(self):
        return super().state_dict() | {"weight": self.weight}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.weight = state["weight"]


def test_an_iterations_means_reach_the_algorithm_and_a_term_with_a_logged_name_trains(monkeypatch):
    stock = learned(shards=2)
    monkeypatch.setitem(ALGORITHMS, "ppo", Adaptive)
    assert learned(shards=2, lr=0).algorithm.weight == pytest.approx(np.log(2 * np.pi * np.e) / 2 - 0.5)
    assert (weights_of(learned(shards=2)) - weights_of(stock)).abs().max() > 1e-3


class Forgetful(dppo.DQN):
    def make_networks(self, body):
        self.aside = torch.nn.Linear(1, 1)
        return {name: dppo.Network(body.make_network(1)) for name in ("used", "unused")}

    def critic_terms(self, batch):
        values = batch.networks["used"](batch.obs)[:, 0]
        return {"mine": (1.0, (values - 1).square()), "odd": (0, (-values.abs()).log())}


def test_what_stays_untrained_or_undefined_is_named(caplog):
    Rig("CartPole-v1", **DQN | {"algo": f"{__file__}:Forgetful", "shared_network": True}).iterate(20)
    named = ["'odd' is NaN", "changed batch.model", "changed the network 'unused'", "changed self.aside"]
    assert len(caplog.messages) == 4 and all(map(str.__contains__, caplog.messages, named))


@pytest.mark.parametrize(
    ("parent", "method", "written", "message"),
    [
        ("ppo", "critic_terms", lambda *_: {"policy/loss": 0}, "both have a term 'policy/loss'"),
        ("ppo", "critic_terms", lambda *_: None, "critic_terms must return a dict .* a NoneType"),
        ("ppo", "policy_loss", lambda *_: None, "policy_loss must return .* a NoneType"),
        ("sac", "td_error", lambda _, x, y: (x - y).mean(), r"\[8, 2\], and not the shape \[\]"),
        ("sac", "next_values", lambda _, batch: {"reward": batch.actions}, r"'reward': the shape \[8, 1\]"),
    ],
)
def test_a_wrong_result_of_a_method_is_named(monkeypatch, parent, method, written, message):
    monkeypatch.setitem(ALGORITHMS, parent, type("Wrong", (ALGORITHMS[parent],), {method: written}))
    with pytest.raises(dppo.InputError, match=message):
        learned(**CHANGED[Timid] if parent == "sac" else {})


@pytest.mark.parametrize(
    ("parent", "method", "meant"),
    [
        ("DQN", "actor_terms", "critic_terms or next_values"),
        ("PPO", "actor_loss", "policy_loss or actor_terms"),
    ],
)
def test_a_method_of_another_family_is_refused(tmp_path, parent, method, meant):
    (file := tmp_path / f"{method}.py").write_text(
        f"import dppo\nclass A(dppo.{parent}):\n def {method}(s, b): ..."
    )
    with pytest.raises(dppo.InputError, match=f"nothing calls the method {method} .* Did you mean {meant}"):
        dppo.train("CartPole-v1", algo=f"{file}:A", out=tmp_path / "run")


def test_a_hook_that_is_added_later_is_called():
    rig, calls = learned(), []
    rig.model.policy_head.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled()))
    rig.iterate()
    assert calls.count(True) == 4


@pytest.mark.parametrize("kernels", [True, False])
def test_arrays_and_weights_that_are_replaced_are_followed(monkeypatch, kernels):
    class Replacing(dppo.PPO):
        def minibatch_at(self, buffers, minibatch):
            for buffer in buffers.values():
                buffer.returns = {name: values.clone() for name, values in buffer.returns.items()}
                buffer.actions = buffer.actions.clone()
            for tensor in (*self.bodies[0].model.parameters(), *self.bodies[0].model.buffers()):
                tensor.data = tensor.data.clone()
            self.litter = [np.full(size, np.nan, np.float32) for size in range(200)]
            return super().minibatch_at(buffers, minibatch)

    stock = learned(kernels=kernels, shards=2)
    monkeypatch.setitem(ALGORITHMS, "ppo", Replacing)
    assert learned(kernels=kernels, shards=2).model.sha256() == stock.model.sha256()


def test_a_weight_that_is_given_other_data_is_trained_on_from_there():
    written, replaced = learned(), learned()
    written.model.policy_head.weight.data[...] = 0.5
    replaced.model.policy_head.weight.data = torch.full_like(replaced.model.policy_head.weight, 0.5)
    written.iterate(), replaced.iterate()
    assert (
        written.model.sha256() == replaced.model.sha256() and (written.model.policy_head.weight != 0.5).any()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Humanoid-v5", {"hidden": [512, 256, 128], "activation": "relu", "value_clip": 0.2}),
        ("Humanoid-v5", {"hidden": [256, 256], "cost_limit": 1, "layer_norm": True, "num_envs": 30}),
        (
            "Acrobot-v1",
            {"hidden": [64] * 40, "shared_network": True, "entropy_coef": 0.1, "activation": "elu"},
        ),
        ("Acrobot-v1", DQN | {"algo": "double-dqn", "hidden": [512, 512], "replay_batch": 200}),
    ],
)
def test_large_networks_learn_as_in_torch(env, options):
    ours, autograd = (learned(env, kernels=path, lr=1e-3, shards=2, **options) for path in (True, False))
    assert ours.ran_compiled()
    torch.testing.assert_close(weights_of(ours), weights_of(autograd), atol=2e-6, rtol=0)


@pytest.mark.slow
def test_a_subclass_of_ppo_keeps_its_presets_its_kernel_and_its_weights(tmp_path, capsys):
    options = {"preset": True, "log_level": "info", "steps": 80}
    stock = train_tiny("Pendulum-v1", tmp_path / "stock", **options)
    own = train_tiny("Pendulum-v1", tmp_path / "own", algo=f"{__file__}:Renamed", **options)
    assert own.weights_sha256 == stock.weights_sha256
    assert capsys.readouterr().out.count("Gradients come from compiled kernels") == 2


@pytest.mark.slow
def test_a_users_term_is_logged_and_learned_from(tmp_path):
    train_tiny("Pendulum-v1", tmp_path, algo=f"{__file__}:SeesEverything", lr=0.02, steps=1200)
    logged = [row["policy/copying_mean"] for row in rows(tmp_path)]
    assert logged[-1] < logged[0] / 10 and "policy/value_mean" in rows(tmp_path)[0]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (
            lambda batch: (1.0, batch.log_probs.mean()),
            r"'mine' has the shape \[\], and must have one value for each",
        ),
        (lambda batch: (1.0, batch.advantages), r"'mine' has the shape \[20, 1\]"),
        (lambda batch: batch.log_probs, "'mine' must be a pair"),
    ],
)
def test_a_term_of_the_wrong_shape_is_named(monkeypatch, term, message):
    class Wrong(dppo.PPO):
        def actor_terms(self, batch):
            return {"mine": term(batch)}

    monkeypatch.setitem(ALGORITHMS, "ppo", Wrong)
    with pytest.raises(dppo.InputError, match=message):
        learned()


@pytest.mark.parametrize(
    ("loss", "shape"),
    [(lambda x, a: x[:, None] * a, "20, 1"), (torch.mul, "20, 20"), (lambda x, a: x.mean(), "")],
    ids=["by-objective", "broadcast", "mean"],
)
def test_a_policy_loss_without_one_value_for_each_sample_is_refused(monkeypatch, loss, shape):
    class Misshapen(dppo.PolicyGradient):
        def policy_loss(self, log_probs, log_ratio, advantages):
            return loss(-log_probs, advantages)

    monkeypatch.setitem(ALGORITHMS, "ppo", Misshapen)
    with pytest.raises(dppo.InputError, match=rf"each sample, \[20\], and returns the shape \[{shape}\]"):
        learned()


@pytest.mark.parametrize(
    ("term", "options", "is_refused"),
    [
        (lambda batch: batch.values["reward"], {}, False),
        (lambda batch: batch.values["reward"], {"critic_lr": 0.1}, True),
        (lambda batch: batch.log_probs.detach(), {}, True),
        (lambda batch: torch.zeros(len(batch)), {}, False),
    ],
)
def test_a_term_that_trains_nothing_is_refused(monkeypatch, term, options, is_refused):
    class Own(dppo.PPO):
        def actor_terms(self, batch):
            return super().actor_terms(batch) | {"mine": (1.0, term(batch))}

    monkeypatch.setitem(ALGORITHMS, "ppo", Own)
    with pytest.raises(dppo.InputError, match="'mine' has no effect") if is_refused else nullcontext():
        assert learned(**options).algorithm.learner.weights.isfinite().all()


def test_a_term_that_draws_random_numbers_leaves_the_minibatches_alone(monkeypatch):
    class Own(dppo.PPO):
        def actor_terms(self, batch):
            return super().actor_terms(batch) | {"mine": (0.0, torch.tensor(batch.rng.random(len(batch))))}

    stock = learned(kernels=False)
    monkeypatch.setitem(ALGORITHMS, "ppo", Own)
    assert torch.equal(learned(kernels=False).algorithm.learner.weights, stock.algorithm.learner.weights)


class WithOwnNetworks(ReplayAwr):
    """As docs/own-algorithm.md describes."""

    def __init__(self, *arguments):
        self.offset = torch.nn.Parameter(torch.zeros(1))
        super().__init__(*arguments)
        self.target = copy.deepcopy(self.bodies[0].model).requires_grad_(False)

    def trained_parameters(self):
        return [*super().trained_parameters(), self.offset]

    def loss(self, body, shard):
        terms = super().loss(body, shard)
        count = len(terms["policy/loss"][1])
        return terms | {"offset": (1.0, (self.offset - 1).square().expand(count))}

    def state_dict(self):
        return super().state_dict() | {
            "offset": self.offset.detach(),
            "target": dict(self.target.state_dict()),
        }

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.offset.data.copy_(state["offset"])
        self.target.load_state_dict(state["target"])


@pytest.mark.slow
def test_an_algorithms_own_parameters_are_trained_and_resumed(tmp_path):
    options = {"algo": f"{__file__}:WithOwnNetworks", "lr": 0.05}
    straight = train_tiny("Pendulum-v1", tmp_path / "straight", **options)
    train_tiny("Pendulum-v1", tmp_path / "resumed", stop_after_steps=80, **options)
    assert (
        train_tiny("Pendulum-v1", tmp_path / "resumed", **options).weights_sha256 == straight.weights_sha256
    )
    logged = rows(tmp_path / "resumed")
    assert (
        logged == rows(tmp_path / "straight") and logged[-1]["offset_mean"] < 0.5 * logged[0]["offset_mean"]
    )


@pytest.mark.slow
def test_an_off_policy_critics_value_is_in_the_envs_units(tmp_path):
    options = {"steps": 2400, "lr": 0.02, "gamma": 0.5, "env_kwargs": {"reward": 100}}
    train_tiny(toy("Counter"), tmp_path, algo=f"{ROOT}/examples/replay_awr.py:ReplayAwr", **options)
    assert dppo.load_policy(tmp_path).value([0.0]) == pytest.approx(175, rel=0.05)


def test_an_off_policy_algorithm_is_refused_what_it_would_ignore(tmp_path):
    algo = f"{ROOT}/examples/replay_awr.py:ReplayAwr"
    for options, message in (
        ({"memory": "gru"}, "can't train --memory"),
        ({"cost_limit": 1}, "reward alone"),
    ):
        with pytest.raises(dppo.InputError, match=message):
            train_tiny(toy("Counter"), tmp_path / "run", algo=algo, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_example_with_its_own_buffer_learns(tmp_path):
    options = {"steps": 4000, "lr": 0.01, "gamma": 0.5, "validate_every": 4000}
    train_tiny(toy("Levers"), tmp_path, algo=f"{ROOT}/examples/replay_awr.py:ReplayAwr", **options)
    assert [dppo.load_policy(tmp_path).act(shown) for shown in (0, 1)] == [0, 1]


def test_a_misspelt_method_is_refused_and_a_moved_file_is_asked_for(tmp_path):
    file = tmp_path / "near_miss.py"
    file.write_text(
        "import dppo\n\nclass Own(dppo.PPO):\n"
        "    def actor_term(self, batch): ...\n"
        "    def critic_term(self, batch): ...\n"
        "    def critic_terms(self, batch):\n        return super().critic_terms(batch)\n"
    )
    with pytest.raises(
        dppo.InputError, match=r"nothing calls the method actor_term .* Did you mean actor_terms\?"
    ):
        train_tiny("CartPole-v1", tmp_path / "run", algo=f"{file}:Own")
    file.write_text(file.read_text().replace("    def actor_term(self, batch): ...\n", ""))
    train_tiny("CartPole-v1", tmp_path / "run", algo=f"{file}:Own")
    file.unlink()
    with pytest.raises(dppo.InputError, match="name it again with --algo"):
        train_tiny("CartPole-v1", tmp_path / "run")


def test_text_for_a_numeric_attribute_is_refused():
    with pytest.raises(dppo.InputError, match="temperature is a number"):
        Rig("CartPole-v1", algo=f"{ROOT}/examples/awr.py:Awr(temperature='2')")
