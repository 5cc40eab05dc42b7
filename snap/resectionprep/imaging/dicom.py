"""DICOM folders and zips, through dcm2niix."""

import json
import lzma
import re
import shutil
import subprocess
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import dcm2niix
import nibabel as nib

from resectionprep.errors import BadDataError

MAX_UNPACKED_BYTES, MAX_FILES = 2 * 2**30, 20_000
_FEWEST_SLICES = 15
_T1_NAME = re.compile(r"t1|mp.?rage|spgr|bravo|tfe|tfl", re.IGNORECASE)


def is_dicom(path: Path) -> bool:
    """A folder, a zip, or a DICOM file by any name: scanners write them with no suffix."""
    if path.is_dir() or path.suffix.lower() in (".zip", ".dcm"):
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def _unpack(archive: Path, folder: Path) -> None:
    """Under numbers, so that no name in the archive can reach outside `folder`."""
    try:
        with zipfile.ZipFile(archive) as packed:
            members = [member for member in packed.infolist() if not member.is_dir()]
            if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise BadDataError(f"{archive} unpacks to more than {MAX_FILES:,} files or 2 GB: zip the T1w alone.")
            for number, member in enumerate(members):
                with packed.open(member) as source, (folder / f"{number}.dcm").open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, lzma.LZMAError) as error:
        raise BadDataError(f"{archive} cannot be unpacked: {error}") from error


def convert(given: Path, scratch: Path) -> Path:
    """The one T1-weighted series in a folder or zip, as a NIfTI file in the empty folder `scratch`."""
    folder, made = given if given.is_dir() else scratch / "dicom", scratch / "nifti"
    made.mkdir()
    if not given.is_dir():
        folder.mkdir()
        _unpack(given, folder) if given.suffix.lower() == ".zip" else shutil.copyfile(given, folder / "0.dcm")
    words = [dcm2niix.bin, "-g", "i", "-b", "y", "-z", "n", "-d", "9", "-f", "%k_%s", "-o", made.resolve(), "."]
    # The folder is often named for the patient, and other users can read a command line.
    said = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace", check=False).stdout
    series = {}
    for path in sorted(made.glob("*.json")):
        facts, image = json.loads(path.read_bytes()), path.with_suffix(".nii")
        if image.exists() and facts.get("Modality", "MR") == "MR" and min(nib.load(image).shape[:3]) >= _FEWEST_SLICES:
            series[image] = facts.get("SeriesDescription") or facts.get("ProtocolName") or "unnamed"
    if not series:
        raise BadDataError(f"{given} holds no DICOM series of a head MRI. Give the folder with all its slices.")
    if len({image.name.partition("_")[0] for image in series}) > 1:
        raise BadDataError(f"{given} holds scans from several visits: give the one that is meant alone.")
    likely = list(series) if len(series) == 1 else [image for image, name in series.items() if _T1_NAME.search(name)]
    if len(likely) != 1:
        raise BadDataError(f"{given} holds several series ({', '.join(series.values())}): give the T1w alone.")
    if any(made.glob(f"{likely[0].stem}_Eq_*")) or (len(series) == 1 and "issing images" in said):
        raise BadDataError(f"{given} has missing or unevenly spaced slices, which would make volumes wrong.")
    return likely[0]
