"""The arguments by which `dppo eval` and `dppo export` choose a policy."""

from dppo.cli.options import Parser


def add_policy_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder, a checkpoint, a policy file or an export.")
    add("--checkpoint", default="latest", help="latest, best or a step count. (default: latest)")
    add("--body", metavar="NAME", help="One body of a multi-task run.")
    add("--encoder", metavar="PATH", help="Your copy of the policy's custom encoder, by import path.")
    add("--trust-code", action="store_true", help="Import the code that a file outside a run folder names.")
