"""Each shard's gradient of a loss: by the kernels where they can run it, and otherwise by autograd."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from dppo.errors import InputError
from dppo.kernels.gradients import CompiledGradients, reaches
from dppo.kernels.graph import Unsupported
from dppo.kernels.recording import NeedsOneShard
from dppo.optim.losses import LossSummary, ShardLosses, Terms
from dppo.parallel.watchdog import beat

_MANY_PROGRAMS = 200
log = logging.getLogger(__name__)


class ShardGradients:
    """A shard's bits are the same whichever shards share its call, so each rank groups its own as it can."""

    def __init__(self, parameters: Sequence[nn.Parameter], uses_kernels: bool) -> None:
        self.parameters = parameters
        self.compiled = CompiledGradients(parameters) if uses_kernels else None
        self._called_apart, self._checked_terms, self._said = set[str](), set[str](), set[str]()

    def __call__(self, losses: ShardLosses, rows: Any) -> list[LossSummary]:
        """Fills `rows` `[shards, weights]`, in any order. The summaries are in the shards' order."""
        name = losses.name
        groups: dict[Hashable, list[int]] = {}
        for place, (shard, size) in enumerate(zip(losses.shards, losses.sizes, strict=True)):
            is_apart = not self.compiled or name in self._called_apart or name in shard.losses_in_torch
            groups.setdefault(place if is_apart and size is not None else (size,), []).append(place)
        summaries: dict[int, LossSummary] = {}
        for places in groups.values():
            of_group = rows[len(summaries) : len(summaries) + len(places)] if len(groups) > 1 else rows
            summaries.update(zip(places, self._of_group(losses, places, of_group), strict=True))
            beat()
        return [summaries[place] for place in range(len(rows))]

    def values(self, losses: ShardLosses) -> list[dict[str, Tensor]]:
        """Each shard's terms, sample by sample and rounded as in a step."""
        return [
            {} if size is None else self._values(losses, place) for place, size in enumerate(losses.sizes)
        ]

    def by_autograd(self, terms: Iterable[tuple[float, Tensor]], row: Tensor) -> None:
        weighted = [weight * values.sum() for weight, values in terms if weight and values.requires_grad]
        if not weighted:
            row.zero_()
            return
        parts = torch.autograd.grad(weighted, self.parameters, allow_unused=True, materialize_grads=True)
        torch.cat([part.reshape(-1) for part in parts], out=row)

    def _of_group(self, losses: ShardLosses, places: list[int], rows: Any) -> list[LossSummary]:
        name, shard, obstacle = losses.name, losses.shards[places[0]], None
        if losses.sizes[places[0]] is None:
            rows[...] = 0
            return [LossSummary(0, {}) for _ in places]
        if self.compiled and name not in shard.losses_in_torch:
            try:
                return self._by_kernels(self.compiled, losses, places, rows)
            except NeedsOneShard as reason:
                self._called_apart.add(name)
                message = f"{name} {reason}, so it is called for one shard at a time, which is slower."
                self._say(logging.INFO, message)
            except (Unsupported, Exception) as error:  # an error of the loss's own comes again below
                obstacle = str(error)
            if len(places) > 1:
                return [self._of_group(losses, [place], rows[i : i + 1])[0] for i, place in enumerate(places)]
        try:
            terms, (samples,) = losses.compute(places)
        except Unsupported:
            raise InputError(
                f"{name} keeps a tensor between calls, and {obstacle}. Use --no-kernels."
            ) from None
        sums = {term: values.detach().sum() for term, (_, values) in terms.items()}
        self._refuse_idle(self._idle(terms), [sums])
        self.by_autograd(terms.values(), torch.as_tensor(rows[0]))
        if obstacle is not None:
            shard.losses_in_torch.add(name)
            message = f"{name} runs in torch alone, which is several times slower: {obstacle}."
            self._say(logging.WARNING, message)
        return [LossSummary(samples, sums)]

    def _values(self, losses: ShardLosses, place: int) -> dict[str, Tensor]:
        if self.compiled:
            with suppress(Unsupported, Exception), self.compiled.recording(1):
                terms = losses.compute([place]).terms
                # The recording's end makes them real.
                return {name: values for name, (_, values) in terms.items()}
        return {name: values for name, (_, values) in losses.compute([place]).terms.items()}

    def _by_kernels(
        self, compiled: CompiledGradients, losses: ShardLosses, places: list[int], rows: Any
    ) -> list[LossSummary]:
        samples: list[int] = []

        def compute() -> Terms:
            terms, samples[:] = losses.compute(places)
            return terms

        found = compiled(compute, rows)
        by_shard = [dict(zip(found.names, sums, strict=True)) for sums in found.sums.tolist()]
        self._refuse_idle(found.idle, by_shard)
        if found.in_torch:
            names = ", ".join(found.in_torch)
            self._say(
                logging.INFO,
                f"{losses.name} is a little slower, since there is no kernel for torch's {names}.",
            )
        if compiled.programs_made == _MANY_PROGRAMS:
            self._say(
                logging.WARNING,
                f"{losses.name} has been compiled {_MANY_PROGRAMS} times, which is slow. Keep its batch's size fixed, "
                "and make a number that changes a tensor, or use it only in arithmetic, comparisons and clamps.",
            )
        return [*map(LossSummary, samples, by_shard)]

    def _idle(self, terms: Terms) -> list[str]:
        checked = self._checked_terms
        unchecked = [name for name, (weight, _) in terms.items() if name not in checked and weight]
        checked.update(name for name in unchecked if reaches(terms[name][1], self.parameters))
        return [name for name in unchecked if name not in checked]

    def _refuse_idle(self, names: Sequence[str], by_shard: Sequence[dict]) -> None:
        for name in names:
            # Zeros may stand in for a term until it has something to say.
            if any(sums[name] for sums in by_shard):
                raise InputError(
                    f"the loss term {name!r} has no effect: it reaches no weight that its optimizer trains. Compute it "
                    "from tensors that have a gradient, name its method in the network's trained_by, or give it the "
                    "weight 0 if it is only to be logged."
                )

    def _say(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.log(level, "%s", message)
