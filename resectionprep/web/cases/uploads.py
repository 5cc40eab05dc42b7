"""Taking in the user's files. They are checked before a job is queued, so that every fault is named on the form."""

import hashlib
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np

from resectionprep.cavity.supplied import read_mask
from resectionprep.errors import BadDataError
from resectionprep.imaging import dicom
from resectionprep.imaging.conform import conform
from resectionprep.parcellation.freesurfer import read_labels
from resectionprep.system.files import copy, remove
from resectionprep.web.cases.store import ROLES, SCANS, Case, Store

MAX_BYTES, MAX_FILES = dicom.MAX_UNPACKED_BYTES, dicom.MAX_FILES
ABANDONED_S = 3600
_DRAWINGS = (".nrrd", ".voi")
_FEWEST_GREY_LEVELS = 16


class WrongFilesError(BadDataError):
    """`faults` says by role what is wrong, and `series` which DICOM series there are to choose from."""

    def __init__(self, faults: dict[str, str], series: dict[str, dict[str, str]] | None = None):
        super().__init__(" ".join(faults.values()))
        self.faults, self.series = faults, series or {}


def safe_name(name: str) -> str:
    """A file's name, as near to the user's as is safe in a path."""
    name = re.sub(r"[^\w.+() -]", "_", re.split(r"[/\\]", name)[-1]).encode()[-150:].decode(errors="ignore")
    name = re.sub(r"\.nii( ?\(\d+\))\.gz$", r"\1.nii.gz", name, flags=re.IGNORECASE)  # A browser's second download.
    name = re.sub(r"\.(nii|nii\.gz|mgz|mgh|nrrd|voi)$", lambda found: found[0].lower(), name, flags=re.IGNORECASE)
    return name.lstrip(". -") or "file"


def _checked(role: str, given: Path, series: str | None) -> tuple[Path, dict]:
    """The image in an upload, and what the case's record is to say of it. DICOM, which names the patient, goes."""
    image, about = given, {"name": given.name}
    if role in SCANS and dicom.is_dicom(given):
        with tempfile.TemporaryDirectory(dir=given.parents[1]) as scratch:
            chosen = dicom.convert(given, Path(scratch), series)
            copy(chosen.image, image := given.with_name(f"{given.name.removesuffix('.zip')}.nii.gz"))
        about |= {"series": chosen.title, "date": chosen.date}
    elif not (given.name.endswith(dicom.IMAGE_SUFFIXES + _DRAWINGS * (role == "mask")) and given.is_file()):
        kinds = ", or DICOM as a folder or zip" * (role in SCANS) + ", or .seg.nrrd or .voi" * (role == "mask")
        raise BadDataError(f"{given} is not a kind of file that can be used: give .nii, .nii.gz or .mgz{kinds}.")
    if role == "labels":
        read_labels(image)
    elif role == "mask" and not read_mask(image).data.any():
        raise BadDataError(f"{image} is empty: nothing is marked in it.")
    elif role in SCANS:
        voxels = conform(image).data
        if len(np.unique(voxels[::2, ::2, ::2])) < _FEWEST_GREY_LEVELS:
            raise BadDataError(f"{image} is a mask, not a scan. For your own mask, choose “I have my own mask”.")
        about["voxels"] = hashlib.sha256(voxels).hexdigest()
    return image, about


def pair_fault(files: dict[str, dict]) -> str | None:
    """Why a case's two scans cannot be from before and after an operation."""
    after, before = (files.get(role, {}) for role in SCANS)
    if after.get("voxels") and after["voxels"] == before.get("voxels"):
        return "This is the same scan as the post-op one."
    if after.get("date") and before.get("date", "") > after["date"]:
        return f"This scan is from {before['date']}, after the post-op one from {after['date']}. Swap the two."
    return None


