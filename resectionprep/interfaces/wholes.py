"""Whole jobs as single nodes. They take a user's own files, and write images with the scan's own grid and header."""

from pathlib import Path
from types import SimpleNamespace

from nipype.interfaces.base import Directory, traits

from resectionprep import qc
from resectionprep.cavity.encoding import VIEWS
from resectionprep.cavity.networks import expects_dark_fluid, open_model
from resectionprep.cavity.published import is_published
from resectionprep.cavity.supplied import read_mask_on
from resectionprep.data import DATA
from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.template import shipped_template
from resectionprep.interfaces.base import Given, Inputs, Outputs, Stage
from resectionprep.interfaces.cavity import (
    Components,
    ExportSlices,
    FindCandidates,
    OutlineView,
    PublishedCavity,
    ToNetworkGrid,
    Vote,
)
from resectionprep.interfaces.checks import Assess
from resectionprep.interfaces.parcellation import LabelRegions
from resectionprep.interfaces.registration import Rigid, SeededInputs
from resectionprep.interfaces.scans import FindFieldOfView, Locate, Normalise, Standardise
from resectionprep.interfaces.traits import AnyFile, Image, Labels, Result, Table
from resectionprep.parcellation.freesurfer import read_labels
from resectionprep.remnants.given import table_of_images


def _prepared(t1w: Path, role: str) -> SimpleNamespace:
    """A scan's standardised `image`, its affine `to_template`, and its `metrics`."""
    image = Normalise.apply(t1w=t1w).image
    located = vars(Locate.apply(t1w=t1w, image=image, role=role))
    return SimpleNamespace(located, image=Standardise.apply(image=image, **located).image)


def _outlined(t1w: Path, scans: dict, folder: Path, largest_only: bool) -> SimpleNamespace:
    """What `init_cavity_wf` gives, with no files in between."""
    model, scan_file = open_model(folder), {"t1w": t1w, "to_template": scans["to_template"]}
    if is_published(folder):
        return PublishedCavity.apply(**scan_file, weights=[network.weights for network in model.values()])
    placed = vars(ToNetworkGrid.apply(**scans, dark_fluid=expects_dark_fluid(folder)))
    finds = vars(FindCandidates.apply(**placed, weights=model["finder"].weights)) if "finder" in model else {}
    slices = vars(ExportSlices.apply(**placed, **finds))
    views = {v: OutlineView.apply(slices=slices[v], view=v, weights=model[v].weights).probability for v in VIEWS}
    return Components.apply(**vars(Vote.apply(**views)), **views, **finds, **scan_file, largest_only=largest_only)


class FindCavity(Stage):
    """Find the resection cavity on a post-operative T1w. The mask is the one that the BIDS-App gives.

    Raises
    ------
    resectionprep.errors.UserError
        If a file is no T1-weighted head, or the two scans show different people.
    """

    heavy = True

    class input_spec(SeededInputs):
        postop = AnyFile("the T1w after surgery, as NIfTI or MGZ")
        preop = AnyFile("the T1w before surgery, which makes the outline surer", optional=True)
        model = Directory(str(DATA / "cavity"), exists=True, resolve=True, usedefault=True, desc="a model folder")
        largest_only = traits.Bool(False, usedefault=True, desc="keep only the largest cavity")

    class output_spec(Outputs):
        mask = Labels("1 inside the cavity, on the grid of postop; empty if none was found")
        probability = Image("the probability of cavity; the mask is where this is over 0.5")
        result = Result("the cavity's volume and side, and the verdict of quality control")

    def compute(self, given: Given) -> dict:
        scan = _prepared(given.postop, "postop")
        scans, measured = {"postop": scan.image, "to_template": scan.to_template}, scan.metrics
        if given.preop:
            before = _prepared(given.preop, "preop")
            rigid = Rigid.apply(**scans, preop=before.image, preop_to_template=before.to_template, seed=given.seed)
            scans |= {"preop": before.image, "to_preop": rigid.to_preop}
        cavity = _outlined(given.postop, scans, Path(given.model), given.largest_only)
        if given.preop:
            brain, check = shipped_template().brain_of(scan.to_template), qc.CHECKS["same_head"]
            same_head = qc.pairs.same_head(scan.image, before.image, rigid.to_preop, brain, cavity.mask)
            if check.level(same_head) == qc.FAIL:
                raise BadDataError(f"{given.preop} and {given.postop}: {check.trouble}")
            measured |= before.metrics | {"same_head": same_head}
        view, source = FindFieldOfView.apply(**vars(scan), cavity=cavity.mask).view, Source.open(given.postop)
        judged = Assess.apply(**scans, cavity=cavity.mask, postop_view=view, metrics=measured | cavity.metrics)
        images = {name: source.write_like(vars(cavity)[name], f"{name}.nii.gz") for name in ("mask", "probability")}
        return images | vars(judged)


class Parcellate(Stage):
    """Label the DKT regions of a T1w that has no cavity, with the bundled parcellator."""

    heavy = True

    class input_spec(Inputs):
        t1w = AnyFile("a T1w as NIfTI or MGZ, with or without skull")

    class output_spec(Outputs):
        labels = Labels("the regions in FreeSurfer's numbering, on the grid of t1w")

    def compute(self, given: Given) -> dict:
        scan = vars(_prepared(given.t1w, "preop"))
        labels = FindFieldOfView.apply(**scan).view.cleared(LabelRegions.apply(**scan, t1w=given.t1w).labels)
        return {"labels": Source.open(given.t1w).write_like(labels, "labels.nii.gz")}


class RemnantTable(Stage):
    """Count how much of each DKT region lies within a mask of the removed tissue. Nothing is registered."""

    class input_spec(Inputs):
        labels = AnyFile("DKT regions in FreeSurfer's numbering, from Parcellate, FreeSurfer or FastSurfer")
        removed = AnyFile("a binary mask that was drawn on the same pre-op scan, on any grid")

    class output_spec(Outputs):
        table = Table("the remnant table; after an empty or misplaced mask, what was removed is n/a")

    def compute(self, given: Given) -> dict:
        return {"table": table_of_images(read_labels(given.labels), read_mask_on(given.removed, given.labels))}
