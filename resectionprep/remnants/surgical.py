"""What surgeons ask about and DKT lacks: the temporal pole, the parts of the hippocampus, lobes, and lengths."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import upright
from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import HIPPOCAMPUS, LOBES, MIRROR, REGIONS, indices, select, territories
from resectionprep.qc import SessionResult

POLE_MM = 20
# Where each part ends, as a share of the hippocampus's length from its front.
HIPPOCAMPAL_PARTS = {"Head": 0.35, "Body": 0.8, "Tail": np.inf}
# The volume of TemplateFlow's brain mask for MNI152NLin2009cAsym, which holds the fluid around the brain.
TEMPLATE_INTRACRANIAL_MM3 = 1_886_574
_SIDES = {"L": "Left", "R": "Right"}
_WHITE = {"L": 2, "R": 41}
_LEAST_POLE_MM3 = 1000
_GAP_MM = 4  # Cortex that was removed behind such a gap is another site.
# The superior, middle and inferior temporal gyri: the surface on which a surgeon lays the ruler.
_LATERAL_TEMPORAL = [
    r.index for r in REGIONS if r.name.endswith(("superiortemporal", "middletemporal", "inferiortemporal"))
]
_LOBE_NUMBER = np.full(len(MIRROR), len(LOBES), np.uint8)
_LOBE_NUMBER[[r.index for r in REGIONS if r.lobe in LOBES]] = [LOBES.index(r.lobe) for r in REGIONS if r.lobe in LOBES]


@dataclass(frozen=True, eq=False)
class Hemisphere:
    """The labelled voxels of one side, as lists.

    `places` are upright and life-size. `known` are the regions that lie wholly in view, and `checked` those of which
    it is known what was removed.
    """

    side: str
    labels: np.ndarray
    lobes: np.ndarray
    places: np.ndarray
    removed: np.ndarray
    cut_off: np.ndarray
    voxel_mm3: float
    known: frozenset[int]
    checked: frozenset[int]

    def regions_of(self, lobe: str) -> set[int]:
        return {region.index for region in REGIONS if (region.hemisphere, region.lobe) == (self.side, lobe)}

    def whole(self, lobe: str) -> bool:
        return self.regions_of(lobe) <= self.known

    @property
    def temporal(self) -> np.ndarray:
        return self.lobes == LOBES.index("temporal")

    def behind_pole_mm(self) -> np.ndarray:
        """For every voxel, how far it lies behind the tip of the temporal lobe."""
        front = self.places[:, 1]
        return (np.quantile(front[self.temporal], 0.9995) if self.temporal.any() else np.nan) - front

    def along_hippocampus(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Its voxels, their distance in mm from its front along its long axis, and its length."""
        voxels = np.flatnonzero(self.labels == HIPPOCAMPUS[self.side])
        if HIPPOCAMPUS[self.side] not in self.known or len(voxels) < 10:
            return voxels[:0], np.zeros(0), np.nan
        axis = np.linalg.eigh(np.cov(self.places[voxels].T))[1][:, -1]
        along = self.places[voxels] @ axis * -np.sign(axis[1])
        first, last = np.quantile(along, [0.002, 0.998])
        return voxels, np.clip(along, first, last) - first, float(last - first)


def hemispheres(
    labels: Volume, removed: Volume, cut_off: Volume, to_template: np.ndarray, table: pd.DataFrame
) -> list[Hemisphere]:
    """All three volumes lie on one grid; `table` is their remnant table."""
    known, checked = (frozenset(table.dropna(subset=column)["index"]) for column in ("preop_mm3", "resected_mm3"))
    nearest, sides = territories(labels), []
    for side in _SIDES:
        wanted = [r.index for r in REGIONS if r.hemisphere == side and (r.lobe in LOBES or r.index == _WHITE[side])]
        where = np.flatnonzero(select(labels.data, wanted))
        own = labels.data.ravel()[where]
        points = apply_affine(labels.affine, np.transpose(np.unravel_index(where, labels.grid.shape)))
        lobes, white = _LOBE_NUMBER[own], own == _WHITE[side]
        lobes[white] = _LOBE_NUMBER[sample(nearest, points[white], order=0, mode="nearest")]
        gone, cut = (mask.data.ravel()[where] > 0 for mask in (removed, cut_off))
        places = apply_affine(upright(to_template), points)
        sides.append(Hemisphere(side, own, lobes, places, gone, cut, labels.grid.voxel_mm3, known, checked))
    return sides


