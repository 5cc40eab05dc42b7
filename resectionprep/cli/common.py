"""What the commands share: options, usage errors, logging and exit codes."""

import argparse
import gc
import logging
import signal
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from resectionprep import __version__
from resectionprep.bids.options import file, folder, gigabytes, named_file, named_number, positive, work_folder
from resectionprep.errors import UsageError, UserError, as_user_error

log = logging.getLogger("resectionprep")

Add = Callable[..., object]
MANY: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_METAVARS: dict[Any, str] = {folder: "DIR", work_folder: "DIR", file: "FILE", positive: "N", gigabytes: "GB"}
_METAVARS |= {named_file: "NAME=FILE", named_number: "NAME=X"}


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None):
        super().__init__(prog=prog, description=description)
        self.add_argument("--version", action="version", version=f"resectionprep {__version__}")
        self.add_argument("-v", "--verbose", action="store_true", help="log each stage as it ends")

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(UsageError.exit_code, f"{self.prog}: error: {message}\n")


def session(text: str) -> str:
    return text.removeprefix("ses-")


def add_participants(add: Add) -> None:
    add("--participant-label", "--participant_label", metavar="LABEL", help="default: all subjects", **MANY)


def add_scans(add: Add, postop: bool = True) -> None:
    """The options that choose subjects, sessions and scans in a BIDS data set."""
    add_participants(add)
    add("--preop-session", type=session, metavar="LABEL", help="needed unless it is preop, pre, presurgery...")
    add("--bids-filter-file", type=file, metavar="FILE", help="JSON with pybids filters under t1w, preop or postop")
    if postop:
        add("--postop-session", type=session, metavar="LABEL", help="needed unless it is postop, post6m...", **MANY)
        add("--scans-table", type=file, metavar="FILE", help="participant_id, session, role and path, for any folder")
        add("--preop-bids-dir", type=folder, metavar="DIR", help="a second data set that holds the pre-op scans")
        add("--ignore", choices=["preop"], help="act as if there were no pre-op scan", **MANY)


def add_options(add: Add, declared: type, bids: bool = True) -> None:
    """Add the options that a dataclass declares. Without `bids`, only those that apply to loose files."""
    for entry in (entry for entry in fields(declared) if entry.metadata and (bids or not entry.metadata["bids_only"])):
        argument, convert = dict(entry.metadata["argument"]), entry.metadata["convert"]
        flags = [*filter(None, [argument.pop("short", None)]), "--" + entry.name.replace("_", "-")]
        if entry.default is False:
            add(*flags, action="store_true", **argument)
        else:
            several = {"default": []} if "action" in argument else MANY
            default = several if entry.default == () else {"default": entry.default}
            add(*flags, type=convert, metavar=_METAVARS.get(convert), **argument, **default)


def options[Options](kind: type[Options], args: argparse.Namespace, **others: object) -> Options:
    """A dataclass from the arguments that have the names of its fields. Lists become tuples."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in vars(args).items() if name in names}
    return kind(**given | others)


def data_sets(args: argparse.Namespace) -> tuple[dict[str, Path], list[str]]:
    """The input data sets, by their names in BIDS URIs, and the chosen subjects, whom each must hold."""
    from resectionprep.bids.subjects import subject_labels

    chosen = selection(args)
    if chosen.scans_table and (chosen.preop_bids_dir or chosen.preop_session or chosen.filters):
        raise UsageError(
            "--scans-table names every scan, so it goes with no filter, pre-op session or second data set."
        )
    labels = subject_labels(args.bids_dir, args.participant_label, chosen)
    if not args.preop_bids_dir:
        return {"raw": args.bids_dir}, labels
    subject_labels(args.preop_bids_dir, labels, chosen)
    return {"raw": args.bids_dir, "preop": args.preop_bids_dir}, labels


def selection(args: argparse.Namespace) -> Any:
    """The `dataset.Selection` of `add_scans`' options."""
    from resectionprep.bids.dataset import Selection, read_filters

    given = vars(args)
    return options(
        Selection,
        args,
        postop_sessions=tuple(given.get("postop_session", ())),
        ignore_preop="preop" in given.get("ignore", ()),
        filters=read_filters(args.bids_filter_file) if args.bids_filter_file else {},
    )


def execute(job: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """Run a command's job with the log on standard error, and turn a `UserError` into its exit code."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    # A scheduler's SIGTERM unwinds like Ctrl-C, so that temporary folders, which hold whole heads, are removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(100_000)  # The libraries make millions of lasting objects as they load.
    try:
        return job(args)
    except KeyboardInterrupt:
        log.error("Stopped. Run the same command again to finish.")
        return 130
    except (UserError, OSError) as caught:
        if not isinstance(error := as_user_error(caught), UserError):
            raise
        log.error("%s", error)
        return error.exit_code
    finally:
        gc.freeze()  # And would be swept once more at exit.
        signal.signal(signal.SIGTERM, previous)
        log.removeHandler(handler)
