"""Declaring an option once, as a field of a dataclass. The commands and `process_scan` all read it from there."""

import os
from argparse import ArgumentTypeError
from dataclasses import field, fields
from pathlib import Path
from typing import Any

from resectionprep.errors import UsageError


def folder(text: str) -> Path:
    if not text:  # It would stand for the current folder.
        raise ArgumentTypeError("the folder's name is empty. Is a shell variable not set?")
    return Path(text).resolve()


def work_folder(text: str) -> Path | None:
    """None for an empty name: `-w "$TMPDIR"` is empty on many clusters."""
    return folder(text) if text else None


def file(text: str) -> Path:
    """An absolute path. Links are not followed, since a DataLad file's name is its link's."""
    return Path(os.path.abspath(text))  # noqa: PTH100


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ArgumentTypeError(f"{text} is not a positive number")
    return number


def gigabytes(text: str) -> float:
    if not (number := float(text.upper().removesuffix("B").removesuffix("G"))) > 0:
        raise ArgumentTypeError(f"{text} is not a positive number of gigabytes")
    return number


def _named(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name.isascii() and name.isalnum() and value):
        raise ArgumentTypeError(f"{text} is not NAME=VALUE, with a name of letters and digits")
    return name, value


def named_file(text: str) -> tuple[str, Path]:
    return _named(text)[0], file(_named(text)[1])


def named_number(text: str) -> tuple[str, float]:
    return _named(text)[0], float(_named(text)[1])


def option(default: Any, about: str, convert: Any = None, bids_only: bool = False, **argument: Any) -> Any:
    """A dataclass field that is also the command-line option of the same name.

    Parameters
    ----------
    default
        False makes a flag, and an empty tuple an option with several values.
    about
        The help text.
    convert
        Turns the user's text into the value.
    bids_only
        Keeps the option from ``resectionprep-scan`` and ``process_scan``, which take loose files.
    **argument
        Further keywords for argparse, and a `short` flag if there is one.
    """
    return field(
        default=default, metadata={"convert": convert, "bids_only": bids_only, "argument": argument | {"help": about}}
    )


def take_keywords(declared: type, keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the options of a dataclass from a Python call's `keywords`, and check them as the command line does."""
    values = {}
    for entry in (entry for entry in fields(declared) if not entry.metadata.get("bids_only", True)):
        if (value := keywords.pop(entry.name, None)) is not None:
            try:
                values[entry.name] = entry.metadata["convert"](str(value)) if entry.metadata["convert"] else value
            except (ArgumentTypeError, ValueError) as error:
                raise UsageError(f"{entry.name}: {error}") from error
            if value not in (choices := entry.metadata["argument"].get("choices", [value])):
                raise UsageError(f"{entry.name}={value!r} is unknown. Known are {', '.join(choices)}.")
    return values
