"""Writing files so that a reader never sees half of one, and never into the input."""

import errno
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache, lru_cache
from pathlib import Path

from filelock import FileLock, SoftFileLease
from isal.igzip import IGzipFile

from resectionprep.errors import MissingInputError, UsageError

PARTIAL = ".partial-"
_LEASE_S = 300


def require_outside(folder: Path, data_set: Path) -> None:
    """Refuse a folder that would write into an input data set."""
    if folder.is_relative_to(data_set) and not folder.is_relative_to(data_set / "derivatives"):
        raise UsageError(f"{folder} lies in the input {data_set}. Use a folder outside it or under its derivatives/.")


def require_file(path: Path) -> None:
    if not path.exists():
        hint = " It is a link to nothing: in a DataLad data set, run `datalad get`." * path.is_symlink()
        raise MissingInputError(f"{path} does not exist.{hint}")


@lru_cache(maxsize=256)
def _digest(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(path: Path) -> str:
    """A file's SHA-256. It is read again only after a change, which `cp -p` cannot hide from its ctime."""
    require_file(path)
    try:
        stat = path.stat()
        return _digest(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    except OSError as error:
        raise MissingInputError(f"{path} cannot be read: {error.strerror}.") from error


def fingerprint(*parts: object) -> str:
    """A checksum of dataclasses and plain values. Each file counts by its name and content, wherever it lies."""

    def plain(value: object) -> object:
        if not isinstance(value, Path):
            return asdict(value)  # type: ignore[call-overload]
        return [value.name, digest(value)] if value.is_file() else None

    return hashlib.sha256(json.dumps(parts, default=plain).encode()).hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden name with the same suffix, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(*paths: Path) -> None:
    """Delete files and whole folders, where they exist."""
    for path in paths:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Remove what killed jobs have left of their attempts to write `path`."""
    for left in path.parent.glob(f"{PARTIAL}????????-{path.name}"):
        left.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, blocking: bool = True) -> Iterator[None]:
    """Hold a lock against other jobs. Unless `blocking`, raise `filelock.Timeout` if one of them has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path, blocking=blocking))
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            # NFS with no lock service. A marker file stands in, and lapses when a killed job stops renewing it.
            held.enter_context(SoftFileLease(path.with_suffix(".lease"), lease_duration=_LEASE_S, blocking=blocking))
        yield


def without_folders(text: str) -> str:
    """A message with each of this machine's absolute paths cut to its last part, for files that users share."""
    for start in reversed([found.start() for found in re.finditer(r"(?<![^\s'\"(\[])/", text)]):
        ends = (start + found.end() for found in re.finditer("/", text[start:]))
        end = max((end for end in ends if end > start + 1 and os.path.isdir(text[start:end])), default=start)  # noqa: PTH112
        text = text[:start] + text[end:]
    return text


def copy(source: Path, target: Path) -> None:
    """Copy a file, and compress it if only the target is a `.gz`. The same source always gives the same bytes."""
    if target.suffix != ".gz" or source.suffix == ".gz":
        shutil.copyfile(source, target)
        return
    with source.open("rb") as plain, target.open("wb") as file, IGzipFile("", "wb", 2, file, mtime=0) as packed:
        shutil.copyfileobj(plain, packed, 2**22)


def write_text(path: Path, text: str) -> Path:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")
    return path


def write_json(path: Path, content: object) -> Path:
    return write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def add_lines(path: Path, lines: list[str]) -> None:
    """Make sure that a text file has these lines, and keep those that it has."""
    present = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    if missing := [line for line in lines if line not in present]:
        write_text(path, "\n".join([*present, *missing]) + "\n")


def sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0] + ".json")


def read_sidecar(path: Path) -> dict:
    """The JSON sidecar of an image or table; empty if it has none."""
    return json.loads(sidecar_of(path).read_bytes()) if sidecar_of(path).exists() else {}


@cache
def _known_entities() -> list:
    from bids.layout import Config, Entity

    named = [entity for entity in Config.load("bids").entities.values() if "-(" in entity.pattern]
    return [*named, Entity("template", "/tpl-([a-zA-Z0-9+]+)")]


def entities(name: str) -> dict[str, str]:
    """The BIDS entities in a file's name, in any order, by the names that pybids gives them."""
    from bids.layout import parse_file_entities

    found = parse_file_entities("/" + name.replace("_", "/"), _known_entities())
    return {entity: str(value) for entity, value in found.items()}
