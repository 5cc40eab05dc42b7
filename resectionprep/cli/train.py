"""Train or fine-tune the cavity networks on your own scans and masks, for resectionprep's --cavity-model."""

import argparse
from itertools import permutations
from pathlib import Path

from resectionprep.bids.options import file, folder, positive
from resectionprep.bids.settings import Settings
from resectionprep.cli import common
from resectionprep.cli.common import MANY, Parser, execute, options
from resectionprep.errors import UsageError
from resectionprep.system.files import require_outside
from resectionprep.system.resources import limit_threads
from resectionprep.training.centre.method import COMPACT, DOWNLOAD, EFFICIENTNET, NO_IMAGENET, Method, defaults

_MOST_SIMULATED = 0.9
_LARGEST_SEED = 2**31


def _share(text: str) -> float:
    if not 0 <= (number := float(text)) <= _MOST_SIMULATED:
        raise argparse.ArgumentTypeError(f"{text} is not a share from 0 to {_MOST_SIMULATED}")
    return number


def _rate(text: str) -> float:
    if not 0 < (number := float(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return number


def _imagenet(text: str) -> Path | str:
    return text if text in (DOWNLOAD, NO_IMAGENET) else file(text)


def build_parser() -> Parser:
    parser = Parser("resectionprep-train", __doc__)
    parser.epilog = "After a kill, the same command goes on where it stopped."
    parser.add_argument("bids_dir", type=folder, help="the BIDS data set; it is only read")
    parser.add_argument("model_dir", type=folder, help="a new folder for the model")
    parser.add_argument(
        "--masks", type=folder, metavar="DIR", help="derivatives named like our masks, or OUT_DIR/review"
    )
    add = parser.add_argument_group("which scans").add_argument
    common.add_scans(add)
    add(
        "--surgery-table", type=file, metavar="FILE", help="participant_id and surgery_date, to tell the sessions apart"
    )
    add("--check-only", action="store_true", help="check the masks, export slices if asked to, and stop")
    add("--trust-masks", action="store_true", help="accept a mask that misses what looks like a cavity")

    add = parser.add_argument_group("the training").add_argument
    add("--fine-tune", action="store_true", help="start from the shipped model; the best choice for a few dozen masks")
    add("--start-model", type=folder, metavar="DIR", help="fine-tune this model instead")
    add("--architecture", choices=[COMPACT, EFFICIENTNET], help="default: compact; efficientnet is the paper's recipe")
    add("--epochs", type=positive, metavar="N", help="default: 100 to fine-tune, 200 from scratch, 50 for efficientnet")
    add("--steps-per-epoch", type=positive, metavar="N", help="default: one a scan; for efficientnet, every slice")
    add("--learning-rate", type=_rate, metavar="RATE", help="default: 5e-4, 2e-3 and 1e-4, in the same order")
    add("--simulated", type=_share, metavar="SHARE", help="mix in simulated operations; default: 0.5 to fine-tune")
    add("--random-seed", type=positive, metavar="N", default=Method.random_seed, help="for the splits and training")
    add("--nprocs", type=positive, metavar="N", help="cores to use; default: all that this job may")

    add = parser.add_argument_group("the paper's recipe").add_argument
    about = "train nothing, and make the model of its authors' three .h5 files, which are in the first folder"
    add("--import-deepresection", action="store_true", help=about)
    add("--imagenet", type=_imagenet, metavar="FILE|download|none", help="the encoder's start: efficientnetb1_notop.h5")
    add("--batch-size", type=positive, metavar="N", help="default: 16")
    add("--export-png", type=folder, metavar="DIR", help="also write every 256×256 slice and its mask here")

    add = parser.add_argument_group("scoring").add_argument
    add("--cross-validate", action="store_true", help="also train and score a model for each fold")
    add("--folds", type=positive, metavar="N", help="default: 5")
    add("--held-out", metavar="LABEL", help="subjects to keep out of all training, and score", **MANY)
    add("--scores-dir", type=folder, metavar="DIR", help="a new folder for the scores of either")
    return parser


def _method(args: argparse.Namespace) -> Method:
    from resectionprep.cavity.networks import open_model

    start, architecture = args.start_model or (Settings.cavity_model if args.fine_tune else None), args.architecture
    if start:
        architecture = COMPACT if "finder" in open_model(start) else EFFICIENTNET
        if args.architecture not in (None, architecture):
            raise UsageError(f"The model to fine-tune is {architecture}. Name another with --start-model.")
    architecture = architecture or COMPACT
    if (architecture == EFFICIENTNET and not start) != bool(args.imagenet):
        raise UsageError("A new efficientnet model, and no other, needs --imagenet FILE, download or none.")
    if args.batch_size and architecture == COMPACT:
        raise UsageError("--batch-size is for --architecture efficientnet.")
    if args.random_seed > _LARGEST_SEED:
        raise UsageError(f"--random-seed must be at most {_LARGEST_SEED}.")
    unset = {name: value for name, value in defaults(architecture, bool(start)).items() if vars(args)[name] is None}
    return options(Method, args, architecture=architecture, start=start, **unset)


def _check_folders(args: argparse.Namespace, inputs: list[Path]) -> None:
    if bool(args.cross_validate or args.folds or args.held_out) != bool(args.scores_dir):
        raise UsageError("--scores-dir goes with --cross-validate or --held-out, and they need it.")
    written = [path for path in (args.model_dir, args.scores_dir, args.export_png) if path]
    for path in written:
        for given in inputs:
            require_outside(path, given)
    for inner, outer in permutations(written, 2):
        if inner.is_relative_to(outer):
            raise UsageError(f"{inner} lies in {outer}. Models, scores and slices each need a folder of their own.")


def _job(args: argparse.Namespace) -> int:
    limit_threads(args.nprocs)
    if args.import_deepresection:
        from resectionprep.training.centre.published import import_published

        import_published(args.bids_dir, args.model_dir)
        return 0
    if not (args.masks or args.scans_table):
        raise UsageError("Give --masks, or a --scans-table with a column mask.")
    links, labels = common.data_sets(args)
    _check_folders(args, [*links.values(), *filter(None, [args.masks])])
    method, held_out = _method(args), tuple(label.removeprefix("sub-") for label in args.held_out)

    from resectionprep.training.centre.sessions import find_sessions
    from resectionprep.training.centre.study import Study, run_training

    sessions, faults = find_sessions(
        args.bids_dir, args.masks, [*labels, *held_out], common.selection(args), not args.participant_label
    )
    study = options(
        Study, args, links=links, held_out=held_out, folds=args.folds or (5 if args.cross_validate else None)
    )
    return run_training(study, sessions, faults, method)


def main(argv: list[str] | None = None) -> int:
    return execute(_job, build_parser().parse_args(argv))