@dataclass
class Upload:
    """Files on their way into a new case, or into the one with the `label`, which `keeps` some roles' files."""

    folder: Path
    name: str
    options: dict
    own_mask: bool
    label: str | None = None
    keeps: tuple[str, ...] = ()
    series: dict[str, str] = field(default_factory=dict)
    received: dict[str, tuple[int, int]] = field(default_factory=dict)
    touched: float = field(default_factory=time.monotonic)

    @staticmethod
    def new_folder(store: Store) -> Path:
        return store.uploads / secrets.token_hex(6)

    def receive(self, role: str, name: str, folder: str, stream: IO[bytes], size: int) -> None:
        """Store one file: the role's only one, or one more of its `folder`."""
        count, total = self.received.get(role, (0, 0))
        if count >= MAX_FILES or total + size > MAX_BYTES:
            raise WrongFilesError({role: f"This is more than 2 GB or {MAX_FILES:,} files. Give the T1w series alone."})
        target = self.folder / role / safe_name(folder or name)
        if count and not (folder and target.is_dir()):
            raise WrongFilesError({role: "Give one file or one folder."})
        target = target / dicom.numbered_name(count, name) if folder else target
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            shutil.copyfileobj(stream, file)
        self.received[role], self.touched = (count + 1, total + size), time.monotonic()

    def check(self, store: Store) -> tuple[dict[str, Path], dict[str, dict]]:
        """The new images by role, and the `files` of the case with them. Raises one error for all faults."""
        freesurfer = self.options["parcellation"] == "freesurfer"
        wanted = [*SCANS, *["mask"] * self.own_mask, *["labels"] * freesurfer]
        given = {role: path for role in wanted for path in (self.folder / role).glob("*")}
        kept = [role for role in self.keeps if self.label and role in wanted and store.file(self.label, role)]
        files = {role: store.case(self.label or "").files.get(role, {}) for role in kept}
        images, faults, series = dict[str, Path](), dict[str, str](), dict[str, dict[str, str]]()
        for role in wanted:
            try:
                if role in given:
                    images[role], files[role] = _checked(role, given[role], self.series.get(role))
                elif role not in kept and (role != "preop" or freesurfer):
                    faults[role] = "This file is needed" + " for FreeSurfer's regions" * (role == "preop") + "."
            except BadDataError as error:
                files.pop(role, None)
                faults[role] = re.sub(re.escape(str(self.folder)) + r"/(\w+/)*", "", str(error))
                if isinstance(error, dicom.SeveralSeriesError):
                    faults[role], series[role] = "Several series could be the T1w. Choose one.", error.titles
        for role, scan in (("mask", "postop"), ("labels", "preop")):
            if role in kept and role not in given and scan in images:
                faults[role] = f"This was made for the {ROLES[scan].lower()} that you are replacing. Give it anew."
        if fault := pair_fault(files):
            faults["preop"] = fault
        if faults:
            raise WrongFilesError(faults, series)
        return images, files

    def apply(self, store: Store, images: dict[str, Path], files: dict[str, dict]) -> tuple[Case, bool]:
        """Make or change the case. Returns it, and whether it needs a run."""
        old = store.case(self.label) if self.label else None
        name = self.name or (old.name if old else store.unused_name())
        label = old.label if old and old.name == name else store.label_for(name, self.label or "")
        case = Case(label, name, self.options, files)
        gone = [role for role in ROLES if old and role not in files and store.file(old.label, role)]
        if old:
            if images or gone or old.options != self.options:
                store.remove_results(old.label)
                remove(store.earlier(old.label))
            if images.keys() & {"postop", "mask"}:
                store.set_corrections_aside(old.label)
            elif "preop" in (*images, *gone):
                store.set_corrections_aside(old.label, "removed")
            case = replace(case, created=(store.relabel(old, label) if label != old.label else old).created)
        store.save(case)
        for role, image in (dict.fromkeys(gone) | images).items():
            store.put(label, role, image)
        return case, not store.study.sessions(label)


def swap_scans(store: Store, label: str, stop_job: Callable[[str], None]) -> None:
    """Make the pre-op scan the post-op one, and the reverse. Masks of the one are not put on the other."""
    case, paths = store.case(label), [store.file(label, role) for role in SCANS]
    files = dict(zip(reversed(SCANS), (case.files.get(role, {}) for role in SCANS), strict=True))
    if store.file(label, "mask") or store.file(label, "labels"):
        raise BadDataError("This case's mask or labels belong to one of its scans. Take them away first, with Change.")
    if not (paths[0] and paths[1]) or pair_fault(files):
        raise BadDataError(
            "The scans' dates say that they are in the right order." if all(paths) else "It has one scan."
        )
    stop_job(label)
    store.remove_results(label)
    remove(store.earlier(label))
    store.set_corrections_aside(label)
    store.uploads.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store.uploads) as scratch:
        copies = [Path(shutil.copy(path, scratch)) for path in paths if path]
        for role, path in zip(reversed(SCANS), copies, strict=True):
            store.put(label, role, path)
    store.save(replace(case, files=files))


def twins(store: Store, case: Case) -> list[str]:
    """A sentence for each other case that has the same name or one of the same scans."""
    own, found = {case.files.get(role, {}).get("voxels") for role in SCANS} - {None}, []
    for other in (other for other in store.cases() if other.label != case.label):
        if any(other.files.get(role, {}).get("voxels") in own for role in SCANS):
            found.append(f"The case “{other.name}” (sub-{other.label}) has one of the same scans.")
        elif other.name.casefold() == case.name.casefold():
            found.append(f"Another case (sub-{other.label}) has the same name; this one is sub-{case.label}.")
    return found
