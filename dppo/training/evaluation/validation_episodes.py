"""The episodes of one validation. They follow from the policy and the terms alone, so any process can play them."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dppo.config import Config
from dppo.envs.factory import EnvFactory
from dppo.maths.seeds import generator
from dppo.parallel.statistics import Row
from dppo.policy.policy import Policy
from dppo.training.evaluation import feasibility
from dppo.training.evaluation.episode_info import info_row
from dppo.training.evaluation.episodes import Episodes, limited_costs, play, summarize
from dppo.training.evaluation.scores import RANKED_BY, TRIAL, metric_name, standing

_LEAST_STEP_LIMIT = 10_000
_LEAST_TO_RULE_OUT = 3
_ERRORS_TO_RULE_OUT = 3.0


class Terms(NamedTuple):
    """What earlier validations have settled."""

    in_turn: bool = False
    """Whether all episodes are played on one copy of the env."""
    best: Row | None = None
    step_limit: int | None = None
    """Once an episode had to be cut: where later ones are, so that not every validation takes that long."""


def play_validation(policy: Policy, factory: EnvFactory, terms: Terms, on_step: Callable[[], None]) -> Row:
    config = factory.config
    play_some = partial(play, policy.within(factory), factory, on_step=on_step, in_turn=terms.in_turn)
    rng = generator(config.seed, "validation")
    played = play_some(config.validation_episodes, rng, step_limit=terms.step_limit)
    row, step_limit = summarize(played, config) | info_row(played.infos), terms.step_limit
    if (step_limit or played.cut.any()) and not config.evaluation_step_limit:
        longest = int(played.totals[~played.cut, 0].max(initial=0))
        row["next_step_limit"] = step_limit = max(step_limit or _LEAST_STEP_LIMIT, 2 * longest)
    if config.cost_names:
        return row | _trial_row(
            partial(play_some, step_limit=step_limit), played, policy.steps, config, terms.best
        )
    return row


def _trial_row(
    play_some: Callable[[int, np.random.Generator], Episodes],
    validated: Episodes,
    steps: int,
    config: Config,
    best: Row | None,
) -> Row:
    """A few episodes tell neither what a policy costs nor whether it is better, so they only rule out the hopeless."""

    def could_win(played: Episodes, errors: float = 2.0) -> bool:
        if best is None:
            return True
        if config.best_metric == "return" and not played.cut.any():
            return feasibility.could_earn(played, standing(best, "return")[0], errors)
        return standing(_scores(played, config), config.best_metric) >= standing(best, config.best_metric)

    if len(validated.cut) >= _LEAST_TO_RULE_OUT:
        if not could_win(validated, _ERRORS_TO_RULE_OUT):
            return {}
        if not feasibility.could_pass(validated, config, steps, _ERRORS_TO_RULE_OUT):
            return {"feasible": 0}
    rng = generator(config.seed, "feasibility", steps)
    tried = feasibility.trial(lambda count: play_some(count, rng), config, steps, could_win)
    scores = _scores(tried, config)
    kept = {name: scores[name] for name in (*RANKED_BY, metric_name(config.best_metric)) if name in scores}
    kept |= {name: cost for name, cost in limited_costs(scores, config).items() if not math.isnan(cost)}
    row, verdict = (
        {TRIAL + name: value for name, value in kept.items()},
        feasibility.verdict(tried, config, steps),
    )
    return row if verdict is None and not could_win(tried) else row | {"feasible": int(bool(verdict))}


def _scores(played: Episodes, config: Config) -> Row:
    return summarize(played, config, warns=False) | info_row(played.infos)
