"""Taking in the user's files. They are checked before a job is queued, so that a wrong one is named on the form."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import IO

from resectionprep.cavity.supplied import read_mask
from resectionprep.errors import BadDataError, UsageError
from resectionprep.imaging import dicom
from resectionprep.imaging.conform import Source, conform
from resectionprep.system.files import copy, digest
from resectionprep.web.cases import Case, remove

MAX_BYTES, MAX_FILES = dicom.MAX_UNPACKED_BYTES, dicom.MAX_FILES
ROLES = {"postop": "Post-op scan", "preop": "Pre-op scan", "mask": "Mask", "labels": "FreeSurfer labels"}
_DRAWINGS = (".nrrd", ".voi")


class WrongFileError(BadDataError):
    def __init__(self, role: str, message: str):
        super().__init__(message)
        self.role = role


def safe_name(name: str) -> str:
    """A file's name, as near to the user's as is safe in a path."""
    name = re.sub(r"[^\w.+() -]", "_", re.split(r"[/\\]", name)[-1]).encode()[-150:].decode(errors="ignore")
    name = re.sub(r"\.nii( ?\(\d+\))\.gz$", r"\1.nii.gz", name, flags=re.IGNORECASE)  # A browser's second download.
    name = re.sub(r"\.(nii|nii\.gz|mgz|mgh|nrrd|voi)$", lambda found: found[0].lower(), name, flags=re.IGNORECASE)
    return name.lstrip(". -") or "file"


def receive(case: Case, role: str, name: str, folder: str, stream: IO[bytes], size: int) -> None:
    """Store one file: the role's only one, or one more of its `folder`."""
    home = case.folder / "upload" / role
    count, total = case.received.get(role, (0, 0))
    if count >= MAX_FILES or total + size > MAX_BYTES:
        raise WrongFileError(role, f"This is more than 2 GB or {MAX_FILES:,} files. Give the T1-weighted series alone.")
    target = home / safe_name(folder or name)
    if count and not (folder and target.is_dir()):
        raise WrongFileError(role, "Give one file or one folder.")
    target = target / dicom.numbered_name(count, name) if folder else target
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        shutil.copyfileobj(stream, file)
    case.update(received=case.received | {role: (count + 1, total + size)})


def _image(case: Case, role: str, given: Path) -> Path:
    """The checked image of an upload. DICOM, which names the patient, is not kept."""
    is_scan, target = role in ("postop", "preop"), case.folder / "inputs" / role / given.name
    target.parent.mkdir(parents=True, exist_ok=True)
    if is_scan and dicom.is_dicom(given):
        target = target.with_name(f"{given.name.removesuffix('.zip')}.nii.gz")
        with tempfile.TemporaryDirectory(dir=case.folder / "upload") as scratch:
            series = dicom.convert(given, Path(scratch))
            copy(series.image, target)
        series.describe(target)
    elif given.name.endswith(dicom.IMAGE_SUFFIXES + _DRAWINGS * (role == "mask")) and given.is_file():
        given.replace(target)
    else:
        kinds = ", or DICOM as a folder or zip" * is_scan + ", or .seg.nrrd or .voi" * (role == "mask")
        raise BadDataError(f"{given} is not a kind of file that can be used: give .nii, .nii.gz or .mgz{kinds}.")
    if role == "mask" and not read_mask(target).data.any():
        raise BadDataError(f"{target} is empty: nothing is marked in it.")
    conform(target) if is_scan else Source.open(target)
    return target


def accept(case: Case) -> dict[str, str]:
    """Check the uploads, and return the case's `inputs`."""
    given = {role: path for role in ROLES for path in (case.folder / "upload" / role).glob("*")}
    freesurfer = case.options["parcellation"] == "freesurfer"
    for role in ["postop", *["mask"] * case.options["own_mask"], *["preop", "labels"] * freesurfer]:
        if role not in given:
            raise WrongFileError(role, "This file is needed" + " for FreeSurfer's regions" * (role == "preop") + ".")
    if ("mask" in given) != case.options["own_mask"] or ("labels" in given) != freesurfer:
        raise UsageError("The files do not go with the chosen options.")
    images = {}
    for role, path in given.items():
        try:
            images[role] = _image(case, role, path)
        except BadDataError as error:
            raise WrongFileError(role, case.in_users_words(error)) from error
    if "preop" in images and digest(images["preop"]) == digest(images["postop"]):
        raise WrongFileError("preop", "This is the same scan as the post-op one.")
    remove(case.folder / "upload")
    return {role: path.relative_to(case.folder).as_posix() for role, path in images.items()}
