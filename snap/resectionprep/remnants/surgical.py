"""What surgeons ask about and DKT lacks: the temporal pole, the parts of the hippocampus, lobes, and lengths."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import upright
from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import BY_INDEX, HIPPOCAMPUS, LOBES, MIRROR, REGIONS, select, territories
from resectionprep.qc import PASS, WARN

POLE_MM = 20
# Where each part ends, as a share of the hippocampus's length from its front.
HIPPOCAMPAL_PARTS = {"Head": 0.35, "Body": 0.8, "Tail": np.inf}
# The volume of TemplateFlow's brain mask for MNI152NLin2009cAsym, which holds the fluid around the brain.
TEMPLATE_INTRACRANIAL_MM3 = 1_886_574
_SIDES = {"L": "Left", "R": "Right"}
_WHITE = {"L": 2, "R": 41}
_LEAST_REMOVED_MM3 = 100
_LOBE_NUMBER = np.full(len(MIRROR), len(LOBES), np.uint8)
_LOBE_NUMBER[[r.index for r in REGIONS if r.lobe in LOBES]] = [LOBES.index(r.lobe) for r in REGIONS if r.lobe in LOBES]


@dataclass(frozen=True, eq=False)
class Hemisphere:
    """The labelled voxels of one side, as lists. `places` are upright and life-size; `known` are whole regions."""

    side: str
    labels: np.ndarray
    lobes: np.ndarray
    places: np.ndarray
    removed: np.ndarray
    cut_off: np.ndarray
    voxel_mm3: float
    known: frozenset[int]

    def whole(self, lobe: str) -> bool:
        return all(r.index in self.known for r in REGIONS if (r.hemisphere, r.lobe) == (self.side, lobe))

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
    known, nearest, sides = frozenset(table.dropna(subset="preop_mm3")["index"]), territories(labels), []
    for side in _SIDES:
        wanted = [r.index for r in REGIONS if r.hemisphere == side and (r.lobe in LOBES or r.index == _WHITE[side])]
        where = np.flatnonzero(select(labels.data, wanted))
        own = labels.data.ravel()[where]
        points = apply_affine(labels.affine, np.transpose(np.unravel_index(where, labels.grid.shape)))
        lobes, white = _LOBE_NUMBER[own], own == _WHITE[side]
        lobes[white] = _LOBE_NUMBER[sample(nearest, points[white], order=0, mode="nearest")]
        gone, cut = (mask.data.ravel()[where] > 0 for mask in (removed, cut_off))
        places = apply_affine(upright(to_template), points)
        sides.append(Hemisphere(side, own, lobes, places, gone, cut, labels.grid.voxel_mm3, known))
    return sides


def _parts(half: Hemisphere) -> dict[str, np.ndarray | None]:
    """Each row's voxels, or None where part of it is out of view or the parcellation lacks it."""
    white = half.labels == _WHITE[half.side]

    def lobe(name: str) -> np.ndarray | None:
        return half.lobes == LOBES.index(name) if white.any() and half.whole(name) else None

    pole = half.temporal & (half.behind_pole_mm() < POLE_MM)
    parts = {"Temporal-Pole": None if lobe("temporal") is None else pole}
    voxels, along_mm, length_mm = half.along_hippocampus()
    which = np.searchsorted(list(HIPPOCAMPAL_PARTS.values()), along_mm / length_mm)
    parts |= {f"Hippocampus-{n}": voxels[which == i] if len(voxels) else None for i, n in enumerate(HIPPOCAMPAL_PARTS)}
    lobes = {name.title(): lobe(name) for name in LOBES}
    parts |= {f"{name}-White-Matter": None if found is None else found & white for name, found in lobes.items()}
    parts["Deep-White-Matter"] = white & (half.lobes == len(LOBES)) if _WHITE[half.side] in half.known else None
    return parts | {f"{name}-Total": found for name, found in lobes.items()}


def surgical_table(halves: list[Hemisphere], status: str, basis: str) -> pd.DataFrame:
    """The remnant table's columns for rows that overlap, and how much of each remnant is disconnected."""
    rows = []
    for half in halves:
        for name, part in _parts(half).items():
            counts = [np.nan] * 3
            if part is not None:
                counts = [len(half.removed[part]), half.removed[part].sum(), half.cut_off[part].sum()]
            rows.append([f"{_SIDES[half.side]}-{name}", half.side, *(count * half.voxel_mm3 for count in counts)])
    table = pd.DataFrame(rows, columns=["name", "hemisphere", "preop_mm3", "resected_mm3", "disconnected_mm3"])
    if status not in (PASS, WARN):
        table[["resected_mm3", "disconnected_mm3"]] = np.nan
    table.insert(0, "index", table.index + 1)
    table.insert(5, "remnant_mm3", table["preop_mm3"] - table["resected_mm3"])
    table.insert(6, "resected_percent", 100 * table["resected_mm3"] / table["preop_mm3"])
    return table.assign(status=status, basis=basis)


def _lengths(half: Hemisphere) -> dict[str, float]:
    cortex = select(half.labels, [i for i, region in BY_INDEX.items() if region.tissue == "cortex"])
    gone = half.behind_pole_mm()[half.temporal & cortex & half.removed]
    # From the pole only if the pole went: a posterior lesionectomy has no such length.
    from_pole = half.whole("temporal") and (gone < POLE_MM).sum() * half.voxel_mm3 > 10 * _LEAST_REMOVED_MM3
    voxels, along_mm, length_mm = half.along_hippocampus()
    slabs = pd.Series(half.removed[voxels]).groupby(np.minimum(along_mm / length_mm * 20, 19).astype(int)).mean()
    removed_mm = (slabs > 0.5).mean() * length_mm
    return {
        "temporal_resection_length_mm": float(np.quantile(gone, 0.995)) if from_pole else np.nan,
        "hippocampus_length_mm": length_mm,
        "hippocampus_removed_length_mm": removed_mm,
        "hippocampus_left_length_mm": length_mm - removed_mm,
    }


def extent_table(
    halves: list[Hemisphere], table: pd.DataFrame, cut_off_mm3: float, to_template: np.ndarray, summary: dict
) -> pd.DataFrame:
    """One row. What goes by the operated side is not known without a cavity on one side."""
    status, regions = summary["QC"]["Status"], table.set_index("index")
    trusted = status in (PASS, WARN)
    operated, other = halves if summary["Side"] == "left" else halves[::-1]
    sided = _lengths(operated) | {
        "hippocampus_preop_mm3": regions.loc[HIPPOCAMPUS[operated.side], "preop_mm3"],
        "hippocampus_remnant_mm3": regions.loc[HIPPOCAMPUS[operated.side], "remnant_mm3"],
        "other_hippocampus_mm3": regions.loc[HIPPOCAMPUS[other.side], "preop_mm3"],
        "other_hippocampus_length_mm": other.along_hippocampus()[2],
    }
    row = {
        "side": summary["Side"],
        **(sided if trusted and summary["Side"] in ("left", "right") else dict.fromkeys(sided, np.nan)),
        "disconnected_mm3": cut_off_mm3 if trusted else np.nan,
        "intracranial_estimated_mm3": intracranial_mm3(to_template),
    }
    return pd.DataFrame([row | {"status": status, "basis": summary["Basis"]}])


def intracranial_mm3(to_template: np.ndarray) -> float:
    """By atlas scaling, as FreeSurfer's eTIV is."""
    return float(TEMPLATE_INTRACRANIAL_MM3 / np.linalg.det(to_template))
