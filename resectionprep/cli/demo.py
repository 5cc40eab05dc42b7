"""Make a small simulated patient, and run resectionprep on it."""

import argparse

from resectionprep.bids.options import folder
from resectionprep.cli import run
from resectionprep.cli.common import Parser, execute, log
from resectionprep.system.resources import limit_threads


def _make(args: argparse.Namespace) -> int:
    limit_threads()
    from resectionprep.training.demo import write_demo

    log.info("Simulating a temporal lobectomy in the ICBM152 brain")
    write_demo(args.dir / "bids")
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = Parser("resectionprep-demo", __doc__)
    parser.add_argument("dir", type=folder, help="gets the data set in bids/ and the results in out/")
    args = parser.parse_args(argv)
    job = [str(args.dir / "bids"), str(args.dir / "out"), "participant", *["-v"] * args.verbose]
    if code := execute(_make, args) or run.main(job):
        return code
    print(f"Report: {args.dir / 'out/sub-demo.html'}")
    return 0
