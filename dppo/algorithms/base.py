"""What every algorithm is to the trainer: bodies that collect, and optimizers that learn from them."""

import copy
import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from dppo.algorithms.batch import Batch, RolloutBatch, with_rewards
from dppo.algorithms.body import Body, BodySpec
from dppo.algorithms.networks import ACTOR_TERMS, CRITIC_TERMS, DeclaredNetworks, Network
from dppo.algorithms.schedule import LearningRate
from dppo.algorithms.watch import Watch
from dppo.config import Config
from dppo.config.algorithms import BUILT_IN, Traits
from dppo.config.refusals import check_options
from dppo.data.buffer import Buffer
from dppo.data.rollout import Rollout
from dppo.device.storage import HOST, DeviceStorage, Storage
from dppo.envs.factory import EnvFactory
from dppo.errors import InputError
from dppo.kernels import library, optimizer
from dppo.nets.actor_critic import ActorCritic
from dppo.nets.compiled import compile_model, use_recurrence_kernel, uses_kernels
from dppo.nets.layers import seeded
from dppo.nets.trunk import share_trunk
from dppo.optim.learner import Learner
from dppo.optim.losses import Loss, ShardLosses, Terms, Update, checked_size, log_losses, mean_terms, numbers
from dppo.parallel.reductions import Reducer
from dppo.rollout.shard import Shard
from dppo.spaces.interface import Interface, action_facts
from dppo.streams import streams_for

Rollouts = Sequence[Sequence[Rollout]]
"""By body, then by shard."""
log = logging.getLogger(__name__)


class Batches(NamedTuple):
    """The samples of one gradient step, for all of a rank's shards."""

    sizes: Sequence[Hashable]
    """As in `ShardLosses`."""
    make: Callable[[Sequence[int]], Batch]
    """The batch of the shards at these places."""


class Sizes(NamedTuple):
    """What a run will need, for `--dry-run` and the estimate of its memory."""

    minibatch: int
    minibatch_flag: str = "--minibatches"
    updates: int | None = None
    replay_rows: int = 0


