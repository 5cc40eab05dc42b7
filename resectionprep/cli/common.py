"""What the commands share: usage errors, logging and exit codes."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from resectionprep import __version__
from resectionprep.errors import UsageError, UserError

log = logging.getLogger("resectionprep")


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None):
        super().__init__(prog=prog, description=description)
        self.add_argument("--version", action="version", version=f"resectionprep {__version__}")
        self.add_argument("-v", "--verbose", action="store_true", help="log each stage as it ends")

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(UsageError.exit_code, f"{self.prog}: error: {message}\n")


def folder(text: str) -> Path:
    return Path(text).resolve()


def file(text: str) -> Path:
    """Links are not followed: a DataLad file's name is its link's."""
    return Path(os.path.abspath(text))  # noqa: PTH100


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def execute(job: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """Run a command's job with the log on standard error, and turn a `UserError` into its exit code."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    try:
        return job(args)
    except UserError as error:
        log.error("%s", error)
        return error.exit_code
    finally:
        log.removeHandler(handler)
