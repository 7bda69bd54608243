"""dppo report"""

from pathlib import Path

from dppo.cli.options import Parser, number
from dppo.parallel.connect import is_first_process
from dppo.text import aligned, printable


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="dppo report",
        description="Compare runs in one HTML page, with figures and tables for a paper. "
        "Runs that differ only in their seed form a group.",
    )
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="A run folder, or a folder of runs.")
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="Where to write (default: report).")
    add("--x", choices=("steps", "time"), default="steps", help="The curves' x axis (default: steps).")
    add(
        "--smooth",
        type=number("--smooth", float, least=0, most=1),
        default=0.02,
        metavar="SHARE",
        help="The moving average's window, as a share of the x range; 0 for none (default: 0.02).",
    )
    add(
        "--metric",
        default="episode/return_mean",
        metavar="NAME",
        help="What runs are scored by (default: episode/return_mean).",
    )
    add("--plot", nargs="+", action="extend", default=[], metavar="NAME", help="More metrics to draw.")
    add(
        "--video-mb",
        type=number("--video-mb", float, least=0),
        default=30.0,
        metavar="X",
        help="Megabytes of video that the page may hold (default: 30).",
    )
    args = parser.parse_args(argv)
    if not is_first_process():
        return 0

    from dppo.report.build import write_report
    from dppo.report.panels import View

    view = View(args.metric, args.x == "time", args.smooth, args.plot)
    report = write_report(args.runs, args.out.expanduser(), view, args.video_mb)
    for section in report.sections:
        print(section.task.name)
        for table in section.results.values():
            header = [column.title for column in table.columns]
            print(*aligned([header, *table.shown_rows()]), "", sep="\n")
    for note in report.notes:
        print(printable(f"Note: {note}"))
    print(printable(f"Wrote {report.page}, with figures/ and tables/ beside it."))
    return 0