class Algorithm(ABC):
    """One agent. Its methods run on every rank, and each rank must make the same gradient steps."""

    traits = Traits()
    model_class: type[ActorCritic] = ActorCritic
    progress = 0.0
    """From 0 to 1 over the run."""

    def __init__(self, config: Config, specs: Sequence[BodySpec], reducer: Reducer, device: str) -> None:
        self.config, self.reducer, self.storage = config, reducer, _storage_for(config, specs, device)
        self.uses_kernels = self.storage is HOST and uses_kernels(config, self.storage.device)
        if library.is_available():
            reducer.sums = optimizer
        for spec in specs:
            self.check_options(config, spec.interface)
        self.bodies = [self._make_body(spec) for spec in specs]
        share_trunk([body.model for body in self.bodies], concat=config.multi_task == "concat")
        for body in self.bodies:
            body.model.place_on(self.storage)
            for stream in body.streams:
                stream.attach(body.model, body.interface)
            if config.overlap:
                body.acting_model = copy.deepcopy(body.model)
            if self.uses_kernels:
                of_streams = [stream.networks for stream in body.streams]
                use_recurrence_kernel(body.model, body.acting_model, *of_streams)
                for model in {body.model, body.acting_model}:
                    model.compiled = compile_model(model, body.interface)
        self.learners: list[Learner] = []
        self.declared = DeclaredNetworks(self, self.bodies, self.storage.device)
        joining = self.declared.parameters(ACTOR_TERMS, *[CRITIC_TERMS] * (not self.critic_parameters()))
        self.learner = self.make_learner([*self.trained_parameters(), *joining])
        """The policy's."""
        self.critic_learner = None
        if parameters := self.critic_parameters():
            self.critic_learner = self.make_learner([*parameters, *self.declared.parameters(CRITIC_TERMS)])
        self.declared.make_learners(self.make_learner, self.learners)
        self.rate, self._watch = LearningRate(config), Watch()
        self.updates: list[Update] = []
        """The gradient steps of this iteration so far, but for those of `declared`."""

    @classmethod
    def check_options(cls, config: Config, interface: Interface) -> None:
        """Raises InputError for options or spaces that the algorithm can't work with."""
        traits = BUILT_IN.get(config.algo, cls.traits)
        check_options(config, {**vars(traits), **action_facts(interface.actions)})

    @classmethod
    def sizes(cls, config: Config) -> Sizes:
        return Sizes(config.batch_size // config.minibatches)

    def make_networks(self, body: Body) -> dict[str, Network]:
        """Override it to declare networks of your own, by name."""
        return {}

    def step_rewards(self, batch: RolloutBatch) -> Tensor:
        """Override it to learn from other rewards than the env's, `[N]`."""
        return batch.rewards

    def end_iteration(self, means: dict[str, float]) -> None:  # noqa: B027
        """Override it to adapt to each term's mean over the iteration, which is the same on every rank."""

    def critic_parameters(self) -> list[nn.Parameter]:
        """Those that have an optimizer of their own."""
        return []

    def trained_parameters(self) -> list[nn.Parameter]:
        """Those of the policy's optimizer."""
        of_critics = set(self.critic_parameters())
        models = [body.model for body in self.bodies]
        return [weight for model in models for weight in model.parameters() if weight not in of_critics]

    def make_learner(self, parameters: Iterable[nn.Parameter]) -> Learner:
        reducer = Reducer(self.reducer.world, self.reducer.shards * len(self.bodies), self.reducer.gradients)
        reducer.sums = self.reducer.sums
        self.learners.append(Learner(parameters, self.config, reducer, self.storage, self.uses_kernels))
        return self.learners[-1]

    def gradient_note(self) -> str:
        """A line for the start of a run."""
        if self.uses_kernels:
            is_users = self.config.algo not in BUILT_IN
            return f"Gradients come from compiled kernels{', where those can run the loss' * is_users}."
        if self.config.kernels and self.storage is HOST and (reason := library.why_unavailable()):
            log.warning("%s. All runs in torch, which is slower and rounds otherwise.", reason)
        has_threads = self.config.kernels and self.storage is HOST and self.config.torch_threads > 1
        return f"Gradients come from autograd{', since the kernels would use only one thread' * has_threads}."

    def rounds_alike_anywhere(self) -> bool:
        """Whether its own arithmetic gives the same bits on any x86-64 processor with AVX2."""
        config, is_compiled = self.config, all(body.model.compiled for body in self.bodies)
        uses_torch = config.curiosity or config.feature_norm or config.optimizer not in ("adam", "rmsprop")
        traits = self.traits
        has_torch_loss = (
            config.algo not in BUILT_IN or traits.has_options or traits.imitates or traits.projects
        )
        is_concatenated = config.multi_task == "concat" and len(self.bodies) > 1
        is_all_kernels = is_compiled and not (uses_torch or has_torch_loss or is_concatenated)
        return self.storage.device.type == "cpu" and (config.portable or is_all_kernels)

    def make_buffer(self, body: Body, shard: Shard) -> Buffer | None:
        return None

    def host(self, body: Body, indices: range, factory: EnvFactory) -> None:
        """Gives the body new shards in place of any that it had. Even if it fails, `body.close` ends their envs."""
        body.shards, body.groups = [Shard(index, body.config, body.model) for index in indices], []
        for shard in body.shards:
            shard.buffer = self.make_buffer(body, shard)
        body.open(factory)

    @property
    def shards(self) -> list[tuple[Body, Shard]]:
        return [(body, shard) for body in self.bodies for shard in body.shards]

    def collect(self) -> Rollouts:
        return [body.collect() for body in self.bodies]

    @np.errstate(all="ignore")  # what overflows is reported by name
    def iterate(self, rollouts: Rollouts, progress: float) -> None:
        """Learns from an iteration's rollouts, and logs the gradient steps that it took."""
        self.rate.begin_iteration(progress)
        self.progress = progress
        self.updates, self.declared.updates = [], []
        if self.config.algo not in BUILT_IN:
            self._watch.before_iteration(self)
        if type(self).step_rewards is not Algorithm.step_rewards:
            pairs = zip(self.bodies, rollouts, strict=True)
            rollouts = [with_rewards(self.step_rewards, body, of_body) for body, of_body in pairs]
        self.learn(rollouts, progress)
        for learner in reversed(self.learners):  # a critic's NaN spreads to the actor
            learner.check_weights()
        norms = numbers([update.grad_norm for update in self.updates if update.grad_norm is not None])
        for index, (_, shard) in enumerate(self.shards):
            summaries = [update.by_shard[index] for update in self.updates + self.declared.updates]
            log_losses(shard.metrics, summaries)
            shard.metrics.add("update/grad_norm", norms)
        if self.config.algo not in BUILT_IN:
            self._watch.after_iteration(self.updates + self.declared.updates)
        if type(self).end_iteration is not Algorithm.end_iteration:
            self.end_iteration(mean_terms(self.updates + self.declared.updates, self.learner.reducer))

    @abstractmethod
    def learn(self, rollouts: Rollouts, progress: float) -> None:
        """`progress` runs from 0 to 1 over the run."""

    def step_optimizer(
        self, learner: Learner, terms: Callable[[Any], Terms], batches: Batches, lr: float
    ) -> Update:
        """Steps along the mean gradient of the terms, over the samples of all ranks."""
        update = learner.step(self.shard_losses(terms, batches, learner is self.learner), lr)
        self.declared.move_targets(learner, update)
        return update

    def step_declared_networks(self, batches: Batches) -> None:
        """One step for each that has an optimizer of its own."""
        for method, (learner, lr) in self.declared.learners.items():
            update = self.step_optimizer(learner, getattr(self, method), batches, lr or self.rate.value)
            self.declared.updates.append(update)

    def shard_losses(
        self, terms: Callable[[Any], Terms], batches: Batches, trains_the_policy: bool
    ) -> ShardLosses:
        def compute(places: Sequence[int]) -> Loss:
            checked_size(found := terms(batch := batches.make(places)), name, len(batch))
            loss = batch.loss_of(found)
            return self._with_stream_terms(loss, batch) if trains_the_policy else loss

        name = f"{type(self).__name__}.{getattr(terms, '__name__', 'loss')}"
        shards = [shard for body in self.bodies for shard in body.shards]
        return ShardLosses(name, shards, batches.sizes, compute)

    def gradient_step(self, loss: Callable[[Body, Shard], Terms]) -> Update:
        """Calls `loss` for each of this rank's shards, and steps along the mean gradient of all ranks' samples."""
        pairs, method = self.shards, getattr(loss, "__name__", "loss")
        learner, lr = self.declared.learners.get(method, (self.learner, None))

        def compute(places: Sequence[int]) -> Loss:
            terms = loss(*pairs[places[0]])
            return Loss(terms, [checked_size(terms, method)])

        name, shards = f"{type(self).__name__}.{method}", [shard for _, shard in pairs]
        update = learner.step(ShardLosses(name, shards, range(len(pairs)), compute), lr or self.rate.value)
        self.declared.move_targets(learner, update)
        (self.updates if learner is self.learner else self.declared.updates).append(update)
        return update

    def adopt_weights(self) -> None:  # noqa: B027
        """Called once the models have been given another run's weights."""

    def metrics(self, body: Body) -> dict[str, float]:
        """Of the latest iteration, and the same on every rank."""
        metrics = {"update/lr": self.rate.value}
        for stream in body.streams:
            metrics |= stream.metrics()
        return metrics

    def state_dict(self) -> dict[str, Any]:
        bodies = {
            body.name: {
                "model": dict(body.model.state_dict()),
                "streams": {stream.name: stream.state_dict() for stream in body.streams},
                "rescalings": body.interface.observations.rescalings,
                "files": body.file_digests,
            }
            for body in self.bodies
        }
        return {
            "bodies": bodies,
            "optimizer": self.learner.optimizer.state_dict(),
            "critic_optimizer": self.critic_learner and self.critic_learner.optimizer.state_dict(),
            "declared": self.declared.state_dict(),
            "rate": self.rate.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for body in self.bodies:
            if state["bodies"][body.name].get("files", []) != body.file_digests:
                raise InputError(
                    "the demonstrations have changed since the run began. "
                    "Restore them to resume, or choose another --out."
                )
            body.model.load_state_dict(state["bodies"][body.name]["model"])
            body.interface.observations.load_rescalings(state["bodies"][body.name].get("rescalings", {}))
            for stream in body.streams:
                stream.load_state_dict(state["bodies"][body.name]["streams"][stream.name])
        self.learner.optimizer.load_state_dict(state["optimizer"])
        if self.critic_learner:
            self.critic_learner.optimizer.load_state_dict(state["critic_optimizer"])
        self.declared.load_state_dict(state.get("declared", {}))
        self.rate.load_state_dict(state["rate"])

    def sha256s(self) -> list[str]:
        """Of each body's model, and of the declared networks if there are any."""
        declared = b"".join(tensor.cpu().numpy().tobytes() for tensor in self.declared.tensors().values())
        of_models = [body.model.sha256() for body in self.bodies]
        return [*of_models, hashlib.sha256(declared).hexdigest()] if declared else of_models

    def _with_stream_terms(self, loss: Loss, batch: Batch) -> Loss:
        """Curiosity that shares the policy's encoder trains it through the policy's optimizer."""
        for stream in batch.body.streams:
            if stream.trains_the_policy:
                terms = stream.policy_terms(batch.only_shard("trains curiosity's encoder"), loss.samples[0])
                loss = loss._replace(terms=loss.terms | terms)
        return loss

    def _make_body(self, spec: BodySpec) -> Body:
        streams = streams_for(spec.config, self.reducer)
        critics = {stream.name: stream.starts_at_zero for stream in streams if stream.settings.has_critic}
        with seeded(spec.config.seed, "weights"):
            model = self.model_class(spec.interface, spec.config, critics)
        return Body(*spec, model, streams, acting_model=model)


def _storage_for(config: Config, specs: Sequence[BodySpec], device: str) -> Storage:
    """On a CPU, NumPy and the kernels are quicker than torch, even with the tensors of a tensor env."""
    has_tensor_env = config.physics == "warp" or any(spec.interface.env_device for spec in specs)
    return DeviceStorage(device) if device != "cpu" or (has_tensor_env and not config.kernels) else HOST
