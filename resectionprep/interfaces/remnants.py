"""Stages that intersect the resection with the labels, and judge the result."""

from pathlib import Path

import numpy as np

from resectionprep import qc
from resectionprep.imaging.masks import field_of_view_edge
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp
from resectionprep.interfaces.base import stage
from resectionprep.remnants import removal, table
from resectionprep.remnants.atlas import Atlas, atlas_volumes
from resectionprep.summary import summarise
from resectionprep.tables import write_table


@stage(files=("mask",))
def RemovedTissue(cavity: Path, warp: Path, postop: Path, preop: Path, labels: Path, earlier: Path) -> dict:
    volumes = map(Volume.load, (postop, preop, labels, earlier))
    removed = removal.removed_tissue(Volume.load(cavity), Warp.load(warp), *volumes)
    return {"mask": removed.save("removed.nii")}


@stage(files=("remnant", "remnant_preop"), values=("measures",))
def Intersect(labels: Path, removed: Path, cavity: Path, warp: Path | None = None) -> dict:
    """What is left of the labels, on their own grid and the post-op one. Without a warp these are the same."""
    regions, gone, hole = map(Volume.load, (labels, removed, cavity))
    left = regions.with_data(regions.data * (gone.data == 0))
    after = removal.labels_after(left, Warp.load(warp), hole) if warp else left
    return {
        "remnant": after.save("remnant.nii"),
        "remnant_preop": left.save("remnant_preop.nii"),
        "measures": qc.removal_measures(gone, regions),
    }


@stage(values=("summary",))
def Assess(
    image: Path,
    cavity: Path,
    to_template: Path,
    measures: list[dict],
    basis: str,
    removed: Path | None = None,
) -> dict:
    hole = Volume.load(cavity)
    merged = {name: value for part in measures for name, value in part.items()}
    merged["cavity_cut"] = qc.cavity_cut(hole, Volume.load(image))
    gone = Volume.load(removed) if removed else None
    return {"summary": summarise(hole, gone, np.loadtxt(to_template), merged, basis)}


@stage(files=("table",))
def Tabulate(labels: Path, removed: Path, image: Path, summary: dict) -> dict:
    regions = Volume.load(labels)
    edge = field_of_view_edge(resample(Volume.load(image), regions.grid, order=0))
    volumes = table.label_volumes(regions, Volume.load(removed), edge)
    return {"table": write_table(table.remnant_table(*volumes, *_verdict(summary)), Path("volumes.tsv"))}


@stage(files=("table",))
def TabulateAtlas(files: list[str], brain: Path, removed: Path, summary: dict, warp: Path | None = None) -> dict:
    """`files` are the atlas and its names; with no `warp` it lies in the pre-op scan's space."""
    atlas = Atlas.open(Path(files[0]))
    volumes = atlas_volumes(atlas, Volume.load(brain), Volume.load(removed), Warp.load(warp) if warp else None)
    rows = table.remnant_table(*volumes, *_verdict(summary), atlas.regions)
    return {"table": write_table(rows, Path("volumes.tsv"))}


def _verdict(summary: dict) -> tuple[str, str]:
    return summary["QC"]["Status"], summary["Basis"]
