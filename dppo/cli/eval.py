"""dppo eval"""

import contextlib
import json
import sys
from pathlib import Path

from dppo.cli.info import print_fields
from dppo.cli.options import Parser, add_config_flags, number, values_of
from dppo.parallel.connect import is_first_process

_OVERRIDES = (
    "env",
    "env_kwargs",
    "wrappers",
    "max_episode_steps",
    "batched_physics",
    "evaluation_step_limit",
)


def main(argv: list[str]) -> int:
    parser = Parser(prog="dppo eval", description="Play whole episodes with a run's policy.")
    parser.add_argument("run", metavar="RUN", help="A run folder, a checkpoint folder or a policy file.")
    parser.add_argument(
        "--checkpoint", default="latest", help="latest, best or a step count. (default: latest)"
    )
    parser.add_argument(
        "--episodes", type=number("--episodes", least=1), default=10, metavar="N", help="(default: 10)"
    )
    parser.add_argument("--seed", dest="episode_seed", type=number("--seed", least=0), default=0, metavar="N")
    manner = parser.add_mutually_exclusive_group()
    manner.add_argument("--greedy", action="store_true", default=None, help="Take the likeliest action.")
    manner.add_argument(
        "--sampled", dest="greedy", action="store_false", help="Sample actions, as in training."
    )
    parser.add_argument(
        "--video", dest="film", type=Path, metavar="FILE", help="Film an episode, as .mp4 or .gif."
    )
    parser.add_argument(
        "--table", action="store_true", help="Print the policy of each Discrete observation instead."
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    add_config_flags(parser, (*_OVERRIDES, "video_seconds"))
    arguments = parser.parse_args(argv)
    overrides = values_of(arguments)
    if not is_first_process():
        return 0

    from dppo.job.scoring import score
    from dppo.runs.display import printing
    from dppo.runs.policy import load_policy
    from dppo.runs.table import policy_table

    if arguments.table:
        print(policy_table(load_policy(arguments.run, arguments.checkpoint)))
        return 0
    with (
        contextlib.redirect_stdout(sys.stderr),
        printing("warning"),
    ):  # envs print; the result stays parseable
        policy = load_policy(arguments.run, arguments.checkpoint)
        result = score(
            policy, overrides, arguments.episodes, arguments.episode_seed, arguments.greedy, arguments.film
        )
    if arguments.json:
        print(json.dumps(result))
    else:
        print_fields(result)
    return 0
