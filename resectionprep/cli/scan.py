"""Run resectionprep on loose files: NIfTI, MGZ, or a DICOM folder or zip."""

import argparse

from resectionprep.bids.options import file, folder
from resectionprep.bids.settings import Execution, Settings
from resectionprep.cli import common
from resectionprep.cli.common import Parser, execute
from resectionprep.system.resources import limit_threads, prefer_onednn


def build_parser() -> Parser:
    parser = Parser("resectionprep-scan", __doc__)
    add = parser.add_argument
    add("postop", type=file, help="the T1w after surgery")
    add("-o", "--out-dir", type=folder, metavar="DIR", required=True, help="where the results go")
    add("--preop", type=file, metavar="FILE", help="the T1w before surgery")
    add("--mask", type=file, metavar="FILE", help="your own mask of the cavity, on the post-op scan")
    for flag, about in (("--inside", "a missed part of the cavity"), ("--outside", "a wrong part of the outline")):
        about = f"a click in {about}, in the scan's RAS millimetres; repeatable"
        add(flag, type=float, nargs=3, metavar=("X", "Y", "Z"), action="append", default=[], help=about)
    add("--participant-label", metavar="LABEL", help="for the file names; default: 01")
    add("--freesurfer-labels", type=file, metavar="FILE", help="aparc.DKTatlas+aseg.mgz of the pre-op scan")
    common.add_options(add, Settings, bids=False)
    common.add_options(add, Execution, bids=False)
    return parser


def _job(args: argparse.Namespace) -> int:
    limit_threads(args.nprocs)
    from resectionprep.api import process_scan

    result = process_scan(**{name: value for name, value in vars(args).items() if name != "verbose"})
    print(f"Report: {result.report}\nPDF: {result.pdf}")
    return 0


def main(argv: list[str] | None = None) -> int:
    prefer_onednn(argv is None)
    return execute(_job, build_parser().parse_args(argv))
