"""From an iteration's rollouts to what each epoch of a policy-gradient method learns from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch

from dppo.algorithms.base import Body
from dppo.algorithms.targets import Estimator, Lesson
from dppo.parallel.reductions import Reducer
from dppo.rollout.backlog import rewind_critics
from dppo.rollout.batch import Batch
from dppo.rollout.collector import Rollout
from dppo.rollout.normalization import update_normalizers
from dppo.streams.objective import objective_terms, whole_episode_terms


class Course:
    """Of one body. Making it is collective."""

    def __init__(
        self, body: Body, estimator: Estimator, rollouts: Sequence[Rollout], progress: float
    ) -> None:
        self.body, self.estimator = body, estimator
        if body.config.whole_episodes:
            rollouts, self.terms = whole_episode_terms(body.streams, rollouts, progress)
        else:
            self.terms = objective_terms(body.streams, rollouts, progress)
        self.batches = [Batch(rollout, body.model) for rollout in rollouts]
        self.old = [cast(torch.Tensor, rollout.log_probs).flatten() for rollout in rollouts]
        self.targets = estimator.estimate(self.batches, self.terms, first=True)

    def lessons(self, epoch: int) -> list[tuple[Lesson, list[np.ndarray]]]:
        """Collective. Each shard's lesson, and its minibatches. A lesson that hasn't changed is the same object."""
        config, batches, targets = self.body.config, self.batches, self.targets
        deals = [batch.deal(config.minibatches, config.chunk_steps) for batch in batches]
        by_minibatch = any(term.stream.settings.normalization == "minibatch" for term in self.terms)
        if epoch and config.recompute_advantages:
            fresh = self.estimator.estimate(batches, self.terms, first=False)
            targets = [replace(new, values=first.values) for new, first in zip(fresh, targets, strict=True)]
        if not epoch or config.recompute_advantages or by_minibatch:
            advantages = self.estimator.weighted_advantages(batches, targets, self.terms, deals)
            lesson = partial(Lesson, streams=self.body.streams)
            self.latest = list(map(lesson, batches, self.old, targets, advantages))
        return list(zip(self.latest, deals, strict=True))

    def finish(self, reducer: Reducer) -> None:
        """Collective."""
        for stream in self.body.streams:
            stream.learn([batch.shard for batch in self.batches])
        update_normalizers(self.body.model, self.batches, reducer)
        for batch in self.batches if self.body.config.whole_episodes else ():
            rewind_critics(batch)
