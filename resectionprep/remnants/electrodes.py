"""iEEG contacts in a BIDS data set, and the space that they lie in. What leaves the space in doubt is refused."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from resectionprep.errors import BadDataError
from resectionprep.system.files import entities, require_file
from resectionprep.system.tables import is_missing, read_rows

_MM_PER_UNIT = {"mm": 1, "cm": 10, "m": 1000}
_ON_A_SCAN = ("scanras", "acpc", "t1w")
_MNI152 = re.compile(r"mni152(lin|nlin(6|2009[abc])a?sym)|ixi549space")
_MNI305 = re.compile(r"mni305|fsaverage[3-6]?")
# FreeSurfer's affine between the two.
_MNI305_TO_MNI152 = np.array(
    [
        [0.9975, -0.0073, 0.0176, -0.0429],
        [0.0146, 1.0009, -0.0024, 1.5496],
        [-0.0130, -0.0093, 0.9971, 1.1840],
        [0, 0, 0, 1],
    ]
)
# Words in a description, or in a `space-` label, for coordinates that are not a scan's RAS millimetres.
_NOT_SCANNER_RAS = r"tkr|surface[ -]?ras|fsnative|^mri\b|voxel (ind|coord)|in voxels|\blps\b"
_A_TEMPLATE = r"\bmni|talairach|fsaverage"
_A_T1W = re.compile(r"t1.*\.nii(\.gz)?$|\.mg[zh]$", re.IGNORECASE)
_A_RECORDING = re.compile(r"_(ieeg|electrodes|channels)\.\w+$")
_BEYOND_ANY_SCANNER_M = 20


@dataclass(frozen=True)
class Electrodes:
    """An `electrodes.tsv`, the `coordsystem.json` files that it inherits, and the T1w scans that it may refer to.

    `scans` are those in `IntendedFor` if that `names_scan`, and else the ones that the data set suggests.
    """

    table: Path
    systems: tuple[Path, ...]
    scans: tuple[Path, ...]
    names_scan: bool

    @property
    def space(self) -> str:
        """In lower case. Older MNE-BIDS writes a template as "Other", with its name in the file's."""
        stated, label = str(_metadata(*self.systems).get("iEEGCoordinateSystem")).lower(), self._space_label
        return label if stated == "other" and _is_template(label) else stated

    @property
    def _space_label(self) -> str:
        return entities(self.table.name).get("space", "").lower()

    @property
    def in_template(self) -> bool:
        return _is_template(self.space)

    def read(self) -> tuple[list[str], np.ndarray]:
        """Names, and coordinates (n, 3) in mm with NaN for n/a: in MNI152 if `in_template`, else on the `scan`."""
        mm_per_unit = self._check_system()
        rows = read_rows(self.table, ("name", "x", "y", "z"))
        points = np.array([[_number(row[axis], self.table, line) for axis in "xyz"] for line, row in rows])
        points = points.reshape(-1, 3)
        points[~np.isfinite(points).all(1) | ~points.any(1)] = np.nan  # Zeros stand for "not localised".
        if np.isnan(points).all():
            raise BadDataError(f"{self.table.name} has no coordinates.")
        # MNE-BIDS writes "m" whatever it was given, and it is often given millimetres.
        points *= 1 if mm_per_unit == 1000 and np.nanmax(np.abs(points)) > _BEYOND_ANY_SCANNER_M else mm_per_unit
        if _MNI305.fullmatch(self.space):
            points = apply_affine(_MNI305_TO_MNI152, points)
        return [row["name"] for _, row in rows], points

    def marks(self) -> pd.DataFrame:
        """The user's further columns, as text."""
        rows = pd.DataFrame([row for _, row in read_rows(self.table, ("name", "x", "y", "z"))])
        return rows.drop(columns=["name", "x", "y", "z", ""], errors="ignore")

    def _check_system(self) -> int:
        """Millimetres per stated unit, once the space is seen to be one that we can follow."""
        require_file(self.table)
        if not self.systems:
            raise BadDataError(f"{self.table.name} has no coordsystem.json, so its space is unknown.")
        name, metadata, space = self.systems[-1].name, _metadata(*self.systems), self.space
        if "iEEGCoordinateSystem" not in metadata:
            require_file(self.systems[-1])
            raise BadDataError(f"{name} is not a JSON file with an iEEGCoordinateSystem.")
        stated, unit = metadata["iEEGCoordinateSystem"], str(metadata.get("iEEGCoordinateUnits")).lower()
        known = self.in_template or space in _ON_A_SCAN or (space == "other" and self.names_scan)
        if not known or unit not in _MM_PER_UNIT:
            raise BadDataError(
                f"{name} gives the coordinate space {stated!r} in {unit!r}. Known are the MNI152 templates, fsaverage, "
                "MNI305, ScanRAS, ACPC, and Other with a T1w in IntendedFor; in mm, cm or m."
            )
        label = self._space_label
        if (_is_template(label) or label in _ON_A_SCAN) and _is_template(label) != self.in_template:
            raise BadDataError(f"{self.table.name} is named for another space than the {stated!r} of {name}.")
        doubts = _NOT_SCANNER_RAS + f"|{_A_TEMPLATE}" * (space == "other")
        description = f"{label} {metadata.get('iEEGCoordinateSystemDescription', '')}".lower()
        if not self.in_template and (doubt := re.search(doubts, description)):
            raise BadDataError(
                f"The name or description of {name} says {doubt[0]!r}, so its coordinates may not be the T1w's own. "
                "Give them in its scanner RAS, as ScanRAS."
            )
        return _MM_PER_UNIT[unit]

    def scan(self) -> Path:
        """The T1w in whose world the contacts lie, unless they are `in_template`."""
        name = self.systems[-1].name
        if self.names_scan and not self.scans:
            raise BadDataError(f"{name} names no T1w that exists in IntendedFor, so its space is unknown.")
        if not self.names_scan and len(self.scans) != 1:
            found = " or ".join(scan.name for scan in self.scans) or "a T1w that the data set lacks"
            raise BadDataError(
                f"The contacts of {self.table.name} may lie on {found}. Name it in IntendedFor of {name}."
            )
        return self.scans[0]


