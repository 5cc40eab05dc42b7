"""The folder of cases: a BIDS data set, its output folder, and a small record of each upload."""

import hashlib
import json
import re
import time
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from threading import RLock

import nibabel as nib
import numpy as np
from filelock import Timeout

from resectionprep.bids import derivatives, review
from resectionprep.bids.corrections import CORRECTABLE, MaskFiles
from resectionprep.bids.ratings import move_reviews
from resectionprep.bids.settings import Settings
from resectionprep.errors import BadDataError, UsageError
from resectionprep.imaging.conform import Source
from resectionprep.system.files import atomic, copy, locked, remove, write_json
from resectionprep.web.study import Study

FORMAT_VERSION = 2
ROLES = {"postop": "Post-op scan", "preop": "Pre-op scan", "mask": "Mask", "labels": "FreeSurfer labels"}
SCANS = ("postop", "preop")


@dataclass(frozen=True)
class Case:
    """What the data set does not say of a subject.

    By role, `files` has the `name` of each upload and, for a scan, a checksum of its `voxels` and any DICOM `series`
    and `date`.
    """

    label: str
    name: str
    options: dict
    files: dict[str, dict] = field(default_factory=dict)
    created: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Store:
    """Whoever changes a case holds `lock`."""

    root: Path
    cavity_model: Path | None = None
    antspynet_dir: Path | None = None
    lock: RLock = field(default_factory=RLock)

    @contextmanager
    def opened(self) -> Iterator["Store"]:
        """Hold the folder against other instances of the app."""
        marker = self.root / "resectionprep-gui.json"
        self.root.mkdir(parents=True, exist_ok=True)
        if not marker.exists() and any(self.root.iterdir()):
            raise UsageError(f"{self.root} holds something else. Give --cases-dir a folder of its own.")
        with suppress(OSError, ValueError, LookupError, TypeError):  # A damaged marker must not lock anyone out.
            if json.loads(marker.read_bytes())[derivatives.FORMAT_KEY] > FORMAT_VERSION:
                raise UsageError(f"{self.root} was written by a newer resectionprep: upgrade.")
        self.root.chmod(0o700)
        with ExitStack() as held:
            try:
                held.enter_context(locked(self.root / ".lock", blocking=False))
            except Timeout as error:
                raise UsageError(f"The app is already running. Open {self.link_page} in your browser.") from error
            write_json(marker, {derivatives.FORMAT_KEY: FORMAT_VERSION})
            write_json(self.study.bids_dir / "dataset_description.json", {"Name": "Uploads", "BIDSVersion": "1.10.0"})
            derivatives.describe(self.study.out_dir, {"raw": self.study.bids_dir})
            remove(self.uploads)
            held.callback(remove, self.uploads, self.link_page)
            yield self

    @property
    def study(self) -> Study:
        return Study(self.root / "scans", self.root / "results")

    @property
    def link_page(self) -> Path:
        return self.root / "open.html"

    @property
    def uploads(self) -> Path:
        return self.root / "uploads"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    @property
    def _masks(self) -> Path:
        return self.study.bids_dir / "derivatives/uploaded"

    @property
    def _freesurfer(self) -> Path:
        return self.study.bids_dir / "derivatives/freesurfer"

    def _record(self, label: str) -> Path:
        return self.root / f"cases/sub-{label}.json"

    def earlier(self, label: str) -> Path:
        """What a case of format 1 held besides, such as the results from before its correction."""
        return self.root / f"format-1/sub-{label}"

    def case(self, label: str) -> Case:
        """One whose record cannot be read has no options."""
        with suppress(OSError, ValueError, TypeError):
            return Case(**json.loads(self._record(label).read_bytes()))
        return Case(label, label, {}, created=0)

    def cases(self) -> list[Case]:
        return [self.case(label) for label in self.study.labels()]

    def save(self, case: Case) -> None:
        write_json(self._record(case.label), asdict(case))

    def label_for(self, name: str, own: str = "") -> str:
        """A name's letters and digits, with a short checksum for those of other scripts. No other case has it."""
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.removeprefix("sub-"))))
        label = re.sub("[^A-Za-z0-9]", "", letters)[:30]
        if not letters.isascii() or not letters:
            label = (label or "Case") + "x" + hashlib.sha256(name.encode()).hexdigest()[:6]
        taken = {other.lower() for other in self.study.labels() if other != own}
        return next(new for n in count(1) if (new := label + f"v{n}" * (n > 1)).lower() not in taken)

    def unused_name(self) -> str:
        taken = {label.lower() for label in self.study.labels()}
        return next(f"Case {n}" for n in count(len(taken) + 1) if f"case{n}" not in taken)

    def _place(self, label: str, role: str) -> Path:
        """Where a role's file lies, less its ending."""
        if role in SCANS:
            return self.study.bids_dir / f"sub-{label}/ses-{role}/anat/sub-{label}_ses-{role}_T1w"
        if role == "labels":
            return self._freesurfer / f"sub-{label}/mri/aparc.DKTatlas+aseg"
        return derivatives.path_of(self._masks, label, "postop", "cavity").with_suffix("").with_suffix("")

    def file(self, label: str, role: str) -> Path | None:
        place = self._place(label, role)
        return next(place.parent.glob(f"{place.name}.*"), None)

    def put(self, label: str, role: str, given: Path | None) -> None:
        """Make a checked image a case's file or, with None, take that away. An earlier mask is kept."""
        place, old, target = self._place(label, role), self.file(label, role), None
        if old and role == "mask":
            review.retire(MaskFiles(self._masks, label, "postop", "cavity"), self.study.out_dir / derivatives.REVIEW)
        if given:
            kept = re.search(r"\.(nii|nii\.gz|nrrd|voi)$", given.name)
            target = Path(f"{place}{'.mgz' if role == 'labels' else kept[0] if kept else '.nii.gz'}")
            with atomic(target) as partial:
                if role == "labels":
                    labels = Source.open(given).read()
                    nib.MGHImage(labels.data.astype(np.int32), labels.affine).to_filename(partial)
                elif kept:
                    copy(given, partial)
                else:
                    Source.open(given).write_like(Source.open(given).read(), partial)
        if old and old != target:
            remove(old if given else old.parents[1])

    def settings(self, label: str) -> Settings:
        if not (options := self.case(label).options):
            raise BadDataError("This case's record cannot be read. Choose its options again, with Change.")
        if (engine := options["parcellation"]) == "antspynet" and not self.antspynet_dir:
            raise UsageError("This case uses ANTsPyNet's regions: start the app with --antspynet-dir.")
        return Settings(
            self.study.out_dir,
            cavity_masks=self._masks if self.file(label, "mask") else None,
            cavity_model=self.cavity_model or Settings.cavity_model,
            one_cavity=options["one_cavity"],
            registration=options["registration"],
            parcellation=engine,
            fs_subjects_dir=self._freesurfer if engine == "freesurfer" else None,
            antspynet_dir=self.antspynet_dir if engine == "antspynet" else None,
        )

    def remove_results(self, label: str) -> None:
        """All that can be computed again."""
        out, own = self.study.out_dir, f"sub-{label}"
        remove(out / f"logs/{own}.json", *out.glob(f"{own}.*"), out / own, out / derivatives.STAGES / own)
        remove(out / f"logs/.{own}.lock", self.jobs / f"{own}.log")

    def set_corrections_aside(self, label: str, *outputs: str) -> None:
        """They are of a scan that the case no longer has."""
        with review.editing(out := self.study.out_dir):
            for output in outputs or CORRECTABLE:
                review.retire(review.corrections_of(MaskFiles(out, label, "postop", output)))

    def _own_folders(self, label: str) -> list[Path]:
        """Those with a case's scans and with people's masks of it. Format 1 kept copies in `training`."""
        roots = (self.study.out_dir / derivatives.REVIEW, self.root / "training", self.study.bids_dir)
        return [
            folder for root in roots for folder in sorted(root.glob(f"**/sub-{label}/"), key=lambda p: -len(p.parts))
        ]

    def relabel(self, case: Case, label: str) -> Case:
        """Move a case to another label. Its results, which name it, have to be made again."""
        self.save(moved := replace(case, label=label))
        self.remove_results(case.label)
        for folder in self._own_folders(case.label):
            for path in list(folder.rglob(f"sub-{case.label}_*")):
                path.rename(path.with_name(path.name.replace(f"sub-{case.label}_", f"sub-{label}_", 1)))
            folder.rename(folder.with_name(f"sub-{label}"))
        move_reviews(self.study.out_dir, case.label, label)
        remove(self.earlier(case.label), self._record(case.label))
        return moved

    def delete(self, label: str) -> None:
        """The scans go last, so that the case is listed until all of it is gone."""
        self.remove_results(label)
        move_reviews(self.study.out_dir, label, None)
        remove(self.earlier(label), self._record(label), *self._own_folders(label))
