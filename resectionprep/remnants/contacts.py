"""Where iEEG contacts lie: in which region, and how far from the removed tissue."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial import KDTree

from resectionprep import qc
from resectionprep.errors import BadDataError, UserError
from resectionprep.imaging.preparation import prepare
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import BY_INDEX, indices, select
from resectionprep.registration.scans import align_heads
from resectionprep.remnants.electrodes import Electrodes

COLUMNS = ["name", "source", "x", "y", "z", "index", "region", "distance_mm", "resected"]
_OURS = (*COLUMNS, "status", "basis")
_REGION_WITHIN_MM = 5  # Grid contacts lie on the cortex, not in it.
# Millimetres and degrees from the template's frame. A scan that nobody named must show more plainly that it is ACPC.
_NAMED_ACPC_LIMITS, _UNNAMED_ACPC_LIMITS = (20, 30), (10, 10)
_HEAD_RADIUS_CM = 11  # Smaller coordinates all round are centimetres or metres that were called millimetres.

Mapping = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The scan that the labels were drawn on, and how points get into its world from the scans at hand."""

    image: Volume
    to_template: np.ndarray
    from_scans: dict[Path, Mapping]
    template_warp: Warp | None
    seed: int

    def mapping_from(self, scan: Path) -> Mapping:
        """Any other T1w of the patient, such as one with the electrodes in, is registered rigidly."""
        if known := self.from_scans.get(scan.resolve()):
            return known
        other = prepare(scan)
        to_anatomy = align_heads(other.image, other.to_template, self.image, self.to_template, self.seed)
        brain = shipped_template().brain_of(other.to_template)
        if qc.CHECKS["same_head"].level(qc.pairs.same_head(other.image, self.image, to_anatomy, brain)) == qc.FAIL:
            raise BadDataError(f"{scan.name}, on which the contacts were marked, does not match the patient's scan.")
        return lambda points: apply_affine(to_anatomy, points)


def _is_acpc(mapping: Mapping, to_template: np.ndarray, within_mm: float, within_degrees: float) -> bool:
    """Whether a world has its origin at the anterior commissure, and its axes along the template's."""
    origin, *ends = apply_affine(to_template, mapping(np.vstack([np.zeros(3), 10 * np.eye(3)])))
    axes = np.array(ends) - origin
    tilt = np.degrees(np.arccos(np.clip(np.diag(axes) / np.linalg.norm(axes, axis=1), -1, 1))).max()
    return bool(np.linalg.norm(origin) <= within_mm and tilt <= within_degrees)


def _mapping(electrodes: Electrodes, anatomy: Anatomy) -> Mapping:
    if electrodes.in_template:
        return anatomy.template_warp.to_fixed  # type: ignore[union-attr]
    mapping = anatomy.mapping_from(scan := electrodes.scan())
    limits = _NAMED_ACPC_LIMITS if electrodes.names_scan else _UNNAMED_ACPC_LIMITS
    if electrodes.space == "acpc" and not _is_acpc(mapping, anatomy.to_template, *limits):
        raise BadDataError(
            f"{electrodes.table.name} is in ACPC space, but {scan.name} is not. Name the T1w that is in IntendedFor, "
            "or write ScanRAS if the contacts lie in this one's own coordinates."
        )
    return mapping


def _placed(electrodes: Electrodes, anatomy: Anatomy) -> pd.DataFrame:
    names, points = electrodes.read()
    given = np.isfinite(points).all(1)
    stated = points[given]
    points[given] = _mapping(electrodes, anatomy)(stated)
    near = sample(shipped_template().brain_of(anatomy.to_template, margin_mm=12), points[given], order=0)
    shrunken = len(stated) > 1 and (np.ptp(stated, axis=0).max() < 1 or np.abs(stated).max() < _HEAD_RADIUS_CM)
    if near.mean() < 0.75 or shrunken:
        raise BadDataError(f"The contacts of {electrodes.table.name} do not lie in the brain: check space and units.")
    marks = electrodes.marks().rename(columns=lambda name: f"user_{name}" if name in _OURS else name)
    return pd.DataFrame(points, columns=list("xyz")).assign(name=names, source=electrodes.table.name).join(marks)


def _by_name_alone(message: str, electrodes: Electrodes) -> str:
    """A refusal goes into the sidecars and the report, which hold no local paths."""
    for path in (electrodes.table, *electrodes.systems, *electrodes.scans):
        message = message.replace(str(path), path.name)
    return message


def signed_distance_mm(mask: Volume, points: np.ndarray) -> np.ndarray:
    """To the mask's surface, taken halfway between its outer voxels and their neighbours. It is negative inside."""
    local = mask.crop(bounding_box(mask.data > 0, 2))
    inside = local.data > 0
    rims = inside & ~ndimage.binary_erosion(inside), ndimage.binary_dilation(inside) & ~inside
    to_inner, to_outer = (KDTree(local.with_data(rim).points()).query(points)[0] for rim in rims)
    within = sample(mask, points, order=0) > 0
    distance = np.maximum(np.where(within, to_outer, to_inner) - mask.grid.spacing_mm.min() / 2, 0.01)
    return np.where(within, -distance, distance)


def _region_at(labels: Volume, point: np.ndarray) -> int:
    local = labels.crop(labels.grid.box_around(point[None], _REGION_WITHIN_MM))
    tissue = local.with_data((local.data > 0) & ~select(local.data, indices("fluid")))
    away_mm = np.linalg.norm(tissue.points() - point, axis=1)
    return int(local.data[tissue.data][away_mm.argmin()]) if (away_mm <= _REGION_WITHIN_MM).any() else 0


def contact_table(
    sets: tuple[Electrodes, ...], anatomy: Anatomy, labels: Volume, removed: Volume | None
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each contact with the user's columns, and why any file was refused. `removed` is None if untrusted."""
    parts, refusals = [], []
    for electrodes in sets:
        try:
            parts.append(_placed(electrodes, anatomy))
        except UserError as error:
            refusals.append(f"iEEG contacts were refused: {_by_name_alone(str(error), electrodes)}")
    table = pd.concat(parts or [pd.DataFrame()], ignore_index=True)
    table = table.reindex(columns=list(dict.fromkeys((*COLUMNS, *table.columns))))
    placed = table["x"].notna()
    points = table.loc[placed, list("xyz")].to_numpy(float)
    found = pd.Series([_region_at(labels, point) for point in points], table.index[placed], "Int64").replace(0, pd.NA)
    table["index"], table["region"] = found, found.map({index: region.name for index, region in BY_INDEX.items()})
    if removed is not None and removed.data.any() and len(points):
        table.loc[placed, "distance_mm"] = signed_distance_mm(removed, points)
    table["resected"] = (table["distance_mm"] < 0).astype("Int8").where(table["distance_mm"].notna())
    return table, refusals