def _is_template(space: str) -> bool:
    return bool(_MNI152.fullmatch(space) or _MNI305.fullmatch(space))


def _number(cell: str, table: Path, line: int) -> float:
    try:
        return np.nan if is_missing(cell) else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError as error:
        raise BadDataError(f"{table.name}, line {line}: {cell!r} is no coordinate.") from error


def _metadata(*files: Path) -> dict:
    """JSON files merged, with the last on top. It is empty if one cannot be read."""
    try:
        return {key: value for file in files for key, value in dict(json.loads(file.read_bytes())).items()}
    except (OSError, ValueError, TypeError):
        return {}


def _inherited_systems(root: Path, table: Path) -> tuple[Path, ...]:
    """By BIDS's inheritance principle, and with the most specific last."""
    systems: list[Path] = []
    for folder in reversed(table.relative_to(root).parents):
        found = sorted((root / folder).glob("*coordsystem.json"), key=lambda path: (len(entities(path.name)), path))
        systems += [path for path in found if entities(path.name).items() <= entities(table.name).items()]
    return tuple(path for path in systems if not path.name.startswith("."))


def _intended_scans(root: Path, subject: str, names: list[str]) -> tuple[Path, ...]:
    """The T1w scans that exist among `names`: BIDS URIs, or paths from the data set's or the subject's folder."""
    links, scans = _metadata(root / "dataset_description.json").get("DatasetLinks", {}), []
    for name in names:
        link, relative = uri.groups() if (uri := re.fullmatch(r"bids:([^:]*):(.*)", name)) else ("", name)
        if not _A_T1W.search(Path(relative).name) or (link and link not in links):
            continue
        bases = [root / unquote(links[link]).removeprefix("file://")] if link else [root, root / f"sub-{subject}"]
        plain = relative.lstrip("/").removesuffix(".gz")  # Scans get compressed after the sidecar is written.
        scans += [base / file for base in bases for file in (plain, f"{plain}.gz")]
    return tuple(scan for scan in scans if scan.is_file() or scan.is_symlink())


def _likely_scans(folder: Path, table: Path, postops: Collection[Path]) -> tuple[Path, ...]:
    """The T1w scans of the contacts' own session or, if it has none, the subject's others but the `postops`."""
    scans = sorted(folder.glob("**/anat/sub-*_T1w.nii*"))
    own = [scan for scan in scans if entities(scan.name).get("session") == entities(table.name).get("session")]
    after = {scan.parent for scan in postops}
    return tuple(own or [scan for scan in scans if scan.parent not in after])


def find_electrodes(root: Path, subject: str, postops: Collection[Path] = ()) -> tuple[Electrodes, ...]:
    """A subject's tables of iEEG contacts. `postops` are the subject's post-op scans."""
    folder, found = root / f"sub-{subject}", []
    for table in sorted(folder.glob("**/sub-*_electrodes.tsv")):
        systems = _inherited_systems(root, table)
        metadata = _metadata(*systems)
        inherited = table.parent.name.startswith(("sub-", "ses-")) and "iEEGCoordinateSystem" in metadata
        if table.parent.name != "ieeg" and not inherited:  # Scalp EEG has such tables too.
            continue
        intended = metadata.get("IntendedFor") or []
        names = [str(name).replace("\\", "/") for name in (intended if isinstance(intended, list) else [intended])]
        names = [name for name in names if not is_missing(name) and not _A_RECORDING.search(name)]
        scans = _intended_scans(root, subject, names) if names else _likely_scans(folder, table, postops)
        found.append(Electrodes(table, systems, scans, bool(names)))
    return tuple(found)
