"""Stages that find the cavity."""

from pathlib import Path

import numpy as np

from resectionprep import qc
from resectionprep.cavity import components, networks, supplied
from resectionprep.imaging.conform import Source
from resectionprep.imaging.resampling import resample, resample_support
from resectionprep.imaging.template import FINE, shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import stage
from resectionprep.networks.folder import Network


@stage(files=("image", "preop"))
def ToTemplate(image: Path, to_template: Path, preop: Path | None = None, to_preop: Path | None = None) -> dict:
    """Put a scan on the networks' grid, and beside it the pre-op scan as it lies after rigid alignment."""
    affine = np.loadtxt(to_template)
    results = {"image": resample(Volume.load(image).moved(affine), FINE).save("image.nii")}
    if preop and to_preop:
        placed = Volume.load(preop).moved(affine @ np.linalg.inv(np.loadtxt(to_preop)))
        results["preop"] = resample(placed, FINE).save("preop.nii")
    return results


@stage(files=("found", "alone"))
def Find(image: Path, weights: Path, preop: Path | None = None) -> dict:
    """Look for cavities. Given a pre-op scan, look without it too, as a check."""
    scan, finder = Volume.load(image), Network.of(weights)
    alone = networks.find(scan, None, finder).save("alone.nii")
    if preop is None:
        return {"found": alone}
    return {"found": networks.find(scan, Volume.load(preop), finder).save("found.nii"), "alone": alone}


@stage(files=("axial", "coronal", "sagittal"))
def ExportSlices(image: Path, found: Path, preop: Path | None = None) -> dict:
    views = networks.export_slices(Volume.load(image), Volume.load(preop) if preop else None, Volume.load(found))
    return {view: networks.save_slices(stacks, Path(f"{view}.npz")) for view, stacks in views.items()}


@stage(files=("probability",))
def Outline(slices: Path, view: str, weights: Path) -> dict:
    probability = networks.outline(networks.load_slices(slices), view, Network.of(weights))
    return {"probability": probability.save(f"{view}.nii")}


@stage(files=("probability",))
def Vote(axial: Path, coronal: Path, sagittal: Path) -> dict:
    return {"probability": networks.vote(*map(Volume.load, (axial, coronal, sagittal))).save("voted.nii")}


@stage(files=("mask", "probability", "views"), values=("measures",))
def Components(
    voted: Path, axial: Path, coronal: Path, sagittal: Path, found: Path, source: Path, to_template: Path,
    alone: Path | None = None,
) -> dict:  # fmt: skip
    """Keep the credible components, and bring them to the scan's own grid."""
    to_scan, finds = np.linalg.inv(np.loadtxt(to_template)), Volume.load(found)
    kept = components.credible(Volume.load(voted), finds, float(np.linalg.det(to_scan)))
    grid = Source.open(source).grid
    probability = resample_support(kept.moved(to_scan), grid)
    views = [Volume.load(view) for view in (sagittal, coronal, axial)]
    return {
        "mask": probability.with_data(probability.data > 0.5).save("mask.nii"),
        "probability": probability.save("probability.nii"),
        "views": networks.ballots([view.moved(to_scan) for view in views], grid).save("views.nii"),
        "measures": qc.network_measures(views, kept, finds, Volume.load(alone) if alone else None),
    }


@stage(files=("mask", "probability"), values=("measures",))
def SuppliedMask(given: Path, source: Path, to_template: Path) -> dict:
    brain = shipped_template().brain_of(np.loadtxt(to_template), margin_mm=10)
    mask = supplied.read_mask_for(given, Source.open(source).grid, brain)
    probability = mask.with_data(mask.data.astype(np.float32))
    return {"mask": mask.save("mask.nii"), "probability": probability.save("probability.nii"), "measures": {}}
