"""Compare resectionprep's masks and tables with reference masks."""

import argparse

from resectionprep.bids.options import file, folder, positive
from resectionprep.cli import run
from resectionprep.cli.common import Parser, execute, log
from resectionprep.errors import MissingInputError, UsageError
from resectionprep.system.files import require_outside


def build_parser() -> Parser:
    parser = Parser("resectionprep-evaluate", __doc__)
    parser.epilog = "Other options, such as --segment-only, go to resectionprep when it is run."
    parser.add_argument("reference", type=folder, help="BIDS derivatives with masks named like ours, or EPISURG")
    parser.add_argument("out_dir", type=folder, help="where the tables and plots go")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--results", type=folder, metavar="DIR", help="score this output folder")
    source.add_argument("--bids-dir", type=folder, metavar="DIR", help="run on this data set first; EPISURG needs none")
    parser.add_argument("--groups", type=file, metavar="FILE", help="a table: participant_id, and columns to group by")
    parser.add_argument("--rater", type=positive, default=1, help="whose EPISURG masks to use (default: 1)")
    return parser


def _job(args: argparse.Namespace) -> int:
    from resectionprep.evaluation.references import episurg_as_bids, find_references, is_episurg
    from resectionprep.system.tables import read_subjects

    for given in filter(None, (args.reference, args.bids_dir)):
        require_outside(args.out_dir, given)
    references = find_references(args.reference, args.rater)
    groups = read_subjects(args.groups) if args.groups else {}
    results, code = args.results, 0
    if results is None:
        results, bids_dir = args.out_dir / "resectionprep", args.bids_dir
        if bids_dir is None and is_episurg(args.reference):
            episurg_as_bids(references, bids_dir := args.out_dir / "bids")
        if bids_dir is None:
            raise UsageError("Give --results to score a finished run, or --bids-dir to run resectionprep first.")
        subjects = [reference.subject for reference in references]
        code = run.job(
            run.build_parser().parse_args(
                [str(bids_dir), str(results), "participant", *args.passed_on, "--participant-label", *subjects]
            )
        )
    elif args.passed_on:
        raise UsageError(f"With --results nothing is run, so these have no use: {' '.join(args.passed_on)}")
    if not results.is_dir():
        raise MissingInputError(f"{results} is not a folder.")

    from resectionprep.evaluation.study import evaluate

    overall = evaluate(results, references, groups, args.out_dir).iloc[0]
    log.info(
        "%d cavities: median Dice %.3f, %d missed. %d controls: %d given a cavity. %d without a result. See %s",
        *overall[["n", "dice_median", "misses", "controls", "false_positives", "no_result"]],
        args.out_dir / "summary.tsv",
    )
    return code


def main(argv: list[str] | None = None) -> int:
    args, passed_on = build_parser().parse_known_args(argv)
    args.passed_on = passed_on
    return execute(_job, args)
