"""Make a simulated patient, or a small cohort with outcomes, and run resectionprep on it."""

import argparse

from resectionprep.bids.options import folder
from resectionprep.cli import run
from resectionprep.cli.common import Parser, execute, log
from resectionprep.errors import UsageError
from resectionprep.system.resources import limit_threads, prefer_onednn

_FEWEST, _MOST = 12, 99


def _make(args: argparse.Namespace) -> int:
    if args.cohort is not None and not _FEWEST <= args.cohort <= _MOST:
        raise UsageError(f"--cohort takes {_FEWEST} to {_MOST} patients: fewer are too few to analyse.")
    limit_threads()
    from resectionprep.training.demo import write_demo, write_demo_cohort

    log.info(
        "Simulating %s in the ICBM152 brain", f"{args.cohort} operations" if args.cohort else "a temporal lobectomy"
    )
    if args.cohort:
        write_demo_cohort(args.dir / "bids", args.cohort)
    else:
        write_demo(args.dir / "bids")
    return 0


def main(argv: list[str] | None = None) -> int:
    prefer_onednn(argv is None)
    parser = Parser("resectionprep-demo", __doc__)
    parser.add_argument("dir", type=folder, help="gets the data set in bids/ and the results in out/")
    about = f"this many patients with outcomes, and the group level too; default: {_FEWEST}"
    parser.add_argument("--cohort", type=int, nargs="?", const=_FEWEST, metavar="N", help=about)
    args = parser.parse_args(argv)
    job = [str(args.dir / "bids"), str(args.dir / "out"), *["-v"] * args.verbose]
    if code := execute(_make, args) or run.main([*job, "participant"]):
        return code
    if args.cohort and (code := run.main([*job, "group", "--outcome", "engel"])):
        return code
    print(f"Report: {args.dir / 'out' / ('group.html' if args.cohort else 'sub-demo.html')}")
    return 0
