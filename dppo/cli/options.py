"""The parser, and the flags that commands share. Most are made from the config's fields."""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from dppo.config.algorithms import BUILT_IN, GENERAL, algorithm_defaults, preset_tables
from dppo.config.env_arguments import BUILT_IN_TASKS
from dppo.config.options import Option, Rules
from dppo.config.resolve import given_values, show
from dppo.config.schema import OPTIONS
from dppo.config.values import convert
from dppo.errors import InputError, suggest

_ENV_NAME = re.compile(r"-v\d|:")
_TOPICS = {re.split("[ ,]", option.heading)[0].lower(): option.group for option in OPTIONS.values()}
_COMMON = """algo steps seed out num_envs rollout_steps init_from env_kwargs max_episode_steps hidden memory lr
    entropy_coef gamma cost_limit curiosity ranks device time_limit"""


class Parser(argparse.ArgumentParser):
    """Takes underscores for dashes, never guesses at an abbreviation, and raises InputError."""

    def __init__(self, **kwargs: Any) -> None:
        self.flags: list[str] = []
        super().__init__(allow_abbrev=False, **kwargs)

    def add_argument(self, *names: str, group: Any = None, **settings: Any) -> argparse.Action:
        """Every flag is added through here, so that a misspelt one can be matched against them all."""
        self.flags += [name for name in names if name.startswith("-")]
        add = group.add_argument if group else super().add_argument
        return add(*names, **settings)

    def group(self, title: str) -> Callable[..., argparse.Action]:
        return partial(self.add_argument, group=self.add_argument_group(title))

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = [re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word) for word in args]
        # argparse would take -1e-3 for a flag. Values are stripped when they are read.
        words = [f" {word}" if re.match(r"-\.?\d", word) else word for word in words]
        parsed, rest = super().parse_known_args(words, namespace)
        return parsed, [re.sub(r"^ (?=-\.?\d)", "", word) for word in rest]

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, rest = self.parse_known_args(args, namespace)
        unknown = [word.partition("=")[0] for word in rest if re.match(r"-(?!\.?\d)", word)]
        if unknown:
            hint = suggest(unknown[0], self.flags) or f" See `{self.prog} --help`."
            raise InputError(f"unknown flag {unknown[0]}.{hint}")
        if isinstance(getattr(parsed, "env", None), list):
            # argparse fills a list of positionals only once, and flags may come before or between them.
            parsed.env = [*parsed.env, *(word for word in rest if _ENV_NAME.search(word) or not parsed.env)]
            rest = [word for word in rest if word not in parsed.env]
        if rest:
            self.error(f"unexpected argument {rest[0]!r}")
        return parsed


def number(flag: str, kind: type = int, **rules: Any) -> Callable[[str], Any]:
    """An argparse type that reads numbers as the config does."""

    def read(text: str) -> Any:
        try:
            return convert(Option(flag, object, None, kind, Rules("", **rules)), text, flag)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error).removeprefix(f"{flag}: ")) from None

    return read


def add_config_flags(
    parser: Parser, names: Iterable[str], default: str | None = None, by_algorithm: bool = False
) -> None:
    """`default` replaces the options' own in the help."""
    groups: dict[type, Any] = {}
    for option in (OPTIONS[name] for name in names):
        if option.group not in groups:
            groups[option.group] = parser.group(option.heading)
        text = option_help(option, default, by_algorithm).replace("%", "%%")
        settings: dict[str, Any] = {"default": argparse.SUPPRESS, "help": text}
        if option.kind is bool:
            # --flag, --no-flag, and --flag false
            settings |= {"nargs": "*" if option.is_list else "?", "action": _Truth, "metavar": "BOOL"}
            groups[option.group]("--no-" + option.flag[2:], dest=option.name, **_NEGATION)
        elif option.kind is dict or option.name == "wrappers":
            settings |= {
                "nargs": "+",
                "action": "extend",
                "metavar": "KEY=VALUE" if option.kind is dict else "NAME",
            }
        else:
            plain = {int: "N", float: "TIME" if option.rules.duration else "X", str: "TEXT"}[option.kind]
            settings |= {
                "nargs": "+" if option.is_list else None,
                "metavar": "|".join(option.choices) or plain,
            }
        groups[option.group](option.flag, **settings)


