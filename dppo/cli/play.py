"""dppo play"""

from pathlib import Path

from dppo.cli.options import Parser, add_config_flags, add_policy_arguments, number, values_of
from dppo.errors import InputError
from dppo.parallel.connect import is_first_process


def main(argv: list[str]) -> int:
    if not is_first_process():
        return 0
    parser = Parser(prog="dppo play", description="Watch and steer a robot's policy in a browser.")
    add_policy_arguments(parser)
    add, port = parser.add_argument, number("--port", least=0, most=65535)
    add("--port", type=port, default=8080, metavar="N", help="0 takes any free one. (default: 8080)")
    add(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="Where to listen. (default: 127.0.0.1, this machine alone)",
    )
    add("--follow", action="store_true", help="Keep to the newest checkpoint of a running job.")
    add_config_flags(parser, ["env", "env_kwargs"], default="the run's")
    arguments = parser.parse_args(argv)
    options, can_follow = (
        values_of(arguments),
        Path(arguments.run).expanduser().joinpath("run.json").is_file(),
    )
    if arguments.follow and (arguments.checkpoint or not can_follow):
        raise InputError("--follow needs a run's folder, and no --checkpoint")

    import torch

    from dppo.play import serving
    from dppo.play.player import Player
    from dppo.policy.files import read_policy_state
    from dppo.policy.policy import Policy
    from dppo.training.tracking.display import printing

    def read_policy() -> Policy:
        chosen = arguments.run, arguments.checkpoint, arguments.body
        return Policy(read_policy_state(*chosen, trust_code=arguments.trust_code), arguments.encoder)

    torch.set_num_threads(1)  # it may share a node with the job that it follows
    with printing("warning"):
        player = Player(
            read_policy, {name: options[name] for name in ("env", "env_kwargs") if options.get(name)}
        )
        server = serving.open_server(arguments.host, arguments.port)
        try:
            print(serving.directions(arguments.host, server.get_port()), flush=True)
            serving.serve(server, player, can_follow and not arguments.checkpoint, arguments.follow)
        except KeyboardInterrupt:
            pass
        finally:
            server.stop()
    return 0
