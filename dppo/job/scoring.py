"""Scores a saved policy in its own env, or in a variation of it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dppo import plugins
from dppo.config import Config
from dppo.config.resolve import overlay
from dppo.envs.factory import EnvFactory
from dppo.envs.probe import probe
from dppo.envs.rendering import RenderingError
from dppo.errors import InputError
from dppo.maths.seeds import draw_seeds, generator
from dppo.runs.evaluation import evaluate, film, meets_limits
from dppo.runs.policy import Policy

log = logging.getLogger(__name__)


def score(
    policy: Policy,
    overrides: Mapping[str, Any],
    episodes: int,
    seed: int,
    greedy: bool | None,
    video: Path | None,
) -> dict[str, Any]:
    """The episodes' seeds differ from validation's, by which the best checkpoint was chosen."""
    if video and video.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"--video {video}: the name must end in .mp4 or .gif")
    for folder in (Path.cwd(), policy.import_folder):
        plugins.add_import_folder(folder)
    config = Config(**overlay(policy.config.saved_values(), overrides))
    try:
        factory = EnvFactory(config)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. If the env has moved, name it with --env.") from error
    interface = probe(factory)
    if interface.signature() != policy.interface.signature():
        raise InputError(
            f"the env has {interface.signature()}, but the policy {policy.interface.signature()}"
        )

    greedy = config.acts_greedily if greedy is None else greedy
    row = evaluate(policy.model, interface, factory, episodes, generator(seed, "evaluation"), greedy)
    result: dict[str, Any] = {"steps": policy.steps, "greedy": greedy, **row}
    result |= {"meets_limits": meets_limits(row, config)} if config.cost_names else {}
    result.setdefault("cost_mean", None)
    if video:
        try:
            video.parent.mkdir(parents=True, exist_ok=True)
            first_seed = int(draw_seeds(generator(seed, "evaluation"), 1)[0])
            film(policy, factory, video, first_seed, config.video_seconds, greedy)
            result["video"] = str(video)
        except RenderingError as error:
            log.warning("no video: %s", error)
        except OSError as error:
            raise InputError(f"can't write {video}: {error.strerror}") from error
    return result
