"""What the app shows: a BIDS data set and its output folder, with the review folder in that."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from resectionprep.bids import derivatives, review
from resectionprep.bids.corrections import CORRECTABLE, MaskFiles, checksum_on
from resectionprep.bids.dataset import Selection
from resectionprep.bids.ratings import read_reviews
from resectionprep.bids.records import DONE, Record
from resectionprep.bids.scans_table import read_entries
from resectionprep.bids.settings import Settings
from resectionprep.cavity.supplied import read_mask_on
from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.volume import Volume
from resectionprep.qc import SessionResult
from resectionprep.qc.review import Review, reviews_of
from resectionprep.runner.again import recorded_options
from resectionprep.system.files import atomic, copy, digest, fingerprint


def key_of(label: str, session: str = "") -> str:
    """What stands for a case in an address. Those stay in the browser's history, and a label may be a name."""
    return hashlib.sha256(label.encode()).hexdigest()[:12] + f".{session}" * bool(session)


@dataclass(frozen=True)
class Study:
    """`scans_table` stands in for the one that the run was given, as after a move to another computer."""

    bids_dir: Path
    out_dir: Path
    scans_table: Path | None = None

    def labels(self) -> list[str]:
        found = (*self.bids_dir.glob("sub-*/"), *self.out_dir.glob("logs/sub-*.json"))
        listed = read_entries(self.scans_table) if self.scans_table else ()
        return sorted({*listed} | {path.name.removesuffix(".json").removeprefix("sub-") for path in found})

    def label_of(self, key: str) -> str | None:
        return next((label for label in self.labels() if key_of(label) == key.partition(".")[0]), None)

    def options(self, label: str, settings: Settings | None) -> tuple[Settings, Selection]:
        """What to run a subject with: an upload's own `settings`, or else the options of its last run."""
        settings, selection = (settings, Selection()) if settings else recorded_options(self.out_dir, label)
        return settings, replace(selection, scans_table=self.scans_table or selection.scans_table)

    def sessions(self, label: str) -> list[Session]:
        """Those that have results."""
        entry = Record(self.out_dir, label).read()
        return [Session(self, label, name, entry) for name in entry["Sessions"]] if entry.get("Status") == DONE else []


@lru_cache(maxsize=1024)
def _checksum(file: Path, _digest: str, like: Path) -> str:
    return checksum_on(file, like)


@lru_cache(maxsize=4)
def _mask(file: Path, scan: Path, *_digests: str) -> Volume:
    return on_grid(read_mask_on(file, scan), Source.open(scan).grid)


@dataclass(frozen=True)
class Session:
    """One post-op session's results as they are at one moment. `entry` is its subject's `Record`."""

    study: Study
    label: str
    name: str
    entry: dict

    @property
    def cavity(self) -> MaskFiles:
        return MaskFiles(self.study.out_dir, self.label, self.name, "cavity")

    def path(self, output: str) -> Path:
        return derivatives.path_of(self.study.out_dir, self.label, self.name, output)

    @cached_property
    def sidecar(self) -> dict:
        if not (self.cavity.path.exists() and (sidecar := self.cavity.sidecar)):
            raise BadDataError(f"{self.cavity.path.name} or its sidecar is missing or cannot be read.")
        return sidecar

    @cached_property
    def stored(self) -> SessionResult:
        """The result as the reports have it, with the ratings of that time."""
        return SessionResult.from_sidecar(self.sidecar)

    @cached_property
    def reviews(self) -> tuple[Review, ...]:
        """All of them, lapsed ones too."""
        return read_reviews(self.study.out_dir, self.label, self.name)

    @cached_property
    def result(self) -> SessionResult:
        """The result with today's ratings."""
        return replace(self.stored, reviews=reviews_of(self.reviews, [self.sidecar["VoxelChecksum"]]))

    @cached_property
    def corrections(self) -> list[str]:
        return review.correction_digests(self.study.out_dir, self.label, self.name)

    @cached_property
    def unmeasured(self) -> bool:
        """Whether a correction was made, or given up, after the numbers. No image is read to tell."""
        name = self.cavity.path.relative_to(self.study.out_dir).as_posix()
        size = self.cavity.path.stat().st_size
        edited = self.entry["Files"].get(name, size) != size
        return edited or self.corrections != self.entry.get("Corrections", {}).get(self.name, [])

    @property
    def behind(self) -> bool:
        """Whether the reports lack a correction or a rating."""
        return self.unmeasured or list(map(str, self.result.reviews)) != list(map(str, self.stored.reviews))

    @property
    def mask_file(self) -> Path:
        """The latest mask, which may have no results yet."""
        return next(iter(review.corrections_of(self.cavity).files), self.cavity.path)

    @property
    def mask_checksum(self) -> str:
        if not self.unmeasured:
            return self.sidecar["VoxelChecksum"]
        return _checksum(self.mask_file, digest(self.mask_file), self.cavity.path)

    @property
    def revision(self) -> str:
        """It changes whenever anything that the case's page shows does."""
        return fingerprint(self.sidecar, self.cavity.files, self.corrections, self.reviews)[:16]

    def scan(self, role: str) -> Path | None:
        """The `postop` or `preop` scan that the results were made from, wherever the data set lies now."""
        sources = dict(zip(("postop", "preop"), self.sidecar["Sources"], strict=False))
        if role not in sources:
            return None
        if sources[role].startswith("bids:raw:"):
            path: Path | None = self.study.bids_dir / sources[role].removeprefix("bids:raw:")
        elif sources[role].startswith("hash:") and (table := self._scans_table()):
            listed = (self.study.bids_dir / entry.path for entry in read_entries(table).get(self.label, ()))
            path = next((file for file in listed if file.is_file() and sources[role].endswith(digest(file))), None)
        else:
            own = self.study.bids_dir.glob(f"sub-{self.label}/ses-{role}/anat/*_T1w.nii*")
            path = derivatives.resolve(self.study.out_dir, sources[role]) or next(own, None)
        return path if path and path.is_file() else None

    def _scans_table(self) -> Path | None:
        recorded = (self.entry.get("Options") or {}).get("scans_table")
        return self.study.scans_table or (recorded and self.study.out_dir / recorded["Path"])

    @cached_property
    def postop(self) -> Path:
        if not (path := self.scan("postop")):
            raise MissingInputError(f"The post-op scan of sub-{self.label} is not in {self.study.bids_dir}.")
        if digest(path) != self.entry["Sessions"][self.name]["Digest"]:
            raise BadDataError(f"{path.name} is not the scan that these results were made from. Process it again.")
        return path

    def mask(self) -> Volume:
        """A copy of the latest mask, on the scan's grid."""
        mask = _mask(self.mask_file, self.postop, digest(self.mask_file), digest(self.postop))
        return mask.with_data(mask.data.copy())

    def take_in_edits(self) -> None:
        """As a run does, for masks that were edited in the output folder with another program."""
        if self.postop:
            review.take_in(self.cavity)

    def save(self, mask: Volume) -> None:
        """Make a mask the session's correction. The caller holds `review.editing`."""
        corrections, first = review.corrections_of(self.cavity), review.first_of(self.cavity)
        if not corrections.files and not self.unmeasured:
            with atomic(first) as partial:
                copy(self.cavity.path, partial)
        with atomic(corrections.path) as partial:
            Source.open(self.postop).write_like(mask, partial)
            review.retire(corrections)

    def give_up_corrections(self) -> None:
        with review.editing(self.study.out_dir):
            for output in CORRECTABLE:
                review.retire(review.corrections_of(replace(self.cavity, output=output)))
