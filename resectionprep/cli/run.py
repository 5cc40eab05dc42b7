"""Find the resection cavity on post-operative T1w scans, and report what is left of each brain region."""

import argparse
from functools import partial
from pathlib import Path

from resectionprep.bids.options import file, folder
from resectionprep.bids.settings import Execution, Settings
from resectionprep.cli import common
from resectionprep.cli.common import Parser, execute, options
from resectionprep.errors import UsageError
from resectionprep.system.files import require_outside
from resectionprep.system.resources import limit_threads, prefer_onednn


def build_parser() -> Parser:
    parser = Parser("resectionprep", __doc__)
    parser.add_argument("bids_dir", type=folder, help="the BIDS data set; it is only read")
    parser.add_argument("out_dir", type=folder, help="where the derivatives go")
    parser.add_argument("analysis_level", choices=["participant", "group"], help="group gathers finished subjects")
    common.add_scans(parser.add_argument_group("which scans").add_argument)
    add = parser.add_argument_group("the method and its outputs").add_argument
    common.add_options(add, Settings)
    add("--antspynet-download", action="store_true", help="first download what --antspynet-dir lacks")
    add = parser.add_argument_group("the group level").add_argument
    add("--include-estimated", action="store_true", help="use estimated values in the table of patients")
    add("--participants-file", type=file, metavar="FILE", help="default: participants.tsv in bids_dir")
    add("--outcome", metavar="COLUMN", help="Engel or ILAE classes, yes and no, or a number")
    add("--positive", metavar="VALUE", help="the good outcomes; default: Engel I, ILAE 1, or yes", **common.MANY)
    add("--covariates", metavar="COLUMN", help="adjust for these too", **common.MANY)
    add("--no-volume-adjustment", action="store_true", help="do not adjust for the total volume removed")
    common.add_options(parser.add_argument_group("resources").add_argument, Execution)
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
    if args.segment_only and (args.output_spaces or args.reference_image):
        raise UsageError("--output-spaces and --reference-image need a full run, not --segment-only.")
    if args.segment_only and (args.target or args.tracts):
        raise UsageError("--target and --tracts need a full run, not --segment-only.")
    return options(Settings, args)


def _participants(args: argparse.Namespace, settings: Settings, links: dict[str, Path], labels: list[str]) -> int:
    from resectionprep.bids.plan import Planner
    from resectionprep.bids.subjects import has_postop
    from resectionprep.parcellation import antspynet
    from resectionprep.runner.again import run_cohort
    from resectionprep.runner.engine import Runner
    from resectionprep.runner.participants import needs_tensorflow, pass_over, prepare
    from resectionprep.runner.subjects import exit_code
    from resectionprep.runner.workers import share_out

    selection, execution = common.selection(args), options(Execution, args)
    Runner.of(execution)  # It refuses options that cannot work, before anything is written.
    planner = Planner(settings, tuple(links.values()))
    if args.antspynet_download and not args.segment_only:
        antspynet.download(args.antspynet_dir)
    prepare(settings, links)
    lacking = [label for label in labels if has_postop(args.bids_dir, label, selection) is False]
    # To ask for a subject by name, or for a session that nobody has, is an error.
    if args.participant_label or (selection.postop_sessions and lacking == labels):
        lacking = []
    wanted = [label for label in labels if label not in lacking]
    failures = share_out(
        wanted, partial(run_cohort, planner, selection), execution, args.out_dir, needs_tensorflow(settings)
    )
    pass_over(lacking, settings.out_dir)
    return exit_code(failures)


def _group(args: argparse.Namespace, labels: list[str]) -> int:
    from resectionprep.group.outcomes import Question
    from resectionprep.group.outputs import write_group

    if not args.outcome and (args.positive or args.covariates or args.no_volume_adjustment):
        raise UsageError("--positive, --covariates and --no-volume-adjustment go with --outcome.")
    usual = args.bids_dir / "participants.tsv"
    participants = args.participants_file or (usual if usual.exists() or args.outcome else None)
    chosen = labels, common.selection(args), args.include_estimated
    write_group(args.bids_dir, args.out_dir, *chosen, participants, options(Question, args))
    return 0


def job(args: argparse.Namespace) -> int:
    limit_threads(args.nprocs)
    settings, (links, labels) = _settings(args), common.data_sets(args)
    for data_set in links.values():
        for written in filter(None, (args.out_dir, args.work_dir)):
            require_outside(written, data_set)
    from resectionprep.bids.ratings import require_known

    require_known(args.out_dir, args.bids_dir)
    if args.analysis_level == "participant":
        return _participants(args, settings, links, labels)
    return _group(args, labels)


def main(argv: list[str] | None = None) -> int:
    prefer_onednn(argv is None)
    return execute(job, build_parser().parse_args(argv))
