"""Add the cavities to a raw data set as label-lesion_roi masks, for fMRIPrep, sMRIPrep and QSIPrep.

This is the one command that writes into a raw data set. It overwrites nothing.
"""

import argparse

from resectionprep.bids.options import folder
from resectionprep.cli.common import Parser, add_participants, execute, log
from resectionprep.errors import UserError


def _job(args: argparse.Namespace) -> int:
    from resectionprep.bids.dataset import subject_labels
    from resectionprep.bids.lesions import export_lesion
    from resectionprep.bids.members import members

    subject_labels(args.target, [])
    codes = []
    for label in subject_labels(args.results, args.participant_label):
        for member in members(args.results, label, ()):
            try:
                export_lesion(member, args.target)
            except UserError as error:
                log.error("sub-%s ses-%s was not exported: %s", label, member.session, error)
                codes.append(error.exit_code)
    return next(iter(codes), 0)


def main(argv: list[str] | None = None) -> int:
    parser = Parser("resectionprep-export-lesions", __doc__)
    parser.add_argument("results", type=folder, help="resectionprep's output folder")
    parser.add_argument("target", type=folder, help="the BIDS data set that gets the masks")
    add_participants(parser.add_argument)
    return execute(_job, parser.parse_args(argv))
