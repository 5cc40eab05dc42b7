"""DICOM folders and zips, through dcm2niix."""

import lzma
import re
import shutil
import subprocess
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import dcm2niix

from resectionprep.errors import BadDataError
from resectionprep.imaging.series import Series, candidates

MAX_UNPACKED_BYTES, MAX_FILES = 2 * 2**30, 20_000
IMAGE_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh")
_NO_DICOM = 2  # An exit code of dcm2niix.


class SeveralSeriesError(BadDataError):
    """`titles` are those of the series that could be the T1w, by their `Series.key`."""

    def __init__(self, given: Path, titles: dict[str, str]):
        listed = "; ".join(titles.values())
        super().__init__(f"{given} holds several series that could be the T1w: {listed}. Give one of them alone.")
        self.titles = titles


def is_dicom(path: Path) -> bool:
    """A folder, a zip, or a DICOM file by any name: scanners write them with no suffix."""
    if path.is_dir() or path.suffix.lower() in (".zip", ".dcm"):
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def numbered_name(number: int, name: str) -> str:
    """A name of its own for a file from a folder or zip. It leads nowhere else, and can be recognised in a message."""
    return f"{number}-" + re.sub(r"[^A-Za-z0-9.-]", "_", re.split(r"[/\\]", name)[-1])[-100:]


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as packed:
            members = [member for member in packed.infolist() if not member.is_dir()]
            if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise BadDataError(f"{archive} unpacks to more than {MAX_FILES:,} files or 2 GB: zip the T1w alone.")
            for number, member in enumerate(members):
                with packed.open(member) as source, (folder / numbered_name(number, member.filename)).open("wb") as to:
                    shutil.copyfileobj(source, to)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, lzma.LZMAError) as error:
        raise BadDataError(f"{archive} cannot be unpacked: {error}") from error


def _run_dcm2niix(folder: Path, made: Path) -> tuple[int, str]:
    """Its exit code and all that it printed. The sidecars name the patient, so that titles can leave the name out."""
    words = [dcm2niix.bin, "-g", "i", "-b", "y", "-ba", "n", "-c", "", "-z", "n", "-d", "9", "-f", "%k_%t_%s", "-o"]
    # The folder is often named for the patient, and other users can read a command line.
    done = subprocess.run(
        [*words, made.resolve(), "."], cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    return done.returncode, done.stdout + done.stderr


def _unconverted(given: Path, folder: Path, code: int, said: str) -> BadDataError:
    """Why dcm2niix made no image of a series."""
    names = [path.name.lower() for path in folder.rglob("*")]
    if code == _NO_DICOM and any(name.endswith(IMAGE_SUFFIXES) for name in names):
        return BadDataError(f"{given} holds a NIfTI or MGZ image, not DICOM: give that one file itself, unzipped.")
    if len(names) == 1 and names[0].endswith("dicomdir"):
        return BadDataError(f"{given} is only the index of a DICOM folder: give that whole folder.")
    if cut := re.search(r"File not large enough.*", said):
        return BadDataError(f"{given} has a slice that is cut short: copy it again. dcm2niix says: {cut[0]}")
    complaints = re.findall(r"^(?:Error|Unsupported|Warning: Unsupported).*", said, re.MULTILINE) or said.splitlines()
    cause = "holds no DICOM images that can be read" if code == _NO_DICOM else "cannot be converted"
    return BadDataError(f"{given} {cause}. dcm2niix says: {' '.join([*dict.fromkeys(complaints)][-3:])}")


def _choose(given: Path, visit: list[Series], key: str | None) -> Series:
    if len({series.image.name.partition("_")[0] for series in visit if not series.fault}) > 1:
        raise BadDataError(f"{given} holds scans from several visits: give the one that is meant alone.")
    if not (found := candidates(visit)):
        causes = dict.fromkeys(f"{series.title} {series.fault or 'is not T1-weighted'}" for series in visit)
        raise BadDataError(f"{given} holds no T1-weighted MRI of the head: {'; '.join(causes)}.")
    found = [series for series in found if series.key == key] or found
    if len(found) > 1:
        raise SeveralSeriesError(given, {series.key: series.title for series in found})
    return found[0]


def convert(given: Path, scratch: Path, key: str | None = None) -> Series:
    """The T1-weighted series in a folder, zip, DICOMDIR or multi-frame file, converted in the empty folder `scratch`.

    Raises a `BadDataError` that names the cause if there is none, or several and none with this `key`.
    """
    folder, made = scratch / "dicom", scratch / "nifti"
    made.mkdir()
    if given.is_dir():
        folder = given
    elif given.name.upper() == "DICOMDIR":
        folder = given.parent
    else:
        folder.mkdir()
        _unpack(given, folder) if given.suffix.lower() == ".zip" else shutil.copyfile(given, folder / "0.dcm")
    code, said = _run_dcm2niix(folder, made)
    visit = [Series.read(image) for image in sorted(made.glob("*.nii")) if image.with_suffix(".json").exists()]
    # The series that failed may have been the T1w, for which its reformat or another contrast must not stand in.
    if not visit or (code and not any(series.t1_weighted and not series.derived for series in visit)):
        raise _unconverted(given, folder, code, said)
    chosen = _choose(given, visit, key)
    if any(made.glob(f"{chosen.image.stem}_Eq_*")) or (len(visit) == 1 and "issing images" in said):
        raise BadDataError(
            f"{given} has missing or unevenly spaced slices in {chosen.title}, which would make volumes wrong."
        )
    return chosen
