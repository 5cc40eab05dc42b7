"""Make grey-matter maps of pre-operative T1w scans, and test whether a model tells two groups apart by them."""

import argparse
from dataclasses import fields, replace

from resectionprep.bids.options import file, folder, positive
from resectionprep.bids.settings import Execution
from resectionprep.cli import common
from resectionprep.cli.common import MANY, Parser, execute, options
from resectionprep.errors import UsageError
from resectionprep.system.files import require_outside
from resectionprep.system.resources import limit_threads, prefer_onednn
from resectionprep.tle.protocol import MAPS, PIXELS_MM, PLANES_MM, PRESETS, WHOLE_MAP, Protocol, quick

_LARGEST = 128
_OF_NETWORKS = ("planes", "learning_rates", "epochs", "stop_loss", "filters", "kernels", "pixel_mm", "folds")


def plane(text: str) -> int:
    if (y_mm := int(text)) not in PLANES_MM:
        raise argparse.ArgumentTypeError(f"{text} is not from {PLANES_MM[0]} to {PLANES_MM[-1]} mm")
    return y_mm


def rate(text: str) -> float:
    if not 0 < (number := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1")
    return number


def loss(text: str) -> float:
    return rate(text) if float(text) else 0.0


def sizes(text: str) -> tuple[int, ...]:
    if len(numbers := tuple(map(positive, text.split(",")))) != 3 or max(numbers) > _LARGEST:
        raise argparse.ArgumentTypeError(f"{text} is not three numbers up to {_LARGEST}, such as 40,10,15")
    return numbers


def count(text: str) -> int:
    return 0 if text == "0" else positive(text)


def build_parser() -> Parser:
    parser = Parser("resectionprep-tle", __doc__)
    parser.add_argument("bids_dir", type=folder, help="the BIDS data set; it is only read")
    parser.add_argument("out_dir", type=folder, help="where the derivatives go")
    parser.add_argument("analysis_level", choices=["participant", "group"], help="the maps, or the study on them")
    common.add_scans(parser.add_argument_group("which scans").add_argument, postop=False)
    add = parser.add_argument_group("participant").add_argument
    add("--model", type=folder, metavar="DIR", help="a study's model folder: adds a probability and z-scores")

    add = parser.add_argument_group("group: the question").add_argument
    add("--label-column", metavar="COL", help="the column of participants.tsv that holds the classes")
    add("--positive", metavar="VALUE", help="its values for the patients", **MANY)
    add("--negative", metavar="VALUE", help="its values for the other class; needed if several are left", **MANY)
    add("--participants-file", type=file, metavar="FILE", help="a table to read in place of participants.tsv")
    add("--covariates", metavar="COL", help="adjust for these columns; head_size is measured on the scan", **MANY)
    add("--subgroups", metavar="COL", help="also score by these columns; join two as lesional+seizure_free", **MANY)
    add("--site-column", metavar="COL", help="also test on each site after training on the others")
    add("--ratings", type=file, metavar="FILE", help="the readers' table, filled in")
    add("--reader-cases", type=positive, metavar="N", default=100, help="mosaics for readers; default: 100")

    add = parser.add_argument_group("group: the protocol").add_argument
    add("--architecture", choices=list(PRESETS), help="default: whole-map, or with a network's options cnn")
    add(
        "--quick",
        action="store_true",
        help="10 repeats and 20 shuffles; and in place of a published network, a small one",
    )
    add("--dry-run", action="store_true", help="check the tables, say how long the study will take, and stop")
    add("--maps", choices=MAPS, help="default: unsmoothed, and both for a network; the first gets the model", **MANY)
    add("--repeats", type=positive, metavar="N", help="80/20 splits; default: 100")
    add("--permutations", type=count, metavar="N", help="splits with shuffled labels; default: 100")
    add("--random-seed", type=positive, metavar="N", help="for the splits, SMOTE and the first weights")

    add = parser.add_argument_group(
        "group: a network", "Every combination of the listed values is searched."
    ).add_argument
    add("--planes", type=plane, metavar="MM", help="the template's y; default: -41 to 4 in steps of 5", **MANY)
    add("--learning-rates", type=rate, metavar="RATE", help="default: 0.0006 0.0004", **MANY)
    add("--epochs", type=positive, metavar="N", help="at most; default: 160", **MANY)
    add("--stop-loss", type=loss, metavar="X", help="a fit ends at this training loss; default: 0.1; 0: never")
    add("--filters", type=sizes, metavar="A,B,C", help="of the three convolutions", **MANY)
    add("--kernels", type=sizes, metavar="A,B,C", help="their sides, in pixels", **MANY)
    add("--pixel-mm", type=int, choices=PIXELS_MM, help="default: 1")
    add("--folds", type=positive, metavar="N", help="of the search; default: 10")
    common.add_options(parser.add_argument_group("resources").add_argument, Execution)
    return parser


def protocol_of(args: argparse.Namespace) -> Protocol:
    """The preset, and over it what was given."""
    given = {field.name: value for field in fields(Protocol) if (value := getattr(args, field.name)) not in (None, [])}
    given |= {name: tuple(dict.fromkeys(value)) for name, value in given.items() if isinstance(value, list)}
    of_network = next((name for name in _OF_NETWORKS if name in given), None)
    preset = PRESETS[args.architecture or ("cnn" if of_network else WHOLE_MAP)]
    if preset.whole_map and of_network:
        raise UsageError(f"--{of_network.replace('_', '-')} is for --architecture cnn or dag-cnn.")
    return replace(quick(preset) if args.quick else preset, **given)


def _check(args: argparse.Namespace) -> None:
    if args.analysis_level == "participant":
        return
    if not (args.label_column and args.positive):
        raise UsageError("The group level needs --label-column and --positive.")
    if args.model:
        raise UsageError("--model belongs to the participant level.")
    if args.folds == 1:
        raise UsageError("A search needs at least 2 --folds.")


def job(args: argparse.Namespace) -> int:
    _check(args)
    limit_threads(args.nprocs)
    from resectionprep.bids.dataset import subject_labels
    from resectionprep.runner.engine import Runner

    root, labels = args.bids_dir, subject_labels(args.bids_dir, args.participant_label)
    for written in filter(None, (args.out_dir, args.work_dir)):
        require_outside(written, root)
    runner = Runner.of(execution := options(Execution, args))
    table = args.participants_file or root / "participants.tsv"
    if args.analysis_level == "participant":
        from resectionprep.runner.subjects import exit_code
        from resectionprep.tle.participants import run_maps

        return exit_code(run_maps(root, args.out_dir, labels, common.selection(args), args.model, table, execution))
    from resectionprep.tle.cohort import Question
    from resectionprep.tle.group import run_study

    question = options(Question, args, table=table)
    protocol = protocol_of(args)
    run_study(root, args.out_dir, labels, question, protocol, runner, args.ratings, args.reader_cases, args.dry_run)
    return 0


def main(argv: list[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    prefer_onednn(argv is None and args.analysis_level == "participant")
    return execute(job, args)
