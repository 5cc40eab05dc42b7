"""Find the resection cavity on post-operative T1w scans, and report what is left of each brain region."""

import argparse
from typing import Any

from resectionprep.cli.common import Parser, execute, file, folder, positive
from resectionprep.errors import UsageError
from resectionprep.resources import available_cores, limit_threads
from resectionprep.settings import Settings


def _session(text: str) -> str:
    return text.removeprefix("ses-")


def build_parser() -> Parser:
    parser = Parser("resectionprep", __doc__)
    parser.add_argument("bids_dir", type=folder, help="the BIDS data set; it is only read")
    parser.add_argument("out_dir", type=folder, help="where the derivatives go")
    parser.add_argument("analysis_level", choices=["participant"])

    add = parser.add_argument_group("which scans").add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--participant-label", "--participant_label", metavar="LABEL", help="default: all subjects", **many)
    add(
        "--preop-session",
        type=_session,
        metavar="LABEL",
        help="needed unless it is preop, pre, presurgery...",
    )
    add(
        "--postop-session",
        type=_session,
        metavar="LABEL",
        help="needed unless it is postop, post, postop6m...",
        **many,
    )
    add(
        "--bids-filter-file",
        type=file,
        metavar="FILE",
        help="JSON with pybids filters under t1w, preop or postop",
    )
    add("--ignore", choices=["preop"], help="act as if there were no pre-op scan", **many)

    add = parser.add_argument_group("the cavity").add_argument
    add("--segment-only", action="store_true", help="the cavity mask alone")
    add(
        "--cavity-masks",
        type=folder,
        metavar="DIR",
        help="a derivatives folder of your own masks, in either space",
    )
    add(
        "--cavity-model",
        type=folder,
        metavar="DIR",
        default=Settings.cavity_model,
        help="another model folder",
    )

    add = parser.add_argument_group("the regions").add_argument
    add("--parcellation", choices=["builtin", "antspynet", "freesurfer"], default="builtin")
    add("--fs-subjects-dir", type=folder, metavar="DIR", help="FreeSurfer's or FastSurfer's subjects folder")
    add(
        "--antspynet-dir",
        type=folder,
        metavar="DIR",
        help="the folder with ANTsPyNet's weights and templates",
    )
    add("--antspynet-download", action="store_true", help="first download what that folder lacks")
    add(
        "--atlas",
        type=file,
        metavar="FILE",
        action="append",
        default=[],
        help="add a table for this atlas; repeatable",
    )

    add = parser.add_argument_group("resources").add_argument
    add("-w", "--work-dir", type=folder, metavar="DIR", help="keep intermediate results here, and reuse them")
    add("--nprocs", type=positive, metavar="N", help="cores to use; default: all that this job may")
    add(
        "--random-seed",
        type=positive,
        metavar="N",
        default=Settings.random_seed,
        help="for the registration's sampling",
    )
    return parser


def _settings(args: argparse.Namespace) -> Settings:
    for engine, option, given in (
        ("freesurfer", "--fs-subjects-dir", args.fs_subjects_dir),
        ("antspynet", "--antspynet-dir", args.antspynet_dir),
    ):
        if (args.parcellation == engine) != bool(given):
            raise UsageError(f"--parcellation {engine} and {option} go together.")
    if args.antspynet_download and not args.antspynet_dir:
        raise UsageError("--antspynet-download needs --parcellation antspynet and --antspynet-dir.")
    given = {name: value for name, value in vars(args).items() if name in Settings.__dataclass_fields__}
    return Settings(atlases=tuple(args.atlas), **given)


def job(args: argparse.Namespace) -> int:
    settings = _settings(args)
    limit_threads(min(args.nprocs or available_cores(), available_cores()))
    from resectionprep.dataset import Selection, read_filters
    from resectionprep.workflows.run import run_participants

    filters = read_filters(args.bids_filter_file) if args.bids_filter_file else {}
    selection = Selection(args.preop_session, tuple(args.postop_session), "preop" in args.ignore, filters)
    return run_participants(settings, selection, args.participant_label)


def main(argv: list[str] | None = None) -> int:
    return execute(job, build_parser().parse_args(argv))
