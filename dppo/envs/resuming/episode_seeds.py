"""The seeds of the episodes that start within a rollout."""

from collections.abc import Sequence

import numpy as np

from dppo.maths.seeds import draw_seeds


class EpisodeSeeds:
    """A seed belongs to an env and a step, so it doesn't depend on the order in which the envs get there."""

    def __init__(self, rngs: Sequence[np.random.Generator], parts: Sequence[slice], steps: int) -> None:
        """`parts` holds each shard's envs, and `rngs` its generator."""
        self.table = np.zeros((steps, parts[-1].stop), np.int64)
        self._undrawn = list(zip(rngs, parts, strict=True))

    def draw(self, mask: np.ndarray) -> np.ndarray:
        """The table `[steps, B]`, which now holds the seeds of these envs. A shard draws once it needs one."""
        undrawn, self._undrawn = self._undrawn, []
        for rng, rows in undrawn:
            if np.count_nonzero(mask[rows]):
                self.table[:, rows] = draw_seeds(rng, self.table[:, rows].size).reshape(len(self.table), -1)
            else:
                self._undrawn.append((rng, rows))
        return self.table
