"""iEEG contacts in a BIDS data set, and the space that they lie in. A space is never guessed."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resectionprep.errors import BadDataError
from resectionprep.tables import is_missing, read_rows

_MM_PER_UNIT = {"mm": 1, "cm": 10, "m": 1000}
_ON_AN_IMAGE = ("scanras", "acpc", "t1w")


@dataclass(frozen=True)
class Electrodes:
    """An `electrodes.tsv`, its `coordsystem.json`, and the T1w that this names, as far as they exist."""

    table: Path
    system: Path | None
    image: Path | None

    def read(self) -> tuple[list[str], np.ndarray, str]:
        """Names, coordinates (n, 3) in mm with NaN for n/a, and the space: "template", "acpc" or "image"."""
        facts = _facts(self.system)
        space, unit = str(facts.get("iEEGCoordinateSystem")), str(facts.get("iEEGCoordinateUnits")).lower()
        if self.system is None:
            raise BadDataError(f"{self.table.name} has no coordsystem.json, so its space is unknown.")
        in_template = bool(re.fullmatch(r"MNI152NLin2009[abc]A?Sym", space, re.IGNORECASE))
        if not (in_template or space.lower() in _ON_AN_IMAGE) or unit not in _MM_PER_UNIT:
            raise BadDataError(
                f"{self.system.name} gives the coordinate space {space!r} in {unit!r}. Known are MNI152NLin2009cAsym "
                "and, with a T1w in IntendedFor, ScanRAS and ACPC; in mm, cm or m."
            )
        if not in_template and self.image is None:
            raise BadDataError(f"{self.system.name} names no T1w that exists in IntendedFor, so its space is unknown.")
        rows = read_rows(self.table, ("name", "x", "y", "z"))
        points = np.array([[_number(row[axis], self.table, line) for axis in "xyz"] for line, row in rows])
        kind = "template" if in_template else "acpc" if space.lower() == "acpc" else "image"
        return [row["name"] for _, row in rows], points.reshape(-1, 3) * _MM_PER_UNIT[unit], kind

    @property
    def in_template(self) -> bool:
        return str(_facts(self.system).get("iEEGCoordinateSystem")).upper().startswith("MNI152NLIN2009")


def _number(cell: str, table: Path, line: int) -> float:
    try:
        number = np.nan if is_missing(cell) else float(cell.replace(",", "."))
    except ValueError as error:
        raise BadDataError(f"{table.name}, line {line}: {cell!r} is no coordinate.") from error
    return number if np.isfinite(number) else np.nan


def _facts(system: Path | None) -> dict:
    try:
        return dict(json.loads(system.read_bytes())) if system else {}
    except (OSError, ValueError, TypeError):
        return {}


def find_electrodes(root: Path, subject: str) -> tuple[Electrodes, ...]:
    found = []
    for table in sorted(path for path in root.glob(f"sub-{subject}/**/ieeg/sub-*_electrodes.tsv") if path.is_file()):
        system = table.with_name(table.name.replace("_electrodes.tsv", "_coordsystem.json"))
        named = _facts(system).get("IntendedFor", [])
        names = [re.sub(r"^bids::|^/", "", str(name)) for name in (named if isinstance(named, list) else [named])]
        paths = (base / name for name in names for base in (root, root / f"sub-{subject}") if "_T1w.nii" in name)
        image = next((path for path in paths if path.is_file()), None)
        found.append(Electrodes(table, system if system.is_file() else None, image))
    return tuple(found)
