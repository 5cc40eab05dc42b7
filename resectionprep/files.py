"""Writing files so that a reader never sees half of one, and never into the input."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from resectionprep.errors import UsageError


def require_outside(folder: Path, data_set: Path) -> None:
    """Refuse a folder that would write into an input data set."""
    if folder.is_relative_to(data_set) and not folder.is_relative_to(data_set / "derivatives"):
        raise UsageError(f"{folder} lies in the input {data_set}. Use a folder outside it or under its derivatives/.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden name with the same suffix, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> Path:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")
    return path


def write_json(path: Path, content: object) -> Path:
    return write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")
