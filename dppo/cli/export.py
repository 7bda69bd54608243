"""dppo export"""

import contextlib
import json
import logging
import sys
from pathlib import Path
from typing import Any

from dppo.cli.info import print_fields
from dppo.cli.options import Parser, add_policy_arguments
from dppo.errors import InputError
from dppo.parallel.connect import is_first_process

log = logging.getLogger(__name__)


def main(argv: list[str]) -> int:
    if not is_first_process():
        return 0
    description = "Write a policy as one file that dppo.load_policy opens, or as ONNX."
    parser = Parser(prog="dppo export", description=description)
    add_policy_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="(default: the run's name with .safetensors or .onnx, here)")
    add("--onnx", action="store_true", help="Write ONNX, as an --out that ends in .onnx does.")
    add(
        "--greedy",
        action="store_true",
        help="For ONNX: take the likeliest action, also where the run samples.",
    )
    add("--json", action="store_true", help="Print one JSON object.")
    arguments = parser.parse_args(argv)
    is_onnx = arguments.out.suffix.lower() == ".onnx" if arguments.out else arguments.onnx
    if arguments.onnx and not is_onnx:
        raise InputError(f"--onnx needs an --out that ends in .onnx, which {arguments.out} does not")
    if arguments.greedy and not is_onnx:
        raise InputError(
            "--greedy is for ONNX. A .safetensors export acts in either way, as act(greedy=...) asks."
        )

    from dppo.policy.export.writing import write_native, write_onnx
    from dppo.policy.files import name_for_body, read_policy_state
    from dppo.policy.groups import group_states
    from dppo.policy.policy import Policy
    from dppo.training.tracking.display import printing

    with contextlib.redirect_stdout(sys.stderr), printing("warning"):  # an encoder may print
        chosen = arguments.run, arguments.checkpoint, arguments.body
        state = read_policy_state(*chosen, trust_code=arguments.trust_code)
        if (doubt := state.get("doubt")) and doubt.was_tested:
            raise InputError(f"{doubt.text} To export it all the same, pass --checkpoint latest.")
        if doubt:
            log.warning("%s", doubt.text)
        policy = Policy(state, arguments.encoder)
        if arguments.greedy and policy.config.cost_limit and not policy.config.acts_greedily:
            from dppo.training.evaluation.scoring import require_feasible_when_greedy

            require_feasible_when_greedy(policy)
        name = Path(arguments.run).expanduser().resolve().name.removesuffix(".safetensors")
        default = name_for_body(Path(name + (".onnx" if is_onnx else ".safetensors")), arguments.body)
        file = (arguments.out or default).expanduser()
        greedy = arguments.greedy or policy.config.acts_greedily
        results: dict[str | None, dict[str, Any]] = {}
        if is_onnx and (groups := group_states(state)):  # each agent runs its own graph
            for group, of_group in groups.items():
                path = name_for_body(file, group) if len(groups) > 1 else file
                results[group] = write_onnx(Policy(of_group, arguments.encoder), path, greedy)
        else:
            results[None] = write_onnx(policy, file, greedy) if is_onnx else write_native(policy, file)
    if arguments.json:
        print(json.dumps(results.get(None) or {"bodies": results}))
        return 0
    for body, result in results.items():
        print_fields(
            {"body": body} | {key: "; ".join(v) if isinstance(v, list) else v for key, v in result.items()}
        )
    return 0
