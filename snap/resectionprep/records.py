"""What the output folder knows of each subject, in `logs/sub-<label>.json`, and how results get into it."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

from filelock import FileLock

from resectionprep.data import DATA
from resectionprep.files import PARTIAL, atomic, copy, digest, write_json
from resectionprep.resources import in_parallel

DONE, FAILED = "done", "failed"


@cache
def release_digest() -> str:
    """Of this package's code and data, and its choice of precision: results of anything else are never reused."""
    files = sorted(path for path in DATA.parent.rglob("*.*") if path.suffix in (".py", ".json", ".tsv", ".html", ".js"))
    return sha256(b"".join([os.environb.get(b"RESECTIONPREP_FLOAT32", b""), *map(Path.read_bytes, files)])).hexdigest()


def fingerprint(*parts: object) -> str:
    """Of dataclasses and plain values, in which each file counts by its name and content, wherever it lies."""

    def plain(value: object) -> object:
        if not isinstance(value, Path):
            return asdict(value)  # type: ignore[call-overload]
        return [value.name, digest(value)] if value.is_file() else None

    return sha256(json.dumps(parts, default=plain).encode()).hexdigest()


@dataclass(frozen=True)
class Record:
    """A subject's entry. `Files` has the size of each result, by its path from the output folder."""

    out_dir: Path
    label: str

    @property
    def path(self) -> Path:
        return self.out_dir / f"logs/sub-{self.label}.json"

    @property
    def page(self) -> Path:
        return self.out_dir / f"sub-{self.label}.html"

    def read(self) -> dict:
        return json.loads(self.path.read_bytes()) if self.path.exists() else {}

    def is_current(self, wanted: str) -> bool:
        """Whether a run with this fingerprint has finished, and all its files are still there."""
        entry = self.read()
        if (entry.get("Status"), entry.get("Fingerprint")) != (DONE, wanted):
            return False
        files = {self.out_dir / name: size for name, size in entry["Files"].items()}
        return all(path.exists() and path.stat().st_size == size for path, size in files.items())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.stem}.lock")):
            yield

    def fail(self, message: str) -> None:
        with self._locked():
            write_json(self.path, self.read() | {"Status": FAILED, "Error": message})

    def publish(self, files: dict[Path, Path], outdated: list[Path], entry: dict) -> None:
        """Copy `files`, given as target: source, into the folder and drop the `outdated` ones.

        Nothing is removed until all the copies are made, so a full disk loses nothing. The page comes last, so a
        subject that has one is complete, and old and new never lie side by side even if the job is killed.
        """
        with self._locked():
            for target in files:
                for left in target.parent.glob(f"{PARTIAL}????????-{target.name}"):
                    left.unlink()
            with ExitStack() as renames:  # These happen in reverse.
                order = sorted(files, key=lambda target: target != self.page)
                partials = {target: renames.enter_context(atomic(target)) for target in order}
                in_parallel(lambda target: copy(files[target], partials[target]), files)
                write_json(self.path, self.read() | {"Status": FAILED, "Error": "Interrupted while saving."})
                for path in (*order, *outdated):
                    path.unlink(missing_ok=True)
            sizes = {path.relative_to(self.out_dir).as_posix(): path.stat().st_size for path in sorted(files)}
            write_json(self.path, {"Status": DONE, **entry, "Files": sizes})