def option_help(option: Option, default: str | None, by_algorithm: bool) -> str:
    default = default or (option.default_if_none(",") if option.default is None else show(option.default))
    others: dict[str, list[str]] = {}
    for algo in BUILT_IN if by_algorithm else ():
        if (value := algorithm_defaults(algo).get(option.name)) is not None:
            others.setdefault(show(convert(option, value, option.name)), []).append(algo)
    if (general := preset_tables("ppo")[GENERAL].get(option.name)) is not None:
        others.setdefault(show(convert(option, general, option.name)), []).append("PPO's general preset")
    exceptions = "".join(f"; {', '.join(algos)}: {text}" for text, algos in others.items() if text != default)
    return f"{option.rules.help} (default: {default}{exceptions})"


def config_parser(prog: str, description: str, **settings: Any) -> Parser:
    parser = Parser(prog=prog, description=description, usage=f"{prog} ENV [options]", **settings)
    parser.add_argument("env", nargs="*", metavar="ENV", help=OPTIONS["env"].rules.help)
    parser.add_argument(
        "--config", metavar="FILE.toml", help="Options as top-level keys; flags override them."
    )
    return parser


def train_parser(names: Iterable[str] = OPTIONS, by_algorithm: bool = False) -> Parser:
    parser = config_parser(
        "dppo train",
        "Start, resume or extend a run, on one ENV or several. An algorithm and an env's preset may replace the "
        "defaults below; --dry-run shows the result. Every switch has a --no- form.",
        add_help=False,
        epilog=f"--help TOPIC shows more options. The topics are {', '.join(_TOPICS)} and all.",
    )
    parser.add_argument("-h", "--help", nargs="?", action=_Help, metavar="TOPIC", help="Show this help.")
    parser.add_argument(
        "--dry-run", action="store_true", help="Print the config, batch, updates and memory, and stop."
    )
    flagged = [name for name in names if name not in ("env", "envs")]
    add_config_flags(parser, flagged, by_algorithm=by_algorithm)
    return parser


def add_policy_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder, a checkpoint, a policy file or an export.")
    add(
        "--checkpoint",
        help="latest, best or a step count. (default: latest; under cost limits, the best that keeps them)",
    )
    add("--body", metavar="NAME", help="One body of a multi-task run.")
    add("--encoder", metavar="PATH", help="Your copy of the policy's custom encoder, by import path.")
    add("--trust-code", action="store_true", help="Import the code that a file outside a run folder names.")


def values_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, in the file or as flags."""
    flags = {
        name: convert(OPTIONS[name], value, OPTIONS[name].flag)
        for name, value in vars(arguments).items()
        if name in OPTIONS and value is not None and name != "env"
    }
    named = getattr(arguments, "env", None) or []
    after_switches = getattr(arguments, "envs_after_switches", [])
    flags["env"] = [*after_switches, *([named] if isinstance(named, str) else named)]
    return given_values(flags, getattr(arguments, "config", None))


def parse_train_arguments(argv: Sequence[str]) -> dict[str, Any]:
    return values_of(train_parser().parse_args(argv))


_NEGATION: dict[str, Any] = {"action": "store_false", "default": argparse.SUPPRESS, "help": argparse.SUPPRESS}


def _options_on(topic: str) -> list[str]:
    """An option's name stands for its group."""
    groups = {name.replace("_", "-"): option.group for name, option in OPTIONS.items()} | _TOPICS
    if topic != "all" and topic not in groups:
        hint = suggest(topic, groups) or f" The topics are {', '.join(_TOPICS)} and all."
        raise InputError(f"there is no help on {topic!r}.{hint}")
    names = [name for name, option in OPTIONS.items() if topic == "all" or option.group is groups[topic]]
    return names + ["shards"] * ("ranks" in names and "shards" not in names)  # which limit the ranks


class _Help(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, topic: Any, option_string: str | None = None) -> None:
        if not topic or _ENV_NAME.search(topic) or topic in BUILT_IN_TASKS:
            train_parser(_COMMON.split()).print_help()
        else:
            train_parser(_options_on(topic), by_algorithm=True).print_help()
        parser.exit()


class _Truth(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        is_env = isinstance(values, str) and _ENV_NAME.search(values) and not getattr(namespace, "env", None)
        if is_env:  # dppo train --popart Hopper-v5
            namespace.envs_after_switches = [*getattr(namespace, "envs_after_switches", []), values]
        setattr(namespace, self.dest, True if is_env or not values else values)
