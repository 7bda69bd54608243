"""dppo eval"""

import json
from functools import partial
from pathlib import Path

from dppo.cli.info import print_fields
from dppo.cli.options import Parser, add_config_flags, add_policy_arguments, number, values_of
from dppo.errors import InputError
from dppo.launch.eval_rank import Request, Results, run_eval_rank
from dppo.parallel.connect import expects_peers, is_first_process
from dppo.parallel.launcher import launch_ranks
from dppo.training.evaluation.scores import score_names

_OVERRIDES = (
    "env",
    "env_kwargs",
    "wrappers",
    "max_episode_steps",
    "batched_physics",
    "env_workers",
    "physics",
    "evaluation_step_limit",
    "video_seconds",
    "hang_timeout",
)


def main(argv: list[str]) -> int:
    if {"-h", "--help", "--table"} & set(argv):
        if is_first_process():
            _print_tables(_read_request(argv), "--json" in argv)
        return 0
    if not expects_peers() and (ranks := _read_request(argv).ranks_to_start) > 1:
        return launch_ranks(ranks, ["eval", *argv], ranks_save=False)
    if results := run_eval_rank(lambda: _read_request(argv)):
        _print_results(results, "--json" in argv)
    return 0


def _parser() -> Parser:
    parser = Parser(prog="dppo eval", description="Play whole episodes with a saved policy.")
    add_policy_arguments(parser)
    add = parser.add_argument
    add_manner = partial(add, group=parser.add_mutually_exclusive_group())
    episodes, seed = number("--episodes", least=1, most=10_000_000), number("--seed", least=0)
    add("--episodes", type=episodes, default=10, metavar="N", help="(default: 10)")
    seed_help = "The episodes' seeds are drawn from it. (default: 0)"
    add("--seed", dest="episode_seed", type=seed, default=0, metavar="N", help=seed_help)
    add_manner("--greedy", action="store_true", default=None, help="Take the likeliest action.")
    add_manner("--sampled", dest="greedy", action="store_false", help="Sample actions, as in training.")
    add("--video", dest="film", type=Path, metavar="FILE", help="Film the first episode, as .mp4 or .gif.")
    add("--window", dest="live", action="store_true", help="Show the episodes in a window.")
    add("--table", action="store_true", help="Print the policy of each Discrete observation instead.")
    add("--json", action="store_true", help="Print one JSON object, with each episode's seed and return.")
    add_config_flags(parser, [name for name in _OVERRIDES if name != "physics"], default="the run's")
    add_config_flags(parser, ["physics"], default="cpu")
    add_config_flags(parser, ["ranks"])
    return parser


def _read_request(argv: list[str]) -> Request:
    arguments = _parser().parse_args(argv)
    options = values_of(arguments)
    return Request(
        run=arguments.run,
        checkpoint=arguments.checkpoint,
        body=arguments.body,
        trust_code=arguments.trust_code,
        encoder=arguments.encoder,
        episodes=arguments.episodes,
        seed=arguments.episode_seed,
        greedy=arguments.greedy,
        video=arguments.film,
        window=arguments.live,
        ranks=options.get("ranks"),
        overrides={name: options[name] for name in _OVERRIDES if name in options},
    )


def _print_results(results: Results, as_json: bool) -> None:
    if as_json:
        print(json.dumps(results.get(None) or {"bodies": results}))
        return
    for index, (body, result) in enumerate(results.items()):
        if index:
            print()
        summary = {name: value for name, value in result.items() if not isinstance(value, list | dict)}
        summary |= {f"info/{key}": mean for key, mean in result["info"].items()}
        for key, mean in result["final_info"].items():
            if "/" not in key or score_names([f"final_info/{key}_mean"]):  # terms would fill the screen
                summary[f"final_info/{key}"] = mean
        print_fields({"body": body} | summary)


def _print_tables(request: Request, as_json: bool) -> None:
    if as_json or request.video or request.window:
        raise InputError("--table prints text and plays nothing: leave out --json, --video and --window")
    from dppo.policy.policy import Policy
    from dppo.policy.table import policy_table

    tables = [
        f"{body}\n" * (body is not None) + policy_table(Policy(state, request.encoder))
        for body, state in request.read_states().items()
    ]
    print("\n\n".join(tables))
