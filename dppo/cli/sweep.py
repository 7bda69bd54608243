"""dppo sweep"""

from dppo.cli.options import Parser, train_parser, values_of
from dppo.cli.slurm_flags import add_slurm_flags, request_of, slurm_flags_given
from dppo.sweep.axes import table_of_words
from dppo.sweep.launch import run_here, submit_array
from dppo.sweep.spec import SWEEP_KEYS, read_sweep


def main(argv: list[str]) -> int:
    parser = _brief_parser() if {"-h", "--help"} & set(argv) else train_parser()
    parser.prog = "dppo sweep"
    _add_flags(parser)
    args = parser.parse_args(["--config", *argv] if argv and argv[0].lower().endswith(".toml") else argv)
    if not args.slurm and (unused := slurm_flags_given(args)):
        parser.error(f"{unused[0]} is for SLURM: add --slurm")
    file, args.config = args.config, None  # a sweep's file has keys that a run's has not
    typed = {key: vars(args)[key] for key in SWEEP_KEYS if vars(args)[key] is not None}
    typed |= {key: table_of_words(typed[key], f"--{key}") for key in ("grid", "search") if key in typed}
    sweep = read_sweep(values_of(args), typed, file)
    if not args.slurm:
        return run_here(sweep, args.dry_run)
    ranks = sweep.base.get("ranks")
    submit_array(sweep, request_of(args, None if ranks is None else str(ranks or "auto")), args.dry_run)
    return 0


def _brief_parser() -> Parser:
    """For the help, where the many options of dppo train would bury those of a sweep."""
    parser = Parser(
        usage="dppo sweep ENV --seeds 0 1 2 --grid lr=1e-3,3e-4 [options]\n       dppo sweep FILE.toml [options]",
        description="Train many seeds and settings. The same command resumes what is unfinished. "
        "Every option of dppo train may be given too, and holds for each trial.",
    )
    add = parser.add_argument
    add("--config", metavar="FILE.toml", help="Options as top-level keys, with a table [grid] or [search].")
    add("--out", metavar="DIR", help="Folder of the runs (default: runs/ENV-ALGO-sweep).")
    add("--ranks", metavar="N", help="Ranks of each trial (default: 1).")
    add("--dry-run", action="store_true", help="List the trials, or with --slurm print the script, and stop.")
    return parser


def _add_flags(parser: Parser) -> None:
    add = parser.group("what to vary")
    add("--seeds", nargs="+", action="extend", metavar="N", help="Seeds of each setting: 0 1 2, or 0-4.")
    add(
        "--grid",
        nargs="+",
        action="extend",
        metavar="NAME=A,B",
        help="Try every combination, as in: lr=1e-3,3e-4 'hidden=[64,64],[256]' env_kwargs.g=5,10",
    )
    add(
        "--search",
        nargs="+",
        action="extend",
        metavar="NAME=LOW..HIGH",
        help="Let Optuna choose, as in: lr=1e-4..1e-2:log epochs=2..10 activation=tanh,relu",
    )
    add("--trials", metavar="N", help="Settings that the search tries (default: 20).")
    add("--metric", metavar="NAME", help="What it maximizes, at a run's end (default: episode/return_mean).")
    add("--minimize", action="store_true", default=None, help="Minimize the metric instead.")
    add = parser.group("where to train")
    add("-j", "--jobs", metavar="N", help="Trials at a time (default: as many as the cores take).")
    add("--slurm", action="store_true", help="Submit the unfinished trials as a job array.")
    add_slurm_flags(parser)