def _parts(half: Hemisphere) -> dict[str, tuple[np.ndarray, set[int]] | None]:
    """Each row's voxels and the regions that place it, or None where its borders cannot be drawn."""
    white = half.labels == _WHITE[half.side]

    def lobe(name: str, within: np.ndarray | bool = True) -> tuple[np.ndarray, set[int]] | None:
        return ((half.lobes == LOBES.index(name)) & within, half.regions_of(name)) if white.any() else None

    pole = lobe("temporal", half.behind_pole_mm() < POLE_MM)
    parts = {"Temporal-Pole": pole if half.whole("temporal") else None}
    voxels, along_mm, length_mm = half.along_hippocampus()
    which = np.searchsorted(list(HIPPOCAMPAL_PARTS.values()), along_mm / length_mm)
    for number, name in enumerate(HIPPOCAMPAL_PARTS):
        parts[f"Hippocampus-{name}"] = (voxels[which == number], {HIPPOCAMPUS[half.side]}) if len(voxels) else None
    parts |= {f"{name.title()}-White-Matter": lobe(name, white) for name in LOBES}
    parts["Deep-White-Matter"] = (white & (half.lobes == len(LOBES)), {_WHITE[half.side]}) if white.any() else None
    return parts | {f"{name.title()}-Total": lobe(name) for name in LOBES}


def _counts(half: Hemisphere, voxels: np.ndarray, regions: set[int]) -> list[float]:
    """A part's voxels in all, removed and disconnected. Each is NaN where the remnant table does not know it."""
    removed = half.removed[voxels]
    whole = len(removed) if regions <= half.known else np.nan
    if removed.any() or regions <= half.checked:
        return [whole, removed.sum(), half.cut_off[voxels].sum()]
    return [whole, np.nan, np.nan]


def surgical_table(halves: list[Hemisphere], result: SessionResult) -> pd.DataFrame:
    """The remnant table's columns for rows that overlap, and how much of each remnant is disconnected."""
    rows = []
    for half in halves:
        for name, part in _parts(half).items():
            counts = _counts(half, *part) if part else [np.nan] * 3
            rows.append([f"{_SIDES[half.side]}-{name}", half.side, *(count * half.voxel_mm3 for count in counts)])
    table = pd.DataFrame(rows, columns=["name", "hemisphere", "preop_mm3", "resected_mm3", "disconnected_mm3"])
    if not result.usable:
        table[["resected_mm3", "disconnected_mm3"]] = np.nan
    table.insert(0, "index", table.index + 1)
    table.insert(5, "remnant_mm3", table["preop_mm3"] - table["resected_mm3"])
    table.insert(6, "resected_percent", 100 * table["resected_mm3"] / table["preop_mm3"])
    return table.assign(status=result.status, basis=result.basis)


def _length_from_pole_mm(half: Hemisphere, cortex: list[int]) -> float:
    """From the temporal pole to the back of what was removed of this `cortex`; NaN if it was spared at the pole."""
    gone = np.sort(half.behind_pole_mm()[half.temporal & select(half.labels, cortex) & half.removed])
    if not half.whole("temporal") or (gone < POLE_MM).sum() * half.voxel_mm3 < _LEAST_POLE_MM3:
        return np.nan
    ends = np.flatnonzero((np.diff(gone) > _GAP_MM) & (gone[1:] > POLE_MM))
    return float(np.quantile(gone[: ends[0] + 1] if ends.size else gone, 0.995))


def _lengths(half: Hemisphere) -> dict[str, float]:
    voxels, along_mm, length_mm = half.along_hippocampus()
    slabs = pd.Series(half.removed[voxels]).groupby(np.minimum(along_mm / length_mm * 20, 19).astype(int)).mean()
    removed_mm = (slabs > 0.5).mean() * length_mm
    return {
        "temporal_resection_length_mm": _length_from_pole_mm(half, indices("cortex")),
        "temporal_lateral_resection_length_mm": _length_from_pole_mm(half, _LATERAL_TEMPORAL),
        "hippocampus_length_mm": length_mm,
        "hippocampus_removed_length_mm": removed_mm,
        "hippocampus_remaining_length_mm": length_mm - removed_mm,
    }


def extent_table(
    halves: list[Hemisphere], table: pd.DataFrame, cut_off_mm3: float, to_template: np.ndarray, result: SessionResult
) -> pd.DataFrame:
    """One row. What goes by the operated side is not known without a cavity on one side."""
    regions = table.set_index("index")
    operated, other = halves if result.side == "left" else halves[::-1]
    sided = _lengths(operated) | {
        "hippocampus_preop_mm3": regions.loc[HIPPOCAMPUS[operated.side], "preop_mm3"],
        "hippocampus_remnant_mm3": regions.loc[HIPPOCAMPUS[operated.side], "remnant_mm3"],
        "other_hippocampus_mm3": regions.loc[HIPPOCAMPUS[other.side], "preop_mm3"],
        "other_hippocampus_length_mm": other.along_hippocampus()[2],
    }
    row = {
        "side": result.side,
        **(sided if result.usable and result.side in ("left", "right") else dict.fromkeys(sided, np.nan)),
        "disconnected_mm3": cut_off_mm3 if result.usable else np.nan,
        "intracranial_estimated_mm3": intracranial_mm3(to_template),
    }
    return pd.DataFrame([row | {"status": result.status, "basis": result.basis}])


def intracranial_mm3(to_template: np.ndarray) -> float:
    """By atlas scaling, as FreeSurfer's eTIV is."""
    return float(TEMPLATE_INTRACRANIAL_MM3 / np.linalg.det(to_template))
