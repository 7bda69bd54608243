"""The flags with which submit and sweep ask SLURM for a job."""

import argparse

from dppo.cli.options import Parser
from dppo.cluster.submission import Request, extra_options

_SBATCH_OPTIONS = {
    "nodes": ("-N", "Nodes."),
    "ntasks-per-node": (None, "Ranks on each node."),
    "cpus-per-task": ("-c", "Cores of each rank."),
    "gpus-per-node": (None, "GPUs on each node, which its ranks take in turn."),
    "gpus-per-task": (None, "GPUs of each rank."),
    "gres": (None, "Generic resources, such as gpu:4."),
    "mem": (None, "Memory on each node."),
    "mem-per-cpu": (None, "Memory for each core."),
    "partition": ("-p", "Partition."),
    "account": ("-A", "Account."),
    "qos": ("-q", "Quality of service."),
    "constraint": ("-C", "Features that the nodes must have."),
    "job-name": ("-J", "Name of the job (default: that of the folder)."),
}


def add_slurm_flags(parser: Parser) -> None:
    add = parser.group("SLURM")
    add("-t", "--time", help="Limit of each launch: 4h, 4:00:00 or minutes (default: 4h).")
    add("--grace", metavar="TIME", help="Stop this long before the limit (default: 120s).")
    add(
        "--mpi",
        metavar="PLUGIN",
        help="srun's MPI plugin (default: the one for an MPI wheel, or the site's).",
    )
    add("--setup", action="append", metavar="CODE", help="Shell code to run first. Repeatable.")
    add("--sbatch", action="append", metavar="NAME[=VALUE]", help="Any other option of sbatch.")
    add = parser.group("passed to sbatch")
    for name, (short, text) in _SBATCH_OPTIONS.items():
        add(*filter(None, (short, f"--{name}")), dest=name, metavar="X", help=text)


def slurm_flags_given(args: argparse.Namespace) -> list[str]:
    names = ("time", "grace", "mpi", "setup", "sbatch", *_SBATCH_OPTIONS)
    return [f"--{name}" for name in names if vars(args)[name] is not None]


def request_of(args: argparse.Namespace, ranks: str | None, array: str | None = None) -> Request:
    named = {name: vars(args)[name] for name in _SBATCH_OPTIONS if vars(args)[name] is not None}
    options = extra_options(args.sbatch or []) | named
    return Request(args.time or "4h", args.grace or "120s", ranks, array, args.mpi, args.setup or (), options)
