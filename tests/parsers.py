"""What the commands take, found without running them."""

import dppo
from dppo.cli import main
from dppo.cli.options import Parser


def flags_of(command, monkeypatch):
    parsers = []

    def intercept(parser, *_):
        parsers.append(parser)
        raise dppo.InputError("seen")

    with monkeypatch.context() as patch:
        patch.setattr(Parser, "parse_known_args", intercept)
        main([command, "--dry-run"])
    return set(parsers[0].flags)
