"""dppo submit: trains as a SLURM job that requeues itself."""

from dppo.cli.options import Parser, parse_train_arguments
from dppo.cluster.submission import Request, extra_options, submit, write_script
from dppo.job.plan import make_plan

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
    "job-name": ("-J", "Name of the job (default: that of the run folder)."),
}


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="dppo submit",
        description="Train as a SLURM job that checkpoints before its time limit and requeues itself. "
        "Every argument that is not listed here is one of dppo train.",
    )
    parser.usage = "dppo submit [options] [--] ENV [train options]"
    add = parser.add_argument
    add("--dry-run", action="store_true", help="Print the script; write and submit nothing.")
    add("-n", "--ranks", "--ntasks", metavar="N", help="Ranks in all.")
    add("-t", "--time", default="4h", help="Limit of each launch: 4h, 4:00:00 or minutes (default: 4h).")
    add("--grace", default="120s", metavar="TIME", help="Stop this long before the limit (default: 120s).")
    add("--seeds", "--array", help="A job array with one run for each seed: 0-4 or 1,5,9.")
    add("--out", metavar="RUN", help="Run folder; with --seeds, the folder of the runs.")
    add("--mpi", metavar="PLUGIN", help="srun's MPI plugin (default: pmix for Open MPI, otherwise pmi2).")
    add("--setup", action="append", default=[], metavar="CODE", help="Shell code to run first. Repeatable.")
    add("--sbatch", action="append", default=[], metavar="NAME[=VALUE]", help="Any other option of sbatch.")
    group = parser.add_argument_group("passed to sbatch")
    for name, (short, text) in _SBATCH_OPTIONS.items():
        group.add_argument(*filter(None, (short, f"--{name}")), dest=name, metavar="X", help=text)
    args, train = parser.parse_known_args([word for word in argv if word != "--"])
    given = parse_train_arguments([*train, f"--out={args.out}"] if args.out else train)
    if args.seeds and any(word.partition("=")[0] == "--seed" for word in train):
        parser.error("give --seed or --seeds, not both")
    named = {name: vars(args)[name] for name in _SBATCH_OPTIONS if vars(args)[name] is not None}
    options = extra_options(args.sbatch) | named
    request = Request(args.time, args.grace, args.ranks, args.seeds, args.mpi, args.setup, options)
    script = write_script(request, train, given, lambda values, ranks: make_plan(values, ranks).config)
    if args.dry_run:
        print(script.text, end="")
    else:
        print(f"Submitted batch job {submit(script)}. Its script is {script.path}.")
    return 0
