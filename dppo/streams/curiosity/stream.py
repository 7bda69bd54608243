"""The stream around a curiosity module: it asks for rewards, and trains the module on what was seen."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dppo import plugins
from dppo.config import Config
from dppo.errors import InputError, NonFiniteError, suggest
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.layers import seeded
from dppo.optim.learner import Learner, Loss, Report, tally_reports
from dppo.parallel.reductions import Reducer
from dppo.rollout.collector import Rollout
from dppo.rollout.shard import Shard, share
from dppo.spaces.interface import Interface
from dppo.streams.curiosity import experience as raw
from dppo.streams.curiosity.disagreement import Disagreement
from dppo.streams.curiosity.features import Features, Losses
from dppo.streams.curiosity.icm import Icm
from dppo.streams.curiosity.micm import Micm
from dppo.streams.curiosity.module import CuriosityModule, Setup, Transitions
from dppo.streams.curiosity.ndigo import Ndigo
from dppo.streams.curiosity.preparation import Preparation
from dppo.streams.curiosity.rnd import Rnd
from dppo.streams.settings import StreamSettings
from dppo.streams.stream import Stream

NAME = "curiosity"
_FORGETTING = 0.2  # the reward falls by orders of magnitude as the module learns, and its scale must follow
MODULES: dict[str, Any] = {"icm": Icm, "micm": Micm, "disagreement": Disagreement, "rnd": Rnd, "ndigo": Ndigo}


class Curiosity(Stream):
    def __init__(self, config: Config, reducer: Reducer, task: Stream) -> None:
        super().__init__(_settings(config), reducer)
        self.config, self.task = config, task
        self.sizes = [0.0, 0.0]
        """The latest rollouts' total absolute reward: curiosity's, and the task's."""
        self.fresh: dict[int, raw.Experience] = {}
        """Each shard's latest rollout, cut into sequences."""

    def attach(self, model: ActorCritic, interface: Interface) -> None:
        config, self.setup = self.config, Setup(self.config, interface, model)
        with seeded(config.seed, NAME):
            self.module, self.preparation = _make_module(self.setup), Preparation(self.setup)
        self.networks = nn.ModuleList([self.module, self.preparation]).eval().to(model.device)
        own = {"optimizer": config.curiosity_optimizer, "lr": config.curiosity_lr}
        own_config = config.replace(**own, max_grad_norm=config.curiosity_max_grad_norm)
        self.learner = Learner(self.module.parameters(), own_config, self.reducer)
        is_sequential = self.module.state_size or self.module.history
        self.length = max(config.chunk_steps, 2 * self.module.history + 2) if is_sequential else 1
        self.shapers = [
            part for part in self.module.modules() if isinstance(part, Features) and part.trains_the_policy
        ]
        self.trains_the_policy = bool(self.shapers)

    @property
    def weight(self) -> float:
        first, final = self.config.curiosity_weight, self.config.curiosity_final_weight
        return first if final is None else first + (final - first) * self.progress

    def raw_signals(self, rollouts: Sequence[Rollout]) -> list[np.ndarray]:
        fields, layout = list(self.preparation.fields), self.setup.interface.actions
        by_shard = [raw.experience_of(r, fields, layout, self.setup.policy.distribution) for r in rollouts]
        self.preparation.absorb(by_shard, self.reducer)
        signals = [self._reward(rollout.shard, own) for rollout, own in zip(rollouts, by_shard, strict=True)]
        rows = [
            [np.abs(own).sum(), np.abs(r.signals[..., 0]).sum()]
            for own, r in zip(signals, rollouts, strict=True)
        ]
        self.sizes = self.reducer.sum(rows).tolist()
        if not np.isfinite(self.sizes[0]):
            raise NonFiniteError("a NaN or an infinity arose in the update, in the curiosity reward")
        return signals

    def policy_terms(self, shard: Shard, samples: int) -> dict[str, tuple[float, Tensor]]:
        """A shared encoder has one optimizer, the policy's, which gets the features' losses from here."""
        fresh = self.fresh[shard.index]
        chosen = shard.rng(NAME).integers(raw.count(fresh), size=-(-samples // self.length))

        def shaping(data: Transitions) -> Losses:
            return {
                f"shared_{k}": v
                for part in self.shapers
                for k, v in part.losses(data, *part.of(data)).items()
            }

        return self._loss(shaping, *self._with_chance(raw.take(fresh, chosen), shard)).terms

    def learn(self, shards: Sequence[Shard]) -> None:
        config = self.config
        size = self._per_shard(config.curiosity_cache_batch, shards)
        caches = [
            raw.Cache(shard.kept.setdefault(NAME, {}), capacity)
            for shard, capacity in zip(shards, self._per_shard(config.curiosity_cache, shards), strict=True)
        ]
        history: list[list[Report]] = [[] for _ in shards]

        def remembered(index: int) -> raw.Experience:
            return caches[index].sample(size[index], shards[index].rng(NAME), self.fresh[shards[index].index])

        def step(batches: Sequence[raw.Experience]) -> None:
            losses = [
                partial(self._loss, self.module.losses, *self._with_chance(*pair))
                for pair in zip(batches, shards, strict=True)
            ]
            for past, report in zip(history, self.learner.step(losses, config.curiosity_lr)[0], strict=True):
                past.append(report)

        for _ in range(config.curiosity_epochs):
            orders = [shard.rng(NAME).permutation(raw.count(self.fresh[shard.index])) for shard in shards]
            for turn in range(config.minibatches):
                batches = [
                    raw.take(self.fresh[s.index], order[turn :: config.minibatches])
                    for s, order in zip(shards, orders, strict=True)
                ]
                if config.curiosity_cache and config.curiosity_cache_mode == "mixed":
                    batches = [raw.join(batch, remembered(index), 1) for index, batch in enumerate(batches)]
                step(batches)
        for _ in range(
            config.minibatches if config.curiosity_cache and config.curiosity_cache_mode == "pass" else 0
        ):
            step([remembered(index) for index in range(len(shards))])

        self.learner.check_weights()
        refresh = self._per_shard(config.curiosity_cache_refresh, shards)
        for shard, cache, wanted, past in zip(shards, caches, refresh, history, strict=True):
            if config.curiosity_cache:
                cache.refresh(self.fresh[shard.index], wanted, shard.rng(NAME))
            tally_reports(shard.tally, past)
        self.fresh.clear()

    def metrics(self) -> dict[str, float]:
        metrics = super().metrics() | {f"{NAME}/weight": self.weight}
        own, task = self.sizes[0] * self.weight / self.unit, self.sizes[1] * self.task.weight / self.task.unit
        return metrics | ({f"{NAME}/ratio": own / task} if task else {})

    def state_dict(self) -> dict[str, Any]:
        own = {"networks": dict(self.networks.state_dict()), "optimizer": self.learner.optimizer.state_dict()}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.networks.load_state_dict(state["networks"])
        self.learner.optimizer.load_state_dict(state["optimizer"])

    @torch.no_grad()
    def _reward(self, shard: Shard, new: raw.Experience) -> np.ndarray:
        """The steps that ended the last rollout go in front, so that nothing is lost at the seam."""
        (steps, width), module = new["valid"].shape, self.module
        new["state"] = np.zeros((steps, width, module.state_size), np.float32)
        new["previous_actions"] = np.roll(new["actions"], 1, 0)
        blank = {name: np.zeros((max(module.history, 1), *v.shape[1:]), v.dtype) for name, v in new.items()}
        past = shard.carry.get(f"{NAME}/past", blank)
        new["previous_actions"][0] = past["actions"][-1]
        new["previous_actions"][new["starts"]] = 0
        whole = raw.join(past, new, 0)
        reward, states = module.reward(self.preparation(*self._with_chance(whole, shard)))
        if states is not None:
            whole["state"][1:] = states[:-1].cpu().numpy()
        shard.carry[f"{NAME}/past"] = {name: values[steps:].copy() for name, values in whole.items()}
        self.fresh[shard.index] = raw.cut(
            {name: v[-steps - module.history :] for name, v in whole.items()}, self.length
        )
        return np.where(new["valid"], reward[-steps:].double().cpu().numpy(), 0.0)

    def _with_chance(self, experience: raw.Experience, shard: Shard) -> tuple[raw.Experience, np.ndarray]:
        return experience, shard.rng(NAME).random((*experience["valid"].shape, self.module.draws), np.float32)

    def _loss(
        self, compute: Callable[[Transitions], Losses], experience: raw.Experience, chance: np.ndarray
    ) -> Loss:
        if not raw.count(experience):
            return Loss(0)
        data = self.preparation(experience, chance)
        terms = {
            f"{NAME}/{name}": (weight, (loss * data.valid).sum())
            for name, (weight, loss) in compute(data).items()
        }
        return Loss(int(experience["valid"].sum()), terms)

    def _per_shard(self, transitions: int, shards: Sequence[Shard]) -> list[int]:
        """Each shard's part, in sequences and at least one, of a global number of transitions."""
        return [
            max(1, len(share(transitions // self.length, self.reducer.shards, shard.index)))
            for shard in shards
        ]


def _settings(config: Config) -> StreamSettings:
    has_critic = config.curiosity_critic and config.critic
    popart = has_critic and config.popart
    return StreamSettings(
        name=NAME,
        gamma=config.gamma if config.curiosity_gamma is None or not has_critic else config.curiosity_gamma,
        lam=config.gae_lambda,
        scale=1.0,
        scaler={"running": "reward"}.get(config.curiosity_scaler, config.curiosity_scaler),
        has_critic=has_critic,
        popart_rate=config.popart_rate if popart else None,
        normalization=config.normalize_advantages,
        episodic=config.curiosity_episodic or not has_critic,
        forgetting=_FORGETTING,
    )


def _make_module(setup: Setup) -> CuriosityModule:
    name = str(setup.config.curiosity)
    if name in MODULES:
        return MODULES[name](setup)
    if ":" not in name and "." not in name:
        raise InputError(
            f"unknown curiosity {name!r}.{suggest(name, MODULES)} Use {', '.join(MODULES)} or an import path."
        )
    module, kwargs = plugins.load(name)
    if not (isinstance(module, type) and issubclass(module, CuriosityModule)):
        raise InputError(f"--curiosity {name} must be a subclass of dppo.CuriosityModule")
    try:
        return module(setup, **kwargs)
    except Exception as error:
        raise InputError(f"can't make --curiosity {name}: {plugins.explain(error)}") from error
